"""An exchange through files: each process appends a key's blocks to a file of its own in that key's folder."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from rlprep.pipelines.stages.blocks import Keyed
from rlprep.pipelines.stages.stats import STATS

_LENGTH_BYTES = 8


def spill(folder: Path, blocks: Iterable[Keyed]) -> tuple[Counter[int], bytes]:
    """The bytes written for each key, and the task's statistics."""
    sizes: Counter[int] = Counter()
    stats = b""
    for key, block in blocks:
        if key == STATS:
            stats = bytes(block)
            continue
        if key not in sizes:
            (folder / str(key)).mkdir(exist_ok=True)
        with (folder / str(key) / str(os.getpid())).open("ab") as file:
            file.write(len(block).to_bytes(_LENGTH_BYTES, "little"))
            sizes[key] += file.write(block)
    return sizes, stats


def drain(folder: Path, key: int) -> Iterator[pa.Buffer]:
    """A key's blocks, once. Their space is free as soon as they are merged, so the next stage writes into it."""
    for path in (folder / str(key)).iterdir():
        with pa.memory_map(str(path)) as file:
            while length := file.read(_LENGTH_BYTES):
                yield file.read_buffer(int.from_bytes(length, "little"))
    shutil.rmtree(folder / str(key), ignore_errors=True)
