"""This module reads D4RL and d3rlpy 1 files, which hold flat HDF5 arrays in which flags end the episodes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from rlprep.errors import InputError, listing
from rlprep.pipelines.codecs.damage import DamageError, entry, reading
from rlprep.pipelines.formats.hdf5 import Stored, datasets, open_hdf5, read_array, read_flags, read_leaf
from rlprep.pipelines.sources.base import CHUNK_BYTES, File
from rlprep.pipelines.sources.episodic.episode import Episode, step_metadata
from rlprep.pipelines.sources.episodic.known_layouts import wants_plain_arrays
from rlprep.pipelines.sources.episodic.source import EpisodeSplit, id_prefixes, ranges
from rlprep.pipelines.sources.episodic.trees import Deferred, Path, Tree, cut, decoded, grow, leaves, length, reshaped
from rlprep.schemas.spec import Spec

REQUIRED = ("observations", "actions", "terminals")
_RENAMED = (*REQUIRED, "rewards", "timeouts", "next_observations")
_BROKEN_CHAIN = (
    "In some rows next_observations differs from the next row's observation, though no flag is set. "
    "An episode is truncated at each of them."
)


@dataclass(frozen=True)
class _Run:
    """A run is a range of consecutive episodes in a file, which makes one input split."""

    prefix: str
    first: int
    bounds: np.ndarray  # the row at which each starts, then the end
    terminated: np.ndarray


@dataclass(frozen=True)
class _Layout:
    """A layout says how to read the rows of one file."""

    by_row: tuple[Path, ...]  # the arrays that hold steps
    is_discrete: bool | None  # None: the file does not say
    has_closing_rows: bool


@dataclass(frozen=True)
class Dump:
    """A dump holds what a d3rlpy 1 file says about its episodes, beyond the arrays that D4RL has too."""

    ends: np.ndarray  # for each row, whether an episode ends there
    is_discrete: bool | None
    has_closing_rows: bool
    own_arrays: frozenset[str]  # these hold no metadata of steps
    notices: list[str]


DumpOf = Callable[[str, dict[str, Any], np.ndarray, Spec], Dump | None]


def input_splits(
    every: list[File], files: list[File], spec: Spec, dump_of: DumpOf
) -> tuple[list[EpisodeSplit], list[str]]:
    """Return the input splits of some of the input's files, and notices. Return none if they have another layout."""
    if wants_plain_arrays(spec, _RENAMED):
        return [], []
    prefix_of = id_prefixes(every)
    runs, notices, uneven, all_whole = [], [], [], True
    for file in files:
        with open_hdf5(file.path) as opened, reading(file.path):
            arrays = datasets(opened.id)
            if misfit := _misfit(arrays, spec):
                notices.append(f"{file.path} is not read as flat arrays of episodes, since {misfit}.")
                uneven += notices[-1:] if {"observations", "actions"} <= arrays.keys() else []
                continue
            layout, bounds, terminated = _survey(file.path, arrays, spec, dump_of, notices)
            has_whole = layout.is_discrete is not False and _has_ids(arrays["actions"], layout)
            all_whole &= has_whole or layout.is_discrete is not None
        prefix = prefix_of(file.path)
        for run, size in ranges((np.diff(bounds) * file.size / max(bounds[-1], 1)).tolist()):
            own = _Run(prefix, run.start, bounds[run.start : run.stop + 1], terminated[run.start : run.stop])
            runs.append((file, size, own, layout))
    if uneven and runs:
        raise InputError(f"{uneven[0]}\nWrite it as the other files are written, or leave it out.")
    if notices and not runs and spec.input.format != "auto":
        raise InputError(
            f"{notices[0]}\nTo read each array as a column, set input.format: hdf5, "
            "and input.env_axis: true if the arrays are [steps, environments, ...]."
        )
    found = []
    for file, size, own, layout in runs:
        if layout.is_discrete is None and all_whole and spec.actions.kind != "features":
            layout = replace(layout, is_discrete=True)
        found.append(EpisodeSplit(file.path, size, partial(_episodes, file.path, own, layout)))
    return found, notices


