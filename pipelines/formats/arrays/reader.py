"""This module cuts a file of arrays into input splits, each of which reads a range of its steps."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import pairwise

import numpy as np
import pyarrow as pa

from rlprep.errors import listing
from rlprep.pipelines.codecs.damage import reading
from rlprep.pipelines.formats.arrays.columns import table_of
from rlprep.pipelines.formats.arrays.groups import groups_of, outside
from rlprep.pipelines.formats.arrays.roles import Roles, is_among
from rlprep.pipelines.formats.arrays.survey import Arrays, Survey, survey
from rlprep.pipelines.sources.base import CHUNK_BYTES, SPLIT_BYTES, Chunk, File, InputSplit, Wanted
from rlprep.pipelines.sources.chunking import MOST_ROWS
from rlprep.pipelines.sources.episodic.trees import Path
from rlprep.schemas.spec import Spec


@dataclass(frozen=True)
class ArraySplit(InputSplit):
    """A position counts the rows of the whole file, step by step, and within a step by environment."""

    is_native = knows_rows = True

    format: str
    roles: Roles
    steps: range | None = None  # None: all

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        with _opened(self.format, self.path) as arrays:
            if groups := groups_of(arrays, self.roles):
                unread = outside(arrays, groups)
                notices = [f"arrays outside the groups of steps are not read: {listing(unread, 8)}"] if unread else []
                arrays.clear()  # so that each group's last entries are freed with it
                yield from _gathered(self._of_groups(groups, wanted), notices)
            else:
                yield from self._of_arrays(self.path, arrays, wanted)

    def place(self, position: int) -> str:
        with _opened(self.format, self.path) as arrays:
            if groups_of(arrays, self.roles) or not self.roles.env_axis:
                return super().place(position)
            step, env = divmod(position - 1, survey(self.path, arrays, self.roles).envs or 1)
        return f"{self.path}, _row {step} of _env {env}"

    def _of_arrays(self, where: str, arrays: Arrays, wanted: Wanted) -> Iterator[Chunk]:
        found = survey(where, arrays, self.roles)
        names, width = self._chosen(found, wanted), 1 if found.envs is None else found.envs
        own = range(found.steps) if self.steps is None else self.steps
        step_bytes = sum(found.columns[name].entry_bytes for name in names)
        size = max(min(CHUNK_BYTES // max(step_bytes, 1), MOST_ROWS // max(width, 1)), 1)
        for start in own[::size] or ([0] if found.has_closing_row else []):
            stop = min(start + size, own.stop)
            steps = range(start, stop + (stop == found.steps and found.has_closing_row))
            with reading(where, f"step {start:,}"):
                table = table_of(found, names, steps, self.roles)
            positions = np.arange(steps.start * width, steps.stop * width) + 1
            yield Chunk(table, positions, (stop - own.start) / len(own) if own else 1.0, notices=found.notices)

    def _of_groups(self, groups: dict[str, Arrays], wanted: Wanted) -> Iterator[Chunk]:
        """Yield the groups' rows one after the other, each with its group's name."""
        count, before = len(groups), 0
        for place, name in enumerate(list(groups)):
            rows = 0
            for chunk in self._of_arrays(f"{self.path}, group {name}", groups.pop(name), wanted):
                table = pa.table(chunk.rows).append_column("_group", pa.repeat(name, len(chunk.positions)))
                yield Chunk(table, chunk.positions + before, (place + chunk.share) / count, notices=chunk.notices)
                rows += len(table)
            before += rows

    def _chosen(self, found: Survey, wanted: Wanted) -> list[Path]:
        """Return the arrays to read. Of a group that the spec names a part of, the rest is left out."""
        names = [
            name
            for name in found.columns
            if wanted(name[0]) and (len(name) == 1 or self.roles.selection.uses(name) or wanted(".".join(name)))
        ]
        return names or [min(found.columns, key=lambda name: found.columns[name].entry_bytes)]


def _gathered(chunks: Iterator[Chunk], notices: list[str]) -> Iterator[Chunk]:
    """Join small chunks that have the same columns, since each costs as much as thousands of rows."""

    def joined() -> Chunk:
        remarks = list(dict.fromkeys([*notices, *(notice for each in held for notice in each.notices)]))
        positions = np.concatenate([each.positions for each in held])
        return Chunk(pa.concat_tables(tables).combine_chunks(), positions, held[-1].share, notices=remarks)

    held, tables, size = list[Chunk](), list[pa.Table](), 0
    for chunk in chunks:
        table = pa.table(chunk.rows)
        if held and (size + table.nbytes > CHUNK_BYTES or table.schema != tables[0].schema):
            yield joined()
            held, tables, size = [], [], 0
        held.append(chunk)
        tables.append(table)
        size += table.nbytes
    if held:
        yield joined()


def input_splits(format_name: str, file: File, spec: Spec) -> list[InputSplit]:
    whole = ArraySplit(file.path, file.size, format_name, Roles.of(spec))
    if file.size <= SPLIT_BYTES:
        return [whole]
    with _opened(format_name, file.path) as arrays:
        if groups_of(arrays, whole.roles):
            return [whole]
        found = survey(file.path, arrays, whole.roles)
    count = min(-(-file.size // SPLIT_BYTES), found.steps)
    if count < 2 or not all(array.can_skip for array in found.columns.values()):
        return [whole]
    bounds = [found.steps * part // count for part in range(count + 1)]
    return [replace(whole, size=file.size // count, steps=range(*each)) for each in pairwise(bounds)]


def has_steps(format_name: str, file: File, spec: Spec) -> bool:
    """Return whether a file has an array that the spec names as the action or the reward."""
    roles = Roles.of(spec)
    with _opened(format_name, file.path) as arrays:
        tables = list(groups_of(arrays, roles).values()) or [arrays]
        return any(is_among(name, [*roles.action, *roles.reward]) for own in tables for name in own)


def _opened(format_name: str, path: str) -> AbstractContextManager[Arrays]:
    """Import the format's module only now, since HDF5 needs h5py."""
    return import_module(f"rlprep.pipelines.formats.arrays.{format_name}").open_arrays(path)
