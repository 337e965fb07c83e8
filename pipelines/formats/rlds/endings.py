"""This module decides what the last step of an RLDS episode holds, which no field of a dataset declares.

RLDS defines the step marked `is_last` as a final observation with padding for its action and reward. Many published
datasets put a real action and the episode's only reward there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from rlprep.errors import InputError
from rlprep.pipelines.sources.episodic.trees import Leaf, Tree, cut, leaves, length
from rlprep.schemas.spec import Spec

FIELDS = ("action", "reward", "discount", "is_last", "is_terminal")  # all that the decision reads
_TOO_RARE_FOR_CHANCE = 0.05
_REMEDY = (
    "Set episodes.last_step to real if the step marked is_last has an action that was taken, "
    "or to padding if it has only the final observation."
)


class LastStep(Enum):
    REAL = auto()
    FINAL_OBSERVATION = auto()
    FILLER = auto()  # not even its observation belongs to the episode


@dataclass(frozen=True)
class Convention:
    """A convention says how the episodes of one dataset end. It is chosen once, before any task starts."""

    is_real: bool | None  # None: it differs by episode, as TFDS's D4RL builder writes them
    is_d4rl: bool = False
    checks_blanks: bool = False  # the choice rests on which steps are blank, so each episode must bear it out
    pads_by_copying: bool = False  # the padding repeats the action before it

    def last_step(self, steps: dict[str, Tree], place: str) -> LastStep:
        """Say what an episode's last step holds, or raise if it contradicts a choice that was inferred."""
        if self.is_d4rl and not self.is_real and _has_zero_discount(steps, -1) and _is_blank(steps):
            return LastStep.FILLER
        if self.is_real is None:
            return LastStep.REAL
        if not _is_set(steps, "is_last"):
            is_closed = not self.is_real and _is_unfinished(steps)
            return LastStep.FINAL_OBSERVATION if is_closed else LastStep.REAL
        if self.checks_blanks and self.is_real and _is_blank(steps) and not _blanks(steps)[:-1].any():
            raise InputError(f"{place} ends with a step of zeros, but other episodes end with a real step.\n{_REMEDY}")
        is_copy = self.pads_by_copying and _repeats(steps) and not _is_rewarded(steps)
        if self.checks_blanks and not self.is_real and not (is_copy or _is_blank(steps)):
            raise InputError(
                f"{place} has an action or a reward on its last step, where other episodes have padding.\n{_REMEDY}"
            )
        return LastStep.REAL if self.is_real else LastStep.FINAL_OBSERVATION


def choose(
    folder: str, builder: str, episodes: int, sample: Callable[[], Sequence[dict[str, Tree]]], spec: Spec
) -> tuple[Convention, list[str]]:
    """Return a dataset's convention and any notices, from the spec, its builder's module or a sample of episodes."""
    stated = spec.episodes.last_step
    if stated == "auto" and isinstance(spec.columns.reward, dict) and "last_reward" in spec.columns.reward:
        stated = "padding"  # that column holds only the rewards of padding
    whose = f"{folder} ({episodes:,} episodes)"
    if stated == "real":
        return Convention(True), []
    if builder.startswith("tensorflow_datasets.d4rl."):
        notice = (
            f"{whose} is from TFDS's D4RL builder, which adds a row of zeros to each terminated episode (v0), or "
            "another episode's final observation to every episode (v2). Those rows only count as closing rows, and the "
            "final observations are unknown."
        )
        return Convention(None if stated == "auto" else False, is_d4rl=True), [notice]
    if stated == "padding":
        return Convention(False), []
    if builder.startswith("tensorflow_datasets.rl_unplugged."):
        notice = (
            f"{whose} is from TFDS's RL Unplugged builder, so the action and reward of each step marked is_last count "
            "as padding, though they are not zeros. To count them, set episodes.last_step: real."
        )
        return Convention(False), [notice]

    sampled = sample()
    marked = [steps for steps in sampled if _is_set(steps, "is_last")]
    filled = [steps for steps in marked if not _is_blank(steps)]
    if not filled:
        return Convention(False, checks_blanks=True), []
    evidence = (
        f"{len(filled):,} of {len(marked):,} sampled episodes have an action or a reward on the step marked is_last"
    )
    is_rewarded = any(map(_is_rewarded, marked))
    if all(map(_repeats, marked)):
        if is_rewarded or _chance_of_repeats(marked) > _TOO_RARE_FOR_CHANCE:
            raise InputError(f"in {folder}, {evidence}, but the action is a copy of the one before.\n{_REMEDY}")
        notice = (
            f"In {whose}, all {len(marked):,} sampled steps marked is_last repeat the action before with no reward, "
            "so such steps count as padding. If they are real, set episodes.last_step: real."
        )
        return Convention(False, checks_blanks=True, pads_by_copying=True), [notice]
    # Where other steps are blank too, as with action 0 and sparse rewards, a blank last step shows nothing.
    has_blank_steps = any(_blanks(steps)[:-1].any() for steps in sampled)
    acted = sum(not _zeros(steps["action"])[-1] for steps in filled)
    if len(filled) < len(marked) and (not has_blank_steps or 2 * acted < len(marked)):
        raise InputError(f"in {folder}, {evidence}, and the others have zeros there.\n{_REMEDY}")
    first, *others = (_action_at(steps, -1) for steps in marked)
    if not is_rewarded and others and all(action == first for action in others):
        raise InputError(f"in {folder}, {evidence}, but it is always the same action.\n{_REMEDY}")
    notice = (
        f"In {whose}, {evidence}. So every step counts as real, and the final observations as unknown. "
        "If those values are padding, set episodes.last_step: padding."
    )
    return Convention(True, checks_blanks=not has_blank_steps), [notice]


