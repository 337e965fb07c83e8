"""The local engine's exchange keeps blocks in memory while they fit a budget, and spills the rest to files."""

import os
import shutil
import threading
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from rlprep.pipelines.stages.blocks import Block, Keyed, dump, load
from rlprep.pipelines.stages.stats import STATS, Stats

Sent = tuple[Counter[int], Stats]  # the rows that a task sent to each key, and what it counted
Buffers = set[tuple[int, int]]  # addresses and sizes
_LENGTH_BYTES = 8
_MOST_MAPPED_BYTES = 128 << 20


class Memory:
    """Holds blocks for the threads of one process, up to a number of bytes. A buffer that blocks share counts once."""

    def __init__(self, budget: int) -> None:
        self._free, self._lock, self._is_closed = budget, threading.Lock(), False
        self._held: dict[Hashable, list[tuple[Block, Buffers]]] = defaultdict(list)
        self._users = Counter[tuple[int, int]]()

    def hold(self, place: Hashable, block: Block) -> bool:
        """Keep a block if it fits, and tell whether it did."""
        if self._is_closed:
            raise CancelledError
        arrays = (chunk for column in block.columns for chunk in column.chunks)
        buffers = {(each.address, each.size) for array in arrays for each in array.buffers() if each is not None}
        with self._lock:
            if (size := self._unused(buffers)) > self._free:
                return False
            self._free -= size
            self._users.update(buffers)
            self._held[place].append((block, buffers))
        return True

    def release(self, place: Hashable) -> Iterator[Block]:
        held = self._held.pop(place, [])
        while held:
            block, buffers = held.pop()
            with self._lock:
                self._users.subtract(buffers)
                self._free += self._unused(buffers)
            yield block

    def _unused(self, buffers: Buffers) -> int:
        return sum(size for address, size in buffers if not self._users[address, size])

    def close(self) -> None:
        """Drop the blocks that are left, and stop the tasks that are still running at their next block."""
        self._is_closed = True
        self._held.clear()


@dataclass(frozen=True)
class Exchange:
    """Each task appends the blocks that it spills to a file of its own in their key's folder."""

    folder: Path
    memory: Memory | None  # None if the tasks run in several processes

    def send(self, blocks: Iterable[Keyed]) -> Sent:
        rows, stats, paths = Counter[int](), Stats(), dict[int, Path]()
        for key, block in blocks:
            if key == STATS:
                stats = block
                continue
            rows[key] += len(block)
            if self.memory and self.memory.hold((self.folder, key), block):
                continue
            if key not in paths:
                paths[key] = self.folder / str(key) / f"{os.getpid()}-{threading.get_ident()}"
                paths[key].parent.mkdir(parents=True, exist_ok=True)
            with paths[key].open("ab") as file:
                data = dump(block)
                file.writelines([len(data).to_bytes(_LENGTH_BYTES, "little"), data])
        return rows, stats

    def receive(self, key: int) -> Iterator[Block]:
        """Yield a key's blocks, once. Their room is free as soon as they are merged, so the next stage can use it."""
        place = self.folder / str(key)
        if self.memory:
            yield from self.memory.release((self.folder, key))
        for path in place.iterdir() if place.exists() else ():
            # Mapping saves a copy, but every page that has been read stays resident until the file is closed.
            with (pa.memory_map if path.stat().st_size <= _MOST_MAPPED_BYTES else pa.OSFile)(str(path)) as file:
                while length := file.read(_LENGTH_BYTES):
                    yield load(file.read_buffer(int.from_bytes(length, "little")))
        shutil.rmtree(place, ignore_errors=True)
