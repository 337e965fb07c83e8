"""This module lays episodes out as a log: a row for each step, then a closing row for the final observation."""

from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.errors import InputError
from rlprep.pipelines.sources.base import Wanted
from rlprep.pipelines.sources.episodic import freeform
from rlprep.pipelines.sources.episodic.episode import LARGE_METADATA, STEP_ROLES, Episode
from rlprep.pipelines.sources.episodic.large_metadata import size_of
from rlprep.pipelines.sources.episodic.selection import Selection
from rlprep.pipelines.sources.episodic.shapes import Shapes
from rlprep.pipelines.sources.episodic.trees import Leaf, Path, grow, length, to_arrow

_ROW_OVERHEAD = 64  # bytes for the id, number and flags


class StepTable:
    """A step table collects many episodes and converts them to rows together, which saves calls into Arrow."""

    def __init__(self, shapes: Shapes, wanted: Wanted, selection: Selection) -> None:
        self.bytes = self.filler = 0
        self.notices: dict[str, None] = {}
        self._shapes, self._wanted, self._selection = shapes, wanted, selection
        self._episodes: list[Episode] = []
        self._arrays: list[dict[Path, Leaf]] = []
        self._counts: list[int] = []

    def add(self, episode: Episode, place: str) -> None:
        arrays = self._shapes.conform(episode, place, self._is_used)
        rows, steps = length(episode.observation), 0 if episode.action is None else length(episode.action)
        if rows - steps not in (0, 1):
            raise _uneven(place, steps, "observation", rows)
        for path, leaf in arrays.items():
            if path[0] in self._shapes.per_episode:
                self.bytes += leaf.nbytes * rows
                continue
            allowed = (rows,) if path[0] == "observation" else (steps,) if path[0] in STEP_ROLES else (steps, rows)
            if len(leaf) not in allowed:
                raise _uneven(place, steps, ".".join(path), len(leaf))
            self.bytes += leaf.nbytes
        for name, flags in (("terminated", episode.terminated), ("truncated", episode.truncated)):
            if isinstance(flags, np.ndarray) and len(flags) not in (steps, rows):
                raise _uneven(place, steps, name, len(flags))
        for name, value in episode.metadata.items():
            if isinstance(value, list) and value[0] is not None and name not in self._shapes.free:
                self.notices[f'The episode metadata "{name}" is left out: the first episode gives it no type.'] = None
            elif isinstance(value, list) and self._wanted(name):
                self.bytes += size_of(value) * (1 if name == LARGE_METADATA else rows)
        self.bytes += rows * _ROW_OVERHEAD
        self.notices.update(dict.fromkeys(episode.notices))
        self._episodes.append(episode)
        self._arrays.append(arrays)
        self._counts.append(rows)
        self.filler += episode.filler

    def finish(self) -> tuple[pa.Table, np.ndarray]:
        """Return the table of rows, and for each row the number of its episode in the file."""
        counts = np.array(self._counts)
        self._owner = np.repeat(np.arange(len(counts)), counts)
        self._step = np.arange(len(self._owner)) - (counts.cumsum() - counts)[self._owner]
        columns = {
            "mdp_id": take(pa.array([episode.id for episode in self._episodes], pa.string()), self._owner),
            "sequence_number": self._step,
            "terminated": self._flags([episode.terminated for episode in self._episodes]),
            "truncated": self._flags([episode.truncated for episode in self._episodes]),
        }
        for name in filter(self._wanted, self._shapes.columns):
            columns[name] = self._free_column(name) if name in self._shapes.free else self._column(name)
        return pa.table(columns), np.array([episode.number for episode in self._episodes], np.int64)[self._owner]

    def _is_used(self, path: Path) -> bool:
        return path[0] == "action" or (self._wanted(path[0]) and self._selection.uses(path))

    def _flags(self, given: list[Any]) -> np.ndarray:
        column, start = np.zeros(len(self._owner), bool), 0
        for flags, count in zip(given, self._counts, strict=True):
            if isinstance(flags, np.ndarray):
                column[start : start + len(flags)] = flags
            elif count:
                column[start + count - 1] = flags
            start += count
        return column

    def _column(self, name: str) -> pa.Array:
        joined, sizes = {}, {}
        for path, kind in self._shapes.parts(name).items():
            empty = kind.empty()
            parts: list[Leaf] = [arrays.get(path, empty) for arrays in self._arrays]
            join = np.concatenate if kind.is_numeric else pa.concat_arrays
            joined[path[1:]] = parts[0] if len(parts) == 1 and kind.is_numeric else join(parts)
            sizes[path[1:]] = [len(part) for part in parts]
        if name == "action":
            return self._spread(name, to_arrow(_one_action(joined)), next(iter(sizes.values())))
        return to_arrow(grow({path: self._spread(name, to_arrow(leaf), sizes[path]) for path, leaf in joined.items()}))

    def _free_column(self, name: str) -> pa.Array:
        kind = self._shapes.free[name]
        parts = [episode.steps.get(name) or episode.metadata.get(name) or [] for episode in self._episodes]
        column = freeform.typed([value for part in parts for value in part], kind)
        if column is None:
            self.notices[f'"{name}" is null in episodes where it is not {kind}, the type that it first had.'] = None
            fitted = [freeform.typed(part, kind) or pa.nulls(len(part), kind) for part in parts]
            column = pa.concat_arrays(fitted)
        return self._spread(name, column, [len(part) for part in parts])

    def _spread(self, name: str, values: pa.Array, sizes: list[int]) -> pa.Array:
        """Return a value for each row. Metadata repeats, so that `input.where` keeps a closing row with its steps."""
        if sizes == self._counts:
            return values
        each = np.array(sizes)
        size, start = each[self._owner], (each.cumsum() - each)[self._owner]
        absent = self._step >= size if name in STEP_ROLES or name == LARGE_METADATA else size == 0
        return take(values, pa.array(start + np.minimum(self._step, size - 1), mask=absent))


def _one_action(parts: dict[Path, Leaf]) -> Leaf:
    """Return scalar, vector or text actions as they are, and any others flattened and joined into one vector."""
    whole = parts.get(())
    if isinstance(whole, pa.Array):
        return whole
    if whole is None or whole.ndim > 2:
        flat = [
            parts[path].reshape(len(parts[path]), np.prod(parts[path].shape[1:], dtype=int)) for path in order(parts)
        ]
        whole = np.concatenate(flat, axis=1)
    return whole.view(np.uint8) if whole.dtype == bool else whole


def order(parts: dict[Path, Any]) -> list[Path]:
    """Return the paths of an action's parts sorted by name, and those of a tuple by position."""
    return sorted(parts, key=lambda path: [(int(name), "") if name.isdecimal() else (-1, name) for name in path])


def _uneven(place: str, steps: int, name: str, entries: int) -> InputError:
    return InputError(
        f'{place} has {steps:,} actions, but {entries:,} entries of "{name}".\nWrite it again, or leave it out.'
    )