def _is_set(steps: dict[str, Tree], flag: str) -> bool:
    return flag in steps and not _zeros(cut(steps[flag], -1, None)).any()


def _has_zero_discount(steps: dict[str, Tree], at: int) -> bool:
    return "discount" in steps and bool(_zeros(steps["discount"])[at])


def _is_unfinished(steps: dict[str, Tree]) -> bool:
    """Return whether an episode ends with the step of zeros, not marked `is_last`, that envlogger adds at a reset."""
    if length(steps["action"]) < 2 or _is_set(steps, "is_terminal") or not _is_blank(steps):
        return False
    return _has_zero_discount(steps, -1) and not _has_zero_discount(steps, -2)


def _is_rewarded(steps: dict[str, Tree]) -> bool:
    return "reward" in steps and not _zeros(steps["reward"])[-1]


def _action_at(steps: dict[str, Tree], at: int) -> list[Any]:
    return [leaf[at].tolist() if isinstance(leaf, np.ndarray) else leaf[at] for _, leaf in leaves(steps["action"])]


def _repeats(steps: dict[str, Tree], at: int = -1) -> bool:
    """Return whether a step's action equals the one before it."""
    return length(steps["action"]) > 1 and _action_at(steps, at) == _action_at(steps, at - 1)


def _chance_of_repeats(episodes: Sequence[dict[str, Tree]]) -> float:
    """Return how likely it is that every episode's last action repeats, going by the steps shortly before."""
    found = [_repeats(steps, at) for steps in episodes for at in range(1, length(steps["action"]) - 1)[-20:]]
    return float(((sum(found) + 1) / (len(found) + 2)) ** len(episodes))


def _is_blank(steps: dict[str, Tree]) -> bool:
    """Return whether the last step has neither an action nor a reward."""
    return all(_zeros(cut(steps[name], -1, None))[0] for name in ("action", "reward") if name in steps)


def _blanks(steps: dict[str, Tree]) -> np.ndarray:
    return _zeros({name: steps[name] for name in ("action", "reward") if name in steps})


def _zeros(tree: Tree) -> np.ndarray:
    """Return for each step whether all of its values are 0, NaN or empty."""
    return np.all([_zero_steps(leaf) for _, leaf in leaves(tree)], axis=0)


def _zero_steps(leaf: Leaf) -> np.ndarray:
    if not isinstance(leaf, np.ndarray):
        return np.array([not value for value in leaf.to_pylist()], bool)
    return ((leaf == 0) | (leaf != leaf)).all(axis=tuple(range(1, leaf.ndim)))
