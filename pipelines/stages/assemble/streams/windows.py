"""A stream may be far larger than memory. Its rows are then sorted on disk, and come back a window at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.kernels.rows import arrays_of
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Segments, ranks, to_numpy
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.blocks import Block, Merged
from rlprep.pipelines.stages.counts import Decoded
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.partitions import working_bytes

WINDOW_BYTES = 96 << 20
_PAGES = 128  # in a window; one page of each sorted run may lie across a window's end
_SPILLED = ("steps", "filtered", "rewards")


@dataclass(frozen=True)
class Bound:
    """Every row before this number of this stream has been loaded, and so has every row of the streams before it."""

    stream: str
    number: int
    time: int  # the least among the stream's rows that have not been loaded


@dataclass(frozen=True)
class _Page:
    """Locates some sorted rows in the file. `number` and `time` are the least of those in its first stream."""

    stream: str
    number: int
    time: int
    kind: str
    start: int
    length: int
    size: int


class Windows:
    """Yields a bucket's rows in windows. The caller hands what it cannot finish yet back through `hold`."""

    def __init__(self, packing: Packing, parts: Iterable[Block], growth: float, scratch: str | None) -> None:
        self._packing, self._parts, self._room, self._scratch = packing, parts, WINDOW_BYTES * growth, scratch
        self._held: list[Block] = []

    def hold(self, more: Iterable[Block]) -> None:
        self._held += more

    def __iter__(self) -> Iterator[tuple[Merged, Bound | None]]:
        runs = self._runs()
        run = next(runs)
        if sum(map(_size, run)) <= self._room:
            self.hold(run)
            run.clear()
            yield self._merged(), None
            return
        if self._scratch:
            Path(self._scratch).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            pages = self._spilled(run, file)
            for run in runs:
                pages += self._spilled(run, file)
            yield from self._windows(pages, file)

    def _runs(self) -> Iterator[list[Block]]:
        """Yield the blocks that can be spilled, in lists that each but the last overfill a window."""
        run: list[Block] = []
        size = 0
        for block in self._parts:
            if blocks.kind_of(block) not in _SPILLED:
                self._held.append(block)
                continue
            run.append(block)
            if (size := size + _size(block)) > self._room:
                yield run
                run, size = [], 0
        yield run

    def _spilled(self, run: list[Block], file: IO[bytes]) -> list[_Page]:
        """Sort a run, write it in pages, and empty the list."""
        size, rows, pages = sum(map(_size, run)), sum(map(len, run)), []
        merged, step = blocks.merge(self._packing, run), max(int(rows * self._room / _PAGES / max(size, 1)), 1)
        run.clear()
        for kind, table in merged.tables.items():
            columns, label = arrays_of(table), blocks.label(self._packing, kind, merged.tokens)
            stream, number = ranks(columns["id"]), columns["number"]
            numbers, times = (
                to_numpy(number, HIGHEST),
                to_numpy(columns.get("time", pa.nulls(len(table), pa.int64())), HIGHEST),
            )
            order = np.lexsort((times, numbers, stream) if kind == "rewards" else (numbers, stream))
            for start in range(0, len(order), step):
                index = order[start : start + step]
                page = pa.table([take(column, index) for column in columns.values()], schema=table.schema)
                data, leading = (
                    blocks.dump(page.replace_schema_metadata(label)),
                    index[: Segments(stream[index]).lengths[0]],
                )
                first = columns["id"][int(index[0])].as_py(), int(numbers[index[0]]), int(times[leading].min())
                pages.append(_Page(*first, kind, file.tell(), len(data), working_bytes(Decoded(len(index), len(data)))))
                file.write(data)
        return pages

    def _windows(self, pages: list[_Page], file: IO[bytes]) -> Iterator[tuple[Merged, Bound | None]]:
        def load(page: _Page) -> None:
            file.seek(page.start)
            self._held.append(blocks.load(file.read(page.length)))

        rewards = [page for page in pages if page.kind == "rewards"]
        rows = sorted((page for page in pages if page.kind != "rewards"), key=_place, reverse=True)
        while True:
            # An episode that outgrows a window doubles the next, so that its rows are not merged over and over.
            room = max(self._room, sum(_size(each) for each in self._held if blocks.kind_of(each) == "steps"))
            while rows and room > 0:
                room -= rows[-1].size
                load(rows.pop())
            bound, later = _bound_of(rows), []
            for page in rewards:
                if _is_before(page, bound):
                    load(page)
                else:
                    later.append(page)
            rewards = later
            yield self._merged(), bound
            if bound is None:
                return

    def _merged(self) -> Merged:
        held, self._held = self._held, []
        return blocks.merge(self._packing, held)


def _size(block: Block) -> int:
    return working_bytes(Decoded(len(block), block.nbytes))


def _place(page: _Page) -> tuple[str, int]:
    return page.stream, page.number


def _bound_of(unloaded: list[_Page]) -> Bound | None:
    if not unloaded:
        return None
    stream, number = _place(unloaded[-1])
    return Bound(stream, number, min((page.time for page in unloaded if page.stream == stream), default=LOWEST))


def _is_before(page: _Page, bound: Bound | None) -> bool:
    """Tell whether a page of rewards may hold one for a step before the bound."""
    if bound is None or page.stream != bound.stream:
        return bound is None or page.stream < bound.stream
    return page.number < bound.number or page.time < bound.time
