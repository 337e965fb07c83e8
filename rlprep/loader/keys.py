"""This module maps the stored column names to those that RL libraries use."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlprep.errors import InputError, listing
from rlprep.schemas.tables import RESERVED


def observed(observations: Sequence[str], columns: Mapping[str, Any]) -> list[str]:
    """Name the columns that make up `obs`. Where a source stored `observation`, the state features only repeat it."""
    if "observation" in observations:
        return ["observation"]
    return [name for name in ("state_features", *observations) if name in columns]


def one_or_all(columns: dict[str, Any]) -> Any:
    return next(iter(columns.values())) if len(columns.keys()) == 1 else columns


def tianshou_keys(transitions: Mapping[str, Any]) -> dict[str, Any]:
    rest = dict(transitions.items())
    states = observed([name for name in rest if f"next_{name}" in rest and name not in RESERVED], rest)
    needed = ["action", "terminated", "truncated", *(f"next_{name}" for name in states)]
    if missing := [name for name in needed if name not in rest]:
        raise InputError(f"tianshou's keys need {listing(missing)}.\nUse a batch of transitions with those columns.")
    return {
        "obs": one_or_all({name: rest.pop(name) for name in states}),
        "act": rest.pop("action"),
        **({"rew": rest.pop("reward")} if "reward" in rest else {}),
        "done": rest["terminated"] | rest["truncated"],
        "terminated": rest.pop("terminated"),
        "truncated": rest.pop("truncated"),
        "obs_next": one_or_all({name: rest.pop(f"next_{name}") for name in states}),
        "info": rest,
        "policy": {},
    }
