"""D4RL: an HDF5 file of flat arrays, in which flags end the episodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from rlprep.errors import InputError
from rlprep.pipelines.sources.base import CHUNK_BYTES, File, Source
from rlprep.pipelines.sources.episodic import FORMATS
from rlprep.pipelines.sources.episodic.damage import reading
from rlprep.pipelines.sources.episodic.episode import Episode, step_metadata
from rlprep.pipelines.sources.episodic.hdf5 import datasets, open_hdf5, read_array, read_leaf
from rlprep.pipelines.sources.episodic.source import EpisodePiece, id_prefixes, make_source, ranges
from rlprep.pipelines.sources.episodic.trees import Tree, cut, grow, leaves
from rlprep.schemas.spec import Spec

_BROKEN_CHAIN = (
    "In some rows next_observations differs from the next row's observation, though no flag is set. "
    "An episode is truncated at each of them."
)


@dataclass(frozen=True)
class _Run:
    """Episodes that follow each other in a file."""

    prefix: str
    first: int
    bounds: np.ndarray  # the row at which each starts, then the end
    terminated: np.ndarray


def open_source(files: list[File], spec: Spec) -> Source | None:
    prefix_of = id_prefixes(files)
    runs, notices, is_found, is_discrete = [], [], False, spec.actions.kind != "features"
    for file in (file for file in files if FORMATS["d4rl"][1].search(file.path)):
        with open_hdf5(file.path) as opened, reading(file.path):
            arrays = datasets(opened.id)
            if not {"observations", "actions"} <= arrays.keys():
                notices.append(f"{file.path} has no observations and actions, and is not read.")
                continue
            bounds, terminated = _boundaries(file.path, arrays, spec.episodes.time_limit, notices)
            is_found, is_discrete = True, is_discrete and _are_whole(arrays["actions"])
        prefix = prefix_of(file.path)
        for run, size in ranges((np.diff(bounds) * file.size / max(bounds[-1], 1)).tolist()):
            span = slice(run.start, run.stop)
            runs.append((file, size, _Run(prefix, run.start, bounds[run.start : run.stop + 1], terminated[span])))
    if not is_found:
        return None
    pieces = [
        EpisodePiece(file.path, size, partial(_episodes, file.path, run, is_discrete)) for file, size, run in runs
    ]
    return make_source("d4rl", pieces, spec, notices=notices)


def _boundaries(
    path: str, arrays: dict[str, Any], limit: int | None, notices: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    terminals = read_array(arrays["terminals"]).reshape(-1) != 0
    rows = len(terminals)
    for key in ("observations", "actions", "rewards", "timeouts", "next_observations"):
        for name, dataset in leaves(arrays.get(key, {}), (key,)):
            if dataset.shape[:1] != (rows,):
                raise ValueError(f"{'/'.join(name)} has the shape {list(dataset.shape)}, for {rows:,} terminals")
    ends = terminals.copy()
    if "timeouts" in arrays:
        ends |= read_array(arrays["timeouts"]).reshape(rows) != 0
    elif limit is None:
        raise InputError(
            f"{path} has no timeouts, so nothing shows where an episode was cut short.\n"
            "Set episodes.time_limit to the environment's most steps; with no limit, to more than the longest episode."
        )
    if limit is not None and (ends != terminals).any():
        notices.append(f"{path} marks its time-outs, so episodes.time_limit is not used.")
    elif limit is not None:
        after_end = np.append(0, np.where(ends[:-1], np.arange(1, rows), 0))[:rows]
        ends |= (np.arange(1, rows + 1) - np.maximum.accumulate(after_end)) % limit == 0
    stops = np.flatnonzero(ends) + 1
    if trailing := rows - stops.max(initial=0):
        notices.append(f"{path} ends with {trailing:,} rows that no flag closes. They are one truncated episode.")
        stops = np.append(stops, rows)
    return np.append(0, stops), terminals[stops - 1]


def _are_whole(actions: Any) -> bool:
    if isinstance(actions, dict) or actions.rank != 1 or actions.dtype.kind != "f":
        return False
    values = read_array(actions)
    return bool(((values == np.round(values)) & (np.abs(values) < 2**31)).all())


def _episodes(path: str, run: _Run, is_discrete: bool) -> Iterator[Episode]:
    with open_hdf5(path) as file:
        with reading(path):
            arrays = datasets(file.id)
            total = arrays.pop("terminals").shape[:1]
            by_row = {
                name: dataset
                for name, dataset in leaves(arrays)
                if dataset.shape and dataset.shape[:1] == total and name[0] not in ("timeouts", "metadata")
            }
            row_bytes = sum(dataset.dtype.itemsize * np.prod(dataset.shape[1:]) for dataset in by_row.values())
        bounds, block, rows = run.bounds.tolist(), {}, range(0)
        for at, (start, stop) in enumerate(pairwise(bounds)):
            with reading(path, f"episode {run.first + at} at row {start:,}"):
                if stop > rows.stop:
                    rows = range(start, min(bounds[-1], max(stop, start + int(CHUNK_BYTES // row_bytes))))
                    block = grow({name: read_leaf(dataset, rows) for name, dataset in by_row.items()})
                    block["actions"] = block["actions"].astype(np.int64) if is_discrete else block["actions"]
                    breaks = _breaks(block)
                inner = np.flatnonzero(breaks[start - rows.start : stop - rows.start - 1]) + start + 1
                share, episodes = (stop - bounds[0]) / (bounds[-1] - bounds[0]), []
                for later, (begin, end) in enumerate(pairwise([start, *inner.tolist(), stop])):
                    fields = cut(block, begin - rows.start, end - rows.start)
                    name = f"{run.prefix}{run.first + at}" + (f"+{later}" if later else "")
                    episodes.append(_episode(name, run.first + at, share, fields, end == stop and run.terminated[at]))
                    episodes[-1].notices += [_BROKEN_CHAIN] * bool(later)
            yield from episodes


def _breaks(block: dict[str, Tree]) -> np.ndarray:
    """The rows whose next observation is not the observation of the row below."""
    observations = dict(leaves(block["observations"]))
    breaks = np.zeros(len(next(iter(observations.values()))) - 1, bool)
    for name, following in leaves(block.get("next_observations", {})):
        logged, below = following.reshape(len(following), -1)[:-1], observations[name].reshape(len(following), -1)[1:]
        unequal = np.flatnonzero((logged != below).any(axis=1))
        breaks[unequal] |= ~np.isclose(logged[unequal], below[unequal], atol=1e-6, equal_nan=True).all(axis=1)
    return breaks


def _episode(name: str, number: int, share: float, fields: dict[str, Tree], terminated: bool) -> Episode:
    observation, action = fields.pop("observations"), fields.pop("actions")
    if "next_observations" in fields:
        final = dict(leaves(fields.pop("next_observations")))
        observation = grow({path: np.concatenate([leaf, final[path][-1:]]) for path, leaf in leaves(observation)})
    steps = {"reward": fields.pop("rewards").reshape(-1)} if "rewards" in fields else {}
    infos = fields.pop("infos") if isinstance(fields.get("infos"), dict) else {}
    steps |= step_metadata(infos | fields)
    return Episode(name, number, share, observation, action, terminated, not terminated, steps)
