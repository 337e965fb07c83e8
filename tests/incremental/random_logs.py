"""Random rules, and a random log cut into days. Times are whole hours, so rows often fall on a boundary."""

import random
from collections import defaultdict
from dataclasses import replace

from tests.incremental.project import START, at
from tests.incremental.reference import Reward, Rules, Step

KINDS = ("episodes", "continuing", "bandit")
DAYS = 6
_ACTIONS = ["left", "right", "wait"]
_LONGEST_GAP = 5
_HOUR = 3_600_000_000


class RandomLog:
    """`punctual` holds the ids whose rows all come in time for the rules."""

    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        kind, grace = KINDS[seed % 3], pick.choice([0, 2, 7])
        self.rules = Rules(
            kind=kind,
            grace=grace,
            idle=grace + _LONGEST_GAP + pick.choice([0, 6]),
            memory=pick.choice([1, 2, 7]),
            window=pick.choice([None, 0, 3, 8, 26]),
            combine=pick.choice(["sum", "sum", "max", "first", "last"]),
            default=pick.choice([0, -1]),
            n_step=pick.choice([1, 2, 3]),
            horizon=pick.choice([1, 2, 4, 6] if kind == "continuing" else [None, 3]),
            clock="steps" if kind == "bandit" else pick.choice(["steps", "steps", "numbers", "time"]),
            tick=pick.choice([1, 3]),
            latest_wins=pick.random() < 0.25,
            cut=pick.choice([None, None, 40]),
            max_steps=pick.choice([None, 8]) if kind == "episodes" else None,
        )
        self.normalize, self.seed = pick.random() < 0.4, seed
        self.steps, self.rewards, self.punctual = defaultdict(list), defaultdict(list), set()
        for number in range(9):  # so that the first day to publish has train rows, with every action
            self.steps[1].append(Step(f"first{number}", 0, 0, _ACTIONS[number % 3], 1, True, state=self._state(0)))
        for number in range({"episodes": 40, "continuing": 14, "bandit": 90}[kind]):
            self._episode(f"id{number}")
        for rows in (*self.steps.values(), *self.rewards.values()):
            pick.shuffle(rows)

    def spec(self):
        rules = self.rules
        spec = {
            "seed": self.seed,
            "output": {"tables": ["transitions", "episodes"]},
            "columns": {"sequence_number": None} if rules.kind == "bandit" else {},
            "episodes": {
                "continuing": rules.kind == "continuing",
                "grace": f"{rules.grace}h",
                "idle_timeout": f"{rules.idle}h",
                "memory": f"{rules.memory}d",
                "on_conflict": "latest" if rules.latest_wins else "quarantine",
                "max_steps": rules.max_steps,
            },
            "returns": {
                "gamma": 0.9,
                "n_step": rules.n_step,
                "horizon": rules.horizon,
                "clock": "steps" if rules.clock == "steps" else "sequence_number",
                "tick": f"{rules.tick}h" if rules.clock == "time" else None,
            },
            "features": {"normalize": self.normalize},
            "splits": {"time": {"test": at(rules.cut)}} if rules.cut else {"fractions": {"train": 0.7, "valid": 0.3}},
        }
        options = {"window": f"{rules.window}h", "combine": rules.combine, "default": rules.default}
        return spec if rules.window is None else spec | {"rewards": options}

    def logged(self, day):
        steps = [
            self._key(row)
            | {"state_features": dict(row.state), "action": row.action, "reward": row.reward}
            | {"action_probability": row.probability, "terminated": row.terminated, "possible_actions": _ACTIONS}
            for row in self.steps[day]
        ]
        return steps, [self._key(row) | {"reward": row.value} for row in self.rewards[day]]

    def number_of(self, published):
        return (published - int(START.timestamp()) * 10**6) // _HOUR if self.rules.clock == "time" else published

    def _key(self, row):
        number = at(row.number) if self.rules.clock == "time" and row.number is not None else row.number
        return {"mdp_id": row.id, "sequence_number": number, "timestamp": at(row.hour)}

    def _state(self, hour):
        pick = self.random
        state = {"x": pick.gauss(0, 1), "colour": pick.choice(["red", "blue"])}
        state |= {"sparse": pick.randrange(4)} if pick.random() < 0.4 else {}
        state |= {"rare": pick.choice(["p", "q"])} if pick.random() < 0.02 else {}
        return tuple((state | ({"new": 1.5} if hour > 60 else {})).items())

    def _episode(self, name):
        pick, rules = self.random, self.rules
        is_punctual, is_bad = pick.random() < 0.6, pick.random() < 0.15
        length = {"episodes": pick.randint(1, 10), "continuing": pick.randint(5, 40), "bandit": 1}[rules.kind]
        rows, hour, number = [], pick.randrange(40 if rules.kind == "continuing" else 80), 0
        while len(rows) < length and hour < 90:
            reward = pick.choice([0, 1, 2.5] if rules.window is None else [None, None, 4])
            number = hour if rules.clock == "time" else number
            rows.append(Step(name, number, hour, pick.choice(_ACTIONS), reward, state=self._state(hour)))
            number += pick.choice([1, 1, 3])
            hour += pick.randint(rules.clock == "time", _LONGEST_GAP)
            hour += pick.choice([20, 50]) if not is_punctual and pick.random() < 0.1 else 0
        if rules.kind != "bandit" and pick.random() < (0.25 if rules.kind == "continuing" else 0.7):
            rows[-1] = replace(rows[-1], terminated=pick.random() < 0.7)
            if pick.random() < 0.5:
                bonus = None if rules.kind == "continuing" else pick.choice([None, 8])
                rows.append(Step(name, rows[-1].number + 1, rows[-1].hour, None, bonus, state=self._state(hour)))

        culprit = pick.choice([row for row in rows if row.action]) if is_bad else None
        for row in rows:
            versions = [row]
            if row is culprit:
                rival = replace(row, reward=99, hour=max(row.hour - pick.randint(0, 1), 0))
                versions = pick.choice([[replace(row, probability=2)], [row, rival]])
            delay = pick.randint(0, rules.grace) if is_punctual or pick.random() < 0.8 else pick.randint(0, 40)
            for version in versions:
                self._deliver(self.steps, version, delay + row.hour - version.hour, is_punctual)
            if rules.window is not None:
                self._reward(row, is_punctual)
        if is_punctual and not (is_bad and rules.kind == "continuing"):
            self.punctual.add(name)

    def _reward(self, row, is_punctual):
        pick, window = self.random, self.rules.window
        for _ in range(pick.choice([0, 0, 1, 1, 3])):
            hour = max(row.hour + pick.choice([-1, 0, window, window + 1, pick.randint(0, window + 4)]), 0)
            number = row.number if self.rules.kind != "bandit" and pick.random() < 0.4 else None
            reward = Reward(row.id if pick.random() < 0.95 else "stranger", number, hour, pick.choice([-2, 0.5, 1, 3]))
            self._deliver(self.rewards, reward, 0 if is_punctual else pick.choice([0, 0, 0, 30]), is_punctual)

    def _deliver(self, log, row, delay, is_punctual):
        pick, day = self.random, (row.hour + delay) // 24 + 1
        log[min(day, DAYS)].append(row)
        if pick.random() < 0.15:
            is_retry = isinstance(row, Step) and not self.rules.latest_wins and pick.random() < 0.5
            again = day + pick.randint(0, min(self.rules.memory, 2) if is_punctual else 3)
            log[min(again, DAYS)].append(replace(row, hour=row.hour + 2) if is_retry else row)
