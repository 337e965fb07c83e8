import sys

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlprep.pipelines.codecs.parquet import pages
from rlprep.pipelines.codecs.parquet.file import to_parquet
from rlprep.pipelines.kernels.dense import vectors


def group(rng, rows, width):
    columns = {
        "id": pa.array(rng.integers(9, size=rows).astype(str)),
        "values": vectors(rng.standard_normal((rows, width)).astype(np.float32)),
        "kept": pa.array(
            [{"a": [row], "b": None} if row % 3 else None for row in range(rows)],
            pa.struct({"a": pa.list_(pa.int8()), "b": pa.string()}),
        ),
        "flags": vectors(rng.random((rows, width)) < 0.3),
        **{f"count {number}": pa.array(rng.integers(3, size=rows)) for number in range(14)},
    }
    return pa.table(columns, pa.schema([pa.field(name, each.type, name == "kept") for name, each in columns.items()]))


@pytest.mark.parametrize("width", [1, 2, 7, 64, 129, 3000])
def test_pyarrow_and_duckdb_read_back_what_was_written(tmp_path, monkeypatch, width):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 300)
    rng = np.random.default_rng(width)
    groups = [group(rng, rows, width) for rows in (1, 8, 67, *[2] * 15)]
    data, rows = to_parquet(groups)
    (path := tmp_path / "shard.parquet").write_bytes(data)

    want, file = pa.concat_tables(groups), pq.ParquetFile(path, page_checksum_verification=True)
    assert (rows, file.num_row_groups) == (len(want), len(groups))
    assert file.read().equals(want)
    assert duckdb.read_parquet(str(path)).fetchall() == [tuple(row.values()) for row in want.to_pylist()]


def test_a_flipped_bit_in_a_vector_is_noticed():
    data, _ = to_parquet([group(np.random.default_rng(0), 50, 10)])
    column = pq.ParquetFile(data).metadata.row_group(0).column(1)
    damaged = bytearray(data)
    damaged[column.data_page_offset + column.total_compressed_size - 20] ^= 1
    with pytest.raises(OSError, match="CRC"):
        pq.ParquetFile(pa.py_buffer(damaged), page_checksum_verification=True).read()


def test_pages_hold_only_the_memory_of_their_compressed_bytes():
    zeros = vectors(np.zeros((1000, 10_000), np.float32))
    parts = pages.vector_pages(zeros).parts
    assert sum(map(sys.getsizeof, parts)) < zeros.nbytes / 100
    assert {type(part) for part in parts} == {bytes}  # an Arrow buffer that has shrunk leaves a hole in the heap
