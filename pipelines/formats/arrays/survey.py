"""This module works out from their shapes which arrays of a file hold its steps."""

import re
from collections import Counter
from dataclasses import dataclass

from rlprep.errors import InputError, listing
from rlprep.pipelines.formats.arrays.roles import Roles, is_among
from rlprep.pipelines.formats.arrays.stored import StoredArray, has_arrow_type
from rlprep.pipelines.sources.array_files import EnvAxisError
from rlprep.pipelines.sources.episodic.trees import Path

Arrays = dict[Path, StoredArray]
ACTION = re.compile(r"act(ion)?s?", re.IGNORECASE)
_OUTCOME = re.compile(r"rew(ard)?s?|dones?|termina(ls?|ted|tions?)|trunc(ated|ations?)|timeouts?", re.IGNORECASE)
_PICKLED = "pickled"


@dataclass(frozen=True)
class Survey:
    steps: int
    envs: int | None  # None without `input.env_axis`
    columns: Arrays  # each has `steps` entries, or one more
    notices: list[str]

    @property
    def has_closing_row(self) -> bool:
        return any(array.shape[0] > self.steps for array in self.columns.values())


def survey(path: str, arrays: Arrays, roles: Roles) -> Survey:
    """Return the arrays that are columns. Refuse a file in which one that the spec needs is not."""
    unread = {name: reason for name, array in arrays.items() if (reason := _why_unreadable(array))}
    usable = {name: array for name, array in arrays.items() if name not in unread}
    steps = _count_steps(usable, roles)
    unread |= {name: "of another length" for name, array in usable.items() if array.shape[0] - steps not in (0, 1)}
    columns = {name: array for name, array in arrays.items() if name not in unread}
    envs = _count_envs(path, columns, roles) if roles.env_axis and columns else None
    if envs is not None:
        unread |= {name: "of another width" for name, array in columns.items() if array.shape[1:2] not in ((), (envs,))}
        columns = {name: array for name, array in columns.items() if name not in unread}
    for needed in roles.needed:
        named = [name for name in unread if is_among(name, [needed])]
        if named and not any(is_among(name, [needed]) for name in columns):
            raise _refusal(path, named[0], arrays[named[0]], unread[named[0]], [steps, *([envs] if envs else [])])

    left_out = listing([f"{'.'.join(name)} ({reason})" for name, reason in unread.items()], 8)
    if not columns:
        raise InputError(
            f"{path} has no array with an entry for each step{f', only {left_out}' if unread else ''}.\n"
            "Save the steps as arrays of numbers or text, or leave this file out."
        )
    if roles.env_axis is None:
        _check_no_env_axis(path, columns, roles)
    notices = [f"arrays that are not read: {left_out}"] if unread else []
    if longer := [name for name, array in columns.items() if array.shape[0] > steps]:
        notices.append(f"arrays with one more entry give a closing row: {listing(map('.'.join, longer), 8)}")
    if any(is_among(name, roles.reward) for name in longer):
        notices.append(
            "the reward has one more entry than the action, which is added to the last step's; "
            "if its first entry belongs to the reset, save it without that"
        )
    return Survey(steps, envs, columns, notices)


def _why_unreadable(array: StoredArray) -> str:
    if array.is_pickled:
        return _PICKLED
    if not array.shape:
        return "a single value"
    return "" if has_arrow_type(array.dtype) else f"of type {array.dtype}"


def _count_steps(arrays: Arrays, roles: Roles) -> int:
    """Return the length that fits the most arrays, going by the actions and rewards alone if those are known."""
    named = [name for name in arrays if is_among(name, [*roles.action, *roles.reward])]
    likely = [name for name in arrays if ACTION.fullmatch(name[-1]) or _OUTCOME.fullmatch(name[-1])]
    lengths = Counter(arrays[name].shape[0] for name in named or likely or arrays)
    return max(lengths, key=lambda steps: (lengths[steps] + lengths[steps + 1], steps), default=0)


def _count_envs(path: str, columns: Arrays, roles: Roles) -> int:
    named = [array for name, array in columns.items() if is_among(name, [*roles.action, *roles.reward, *roles.flags])]
    if not all(len(array.shape) > 1 for array in named) or all(len(array.shape) < 2 for array in columns.values()):
        raise InputError(
            f"input.env_axis is set, and the arrays of {path} are not [steps, environments, ...]: {_shapes(columns)}.\n"
            "Remove input.env_axis, or leave this file out."
        )
    ((envs, _),) = Counter(each.shape[1] for each in named or columns.values() if each.shape[1:]).most_common(1)
    if envs > 1 and not roles.tells_envs_apart:
        raise InputError(
            f"{path} holds {envs:,} environments, and columns.mdp_id gives them all one id.\n"
            "Set columns.mdp_id: [_file, _env]."
        )
    return envs


def _check_no_env_axis(path: str, columns: Arrays, roles: Roles) -> None:
    """Refuse a file whose rewards and flags all have a second axis that most other arrays share."""
    outcomes = {
        array.shape[1:]
        for name, array in columns.items()
        if _OUTCOME.fullmatch(name[-1]) or is_among(name, [*roles.reward, *roles.flags])
    }
    envs = {shape[0] if shape[1:] in ((), (1,)) and shape else 1 for shape in outcomes}
    if len(envs) != 1 or (count := envs.pop()) < 2:
        return
    if 2 * sum(array.shape[1:2] == (count,) for array in columns.values()) > len(columns):
        raise EnvAxisError(
            f"the arrays of {path} look like [steps, environments, ...]: {_shapes(columns)}.\n"
            "Set input.env_axis: true, with columns.mdp_id: [_file, _env], or run: rlprep init LOGS. "
            "If the second axis means something else, set input.env_axis: false."
        )


def _refusal(path: str, name: Path, array: StoredArray, reason: str, wanted: list[int]) -> InputError:
    dotted = ".".join(name)
    if reason == _PICKLED:
        return InputError(
            f'"{dotted}" in {path} is an array of Python objects. Those are pickled, and reading them could run code.\n'
            "Save it as numbers or text, with an array for each key of a dict, or leave it out of the spec."
        )
    return InputError(
        f'"{dotted}" in {path} is {reason}: its shape is {list(array.shape)}, and that of the steps is {wanted}.\n'
        "Save it with a number or text for each step, or leave it out of the spec."
    )


def _shapes(columns: Arrays) -> str:
    return listing([f"{'.'.join(name)} {list(array.shape)}" for name, array in columns.items()], 6)
