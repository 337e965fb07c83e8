"""A courier on a street must reach the customer without letting the battery run flat."""

import numpy as np

ACTIONS = ("back", "charge", "forward", "sprint")
STREET = 12  # the customer's position
CHARGERS = (0, 4, 8)
FULL = 6
TIME_LIMIT = 25
_MOVE = {"back": -1, "charge": 0, "forward": 1, "sprint": 2}
_DRAIN = {"back": 1, "charge": 0, "forward": 1, "sprint": 3}


class Courier:
    """Each step costs 0.1. Arriving pays 10, and a flat battery away from a charger costs 5; both end the episode."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._position, self._battery, self._steps = int(rng.integers(4)), int(rng.integers(4, FULL + 1)), 0
        self._weather = "rain" if rng.random() < 0.3 else "dry"

    def state(self) -> dict[str, float | str]:
        """Return the state's features. They are sparse: `at_charger` is logged only where it holds."""
        state: dict[str, float | str] = {"position": self._position, "battery": self._battery, "weather": self._weather}
        return state | ({"at_charger": 1} if self._position in CHARGERS else {})

    def possible_actions(self) -> list[str]:
        allowed = {
            "back": self._position > 0,
            "charge": self._position in CHARGERS and self._battery < FULL,
            "forward": True,
            "sprint": self._weather == "dry",
        }
        return [action for action in ACTIONS if allowed[action] and _DRAIN[action] <= self._battery]

    def step(self, action: str) -> tuple[float, bool, bool]:
        """Take an action, and return the reward, whether the episode terminated, and whether it was truncated."""
        self._position += _MOVE[action]
        self._battery = FULL if action == "charge" else self._battery - _DRAIN[action]
        self._steps += 1
        if self._position >= STREET:
            return 10.0, True, False
        if self._battery == 0 and self._position not in CHARGERS:
            return -5.0, True, False
        return -0.1, False, self._steps == TIME_LIMIT


def logging_policy(possible: list[str]) -> np.ndarray:
    """Return the probability of each possible action. The policy explores a lot, and ignores the battery."""
    weights = np.array([{"back": 1.0, "charge": 6.0, "forward": 4.0, "sprint": 1.0}[action] for action in possible])
    return weights / weights.sum()