def _misfit(arrays: dict[str, Any], spec: Spec) -> str:
    """Return why a file does not have D4RL's layout, or nothing if it has."""
    if absent := [name for name in REQUIRED if name not in arrays]:
        return f"it has no {' and no '.join(absent)}"
    shape = getattr(arrays["terminals"], "shape", ())
    if not shape or math.prod(shape) != shape[0]:
        return f"terminals has the shape {list(shape)}"
    for key in _RENAMED:
        for name, dataset in leaves(arrays.get(key, {}), (key,)):
            if dataset.shape[:1] != shape[:1]:
                return f"{'/'.join(name)} has the shape {list(dataset.shape)}, for {shape[0]:,} terminals"
    has_own_timeouts = "timeouts" not in arrays and any(name.lower().startswith("trunc") for name in arrays)
    return "its time-outs have another name" if has_own_timeouts and not spec.episodes.time_limit else ""


def _survey(
    path: str, arrays: dict[str, Any], spec: Spec, dump_of: DumpOf, notices: list[str]
) -> tuple[_Layout, np.ndarray, np.ndarray]:
    """Return a file's layout, the rows between its episodes, and whether each episode terminated."""
    terminals = read_flags(arrays, "terminals")
    rows = len(terminals)
    dump, limit = dump_of(path, arrays, terminals, spec), spec.episodes.time_limit
    notices += dump.notices if dump else []
    ends = (dump.ends if dump else terminals).copy()
    if "timeouts" in arrays:
        ends |= reshaped(read_flags(arrays, "timeouts"), rows)
    elif limit is None and not dump:
        raise InputError(
            f"{path} has no timeouts, so nothing shows where an episode was cut short.\n"
            "Set episodes.time_limit to the environment's most steps; with no limit, to more than the longest episode."
        )
    if limit is not None and (ends != terminals).any():
        notices.append(f"{path} marks its time-outs, so episodes.time_limit is not used.")
    elif limit is not None:
        after_end = np.append(0, np.where(ends[:-1], np.arange(1, rows), 0))[:rows]
        most_rows = limit + bool(dump and dump.has_closing_rows)
        ends |= (np.arange(1, rows + 1) - np.maximum.accumulate(after_end)) % most_rows == 0
    stops = np.flatnonzero(ends) + 1
    if trailing := rows - stops.max(initial=0):
        notices.append(f"{path} ends with {trailing:,} rows that no flag closes. They are one truncated episode.")
        stops = np.append(stops, rows)

    used = {"terminals", "timeouts", *(dump.own_arrays if dump else ())}
    others = {name: dataset for name, dataset in leaves(arrays) if name[0] not in used}
    by_row = tuple(name for name, dataset in others.items() if dataset.shape[:1] == (rows,) and name[0] != "metadata")
    if unread := ["/".join(name) for name in others if name not in by_row]:
        notices.append(f"{len(unread):,} arrays in {path} do not hold steps, and are not read: {listing(unread, 5)}.")
    layout = _Layout(by_row, dump.is_discrete, dump.has_closing_rows) if dump else _Layout(by_row, None, False)
    return layout, np.append(0, stops), terminals[stops - 1]


def are_whole(actions: Stored) -> bool:
    if actions.dtype.kind not in "iuf":
        return False
    values = read_array(actions)
    return bool(((values == np.round(values)) & (np.abs(values) < 2**31)).all())


def _has_ids(actions: Any, layout: _Layout) -> bool:
    """Return whether each action is one whole number, which a file that calls them discrete must bear out."""
    shapes = [(), (1,)] if layout.is_discrete else [()]
    is_whole = not isinstance(actions, dict) and actions.shape[1:] in shapes and are_whole(actions)
    if layout.is_discrete and not is_whole:
        raise DamageError("discrete_action is set, but its actions are not whole numbers")
    return is_whole


