"""This reduces each transition to its key and a hash of each column, and groups those into buckets that fit memory."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.diff.versions import Version
from rlprep.pipelines.kernels.hashing import combine, hash_values, ranges
from rlprep.pipelines.kernels.rows import Arrays, arrays_of
from rlprep.pipelines.stages import blocks

_BUCKET_BYTES = 48 << 20
_KEY_BYTES = 64
_THREADS = min(pa.cpu_count(), 4)  # each holds one row group

Place = tuple[int, int, int]  # a side, one of its shards, and a row group


def fingerprint_buckets(sides: Sequence[Version], columns: list[str]) -> Iterator[Arrays]:
    """Yield the rows of both sides in buckets. All rows with one id and number lie in the same bucket."""
    places = [
        (side, at, group)
        for side, version in enumerate(sides)
        for at, shard in enumerate(version.shards)
        for group in range(version.groups(shard))
    ]
    rows = sum(version.transitions(shard) for version in sides for shard in version.shards)
    count = math.ceil(rows * (_KEY_BYTES + 8 * len(columns)) / _BUCKET_BYTES)
    tables = _in_threads(partial(_fingerprints, sides, columns), places)
    if count == 1:
        yield arrays_of(pa.concat_tables(tables))
    elif count:
        with tempfile.TemporaryDirectory(prefix="rlprep-diff-") as scratch:
            for table in _joined(tables):
                _spill(table, count, Path(scratch))
            yield from map(_load, Path(scratch).iterdir())


def _fingerprints(sides: Sequence[Version], columns: list[str], place: Place) -> pa.Table:
    side, at, group = place
    version = sides[side]
    rows = version.read(version.shards[at], group)
    count = len(rows["mdp_id"])
    hashes = np.zeros((count, len(columns)), np.uint64)
    for name in version.columns:
        hashes[:, columns.index(name)] = version.names.hashes(name, rows[name])
    return pa.table(
        {
            "id": rows["mdp_id"],
            "number": rows["sequence_number"],
            "side": np.full(count, side, np.int8),
            "shard": np.full(count, at, np.int32),
            "group": np.full(count, group, np.int32),
            "row": np.arange(count, dtype=np.int32),
            "hashes": pa.FixedSizeListArray.from_arrays(hashes.reshape(-1), len(columns)),
        }
    )


def _in_threads(function: "partial[pa.Table]", places: list[Place]) -> Iterator[pa.Table]:
    """Run only a few calls ahead of the caller, so that the results do not pile up."""
    with ThreadPoolExecutor(_THREADS, "rlprep-diff") as pool:
        for start in range(0, len(places), 4 * _THREADS):
            yield from pool.map(function, places[start : start + 4 * _THREADS])


def _joined(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    size = 0
    for table in tables:
        waiting.append(table)
        if (size := size + table.nbytes) >= _BUCKET_BYTES:
            yield pa.concat_tables(waiting).combine_chunks()
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting).combine_chunks()


def _spill(table: pa.Table, count: int, scratch: Path) -> None:
    columns = arrays_of(table)
    keys = ranges(combine(hash_values(columns["id"], 0), columns["number"].to_numpy()), count)
    for key, block in blocks.cut(keys, partial(take, table), table.nbytes / max(len(table), 1), {}):
        with (scratch / str(key)).open("ab") as file:
            file.write(blocks.dump(block))


def _load(path: Path) -> Arrays:
    data, parts = pa.BufferReader(path.read_bytes()), []
    while data.tell() < data.size():
        parts.append(pa.ipc.open_stream(data).read_all())
    return arrays_of(pa.concat_tables(parts))
