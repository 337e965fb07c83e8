"""This module recognizes a file that holds the same arrays in each of its groups, as in episode_0/ and episode_1/."""

import re

from rlprep.pipelines.formats.arrays.roles import Roles, is_among
from rlprep.pipelines.formats.arrays.survey import ACTION, Arrays
from rlprep.pipelines.sources.episodic.trees import Path


def groups_of(arrays: Arrays, roles: Roles) -> dict[str, Arrays]:
    """Return the arrays of each group that has actions of its own, or nothing if the file is one table of steps."""
    if any(is_among(name, roles.action) for name in arrays):
        return {}
    holders = {holder for name in arrays if (holder := _holder_of_action(name, roles)) is not None}
    depth = min(map(len, holders), default=0)
    # A group that is numbered like the others is one of them, even if it has lost its actions.
    stems = {_stem(each) for each in holders if len(each) == depth > 0}
    paths = {name[:depth] for name in arrays if len(name) > depth and _stem(name[:depth]) in stems}
    groups: dict[Path, Arrays] = {each: {} for each in sorted(paths, key=_by_numbers)}
    for name, array in arrays.items():
        if name[:depth] in groups:
            groups[name[:depth]][name[depth:]] = array
        elif len(groups) == 1 and array.shape:  # the group is only some of the file's columns
            return {}
    return {"/".join(name): own for name, own in groups.items()}


def outside(arrays: Arrays, groups: dict[str, Arrays]) -> list[str]:
    """Return the names of the arrays that lie in none of the groups."""
    inside = {id(array) for own in groups.values() for array in own.values()}
    return [".".join(name) for name, array in arrays.items() if id(array) not in inside]


def _holder_of_action(name: Path, roles: Roles) -> Path | None:
    places = (at for at, part in enumerate(name) if ACTION.fullmatch(part) or is_among(name[at:], roles.action))
    return next((name[:at] for at in places), None)


def _stem(name: Path) -> str:
    return re.sub(r"\d+", "#", "/".join(name))


def _by_numbers(name: Path) -> list[tuple[int, str]]:
    """Sort episode_2 before episode_10."""
    return [(len(part) * part.isdigit(), part) for part in re.split(r"(\d+)", "/".join(name))]