def _episodes(path: str, run: _Run, layout: _Layout) -> Iterator[Episode]:
    with open_hdf5(path) as file:
        with reading(path):
            by_row = {name: dataset for name, dataset in leaves(datasets(file.id)) if name in layout.by_row}
        row_bytes = sum(dataset.dtype.itemsize * math.prod(dataset.shape[1:]) for dataset in by_row.values()) or 1
        bounds, block, rows = run.bounds.tolist(), {}, range(0)
        for at, (start, stop) in enumerate(pairwise(bounds)):
            with reading(path, f"episode {run.first + at} at row {start:,}"):
                if stop > rows.stop:
                    rows = range(start, min(bounds[-1], max(stop, start + CHUNK_BYTES // row_bytes)))
                    block = _block(by_row, rows, layout)
                    breaks = _breaks(block)
                inner = np.flatnonzero(breaks[start - rows.start : stop - rows.start - 1]) + start + 1
                share, episodes = (stop - bounds[0]) / (bounds[-1] - bounds[0]), []
                for later, (begin, end) in enumerate(pairwise([start, *inner.tolist(), stop])):
                    fields = cut(block, begin - rows.start, end - rows.start)
                    name = f"{run.prefix}{run.first + at}" + (f"+{later}" if later else "")
                    episodes.append(_episode(name, run.first + at, share, fields, end == stop and run.terminated[at]))
                    episodes[-1].notices += [_BROKEN_CHAIN] * bool(later)
            yield from map(_with_closing_row, episodes) if layout.has_closing_rows else episodes


def _block(by_row: dict[Path, Stored], rows: range, layout: _Layout) -> dict[str, Tree]:
    """Return some rows of every array. Next observations show where episodes end, so they are always read."""
    block = grow({name: Deferred(len(rows), read_leaf, dataset, rows) for name, dataset in by_row.items()})
    needed = ("rewards", "observations", "next_observations") if "next_observations" in block else ("rewards",)
    block |= {name: decoded(block[name]) for name in needed if name in block}
    return block | {"actions": _actions(decoded(entry(block, "actions")), layout.is_discrete)}


def _actions(stored: Tree, is_discrete: bool | None) -> Tree:
    if is_discrete:
        return stored.reshape(-1).astype(np.int64)
    is_integer = isinstance(stored, np.ndarray) and stored.dtype.kind in "biu"
    return stored.astype(np.float32) if is_integer and is_discrete is False else stored


def _breaks(block: dict[str, Tree]) -> np.ndarray:
    """Return for each row but the last whether its next observation differs from the observation of the row below."""
    observations = dict(leaves(entry(block, "observations")))
    breaks = np.zeros(len(next(iter(observations.values()))) - 1, bool)
    followers = dict(leaves(block.get("next_observations", {})))
    if followers and followers.keys() != observations.keys():
        raise DamageError("next_observations does not have the parts of observations")
    for name, following in followers.items():
        logged, below = (reshaped(leaf, len(leaf), -1) for leaf in (following, observations[name]))
        if following.shape != observations[name].shape:
            raise DamageError("next_observations does not have the shape of observations")
        logged, below = logged[:-1], below[1:]
        unequal = np.flatnonzero((logged != below).any(axis=1))
        breaks[unequal] |= ~np.isclose(logged[unequal], below[unequal], atol=1e-6, equal_nan=True).all(axis=1)
    return breaks


def _episode(name: str, number: int, share: float, fields: dict[str, Tree], terminated: bool) -> Episode:
    observation, action = fields.pop("observations"), fields.pop("actions")
    if "next_observations" in fields:
        final = dict(leaves(fields.pop("next_observations")))
        observation = grow({path: np.concatenate([leaf, final[path][-1:]]) for path, leaf in leaves(observation)})
    steps: dict[str, Tree] = {"reward": reshaped(fields.pop("rewards"), -1)} if "rewards" in fields else {}
    infos = fields.pop("infos") if isinstance(fields.get("infos"), dict) else {}
    steps |= step_metadata({f"infos_{key}" if key in fields else key: tree for key, tree in infos.items()} | fields)
    return Episode(name, number, share, observation, action, terminated, not terminated, steps)


def _with_closing_row(episode: Episode) -> Episode:
    """Return an episode of d3rlpy 1.0.0 or earlier with its rewards moved up a row and its last action dropped.

    In those files a row holds the reward that led to its observation, and the last row's action was never taken.
    """
    count = length(episode.observation) - 1
    steps = {name: cut(tree, 1, None) if name == "reward" else tree for name, tree in episode.steps.items()}
    return replace(episode, action=cut(episode.action, 0, count) if count else None, steps=steps)
