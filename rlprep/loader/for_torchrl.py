"""This module lays transitions out as TorchRL holds them: what led to a step at the root, what followed in "next"."""

from collections.abc import Mapping
from typing import Any

from rlprep.errors import InputError, listing, require
from rlprep.loader.keys import observed
from rlprep.schemas.tables import RESERVED

_NEXT_NAMES = {
    "possible_next_actions": "possible_actions",
    "possible_next_actions_presence": "possible_actions_presence",
    "possible_next_actions_mask": "possible_actions_mask",
}


def to_tensordict(transitions: Mapping[str, Any], rows: int) -> Any:
    return require("tensordict", "torchrl").TensorDict(torchrl_keys(transitions), batch_size=[rows])


def torchrl_keys(transitions: Mapping[str, Any]) -> dict[str, Any]:
    """Return a batch of tensors under TorchRL's keys. Columns of text, which no tensor holds, are left out."""
    rest = dict(transitions.items())
    states = observed([name for name in rest if f"next_{name}" in rest and name not in RESERVED], rest)
    needed = ["action", "terminated", "truncated", *(f"next_{name}" for name in states)]
    if missing := [name for name in needed if name not in rest]:
        raise InputError(f"TorchRL's keys need {listing(missing)}.\nUse a batch of transitions with those columns.")
    rest = _tensors(rest)
    if lost := [name for name in (*states, *needed) if name not in rest]:
        raise InputError(f"TorchRL takes numbers, and {lost[0]} holds none.\nChoose others with columns=[...].")
    terminated, truncated = rest.pop("terminated")[:, None], rest.pop("truncated")[:, None]
    following = {"terminated": terminated, "truncated": truncated, "done": terminated | truncated}
    # At the root, the flags would describe the state in which the action was taken.
    root: dict[str, Any] = {name: flags.new_zeros(flags.shape) for name, flags in following.items()}
    for side, prefix in ((root, ""), (following, "next_")):
        if seen := {name: rest.pop(prefix + name) for name in states}:
            side["observation"] = seen if len(seen) > 1 else seen[states[0]]
    if "reward" in rest:
        following["reward"] = rest.pop("reward")[:, None]
    if "step" in rest:
        root["steps_to_next_obs"] = rest.pop("step")[:, None]  # the power to which TorchRL's losses raise gamma
    for name in list(rest):
        if name in _NEXT_NAMES or (name.startswith("next_") and name.removeprefix("next_") in rest):
            following[_NEXT_NAMES.get(name, name.removeprefix("next_"))] = rest.pop(name)
    if taken := sorted(rest.keys() & {*root, "next", "action_mask"}):
        raise InputError(
            f"the logged column {taken[0]!r} has the name of one of TorchRL's keys.\n"
            "Leave it out with columns=[...], or rename it in the log."
        )
    root |= rest
    for side in (root, following):
        if "possible_actions_mask" in side:
            side["action_mask"] = side.pop("possible_actions_mask")
    return root | {"next": following}


def _tensors(columns: Mapping[str, Any]) -> dict[str, Any]:
    nested = {name: _tensors(value) if isinstance(value, Mapping) else value for name, value in columns.items()}
    return {
        name: value for name, value in nested.items() if hasattr(value, "new_zeros") or (type(value) is dict and value)
    }
