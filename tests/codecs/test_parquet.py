import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlprep.pipelines.codecs.parquet import file, pages
from rlprep.pipelines.codecs.parquet.file import plain_file, spliced_file, to_parquet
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


@pytest.mark.parametrize(
    "width, compression",
    [(1, "zstd"), (2, "lz4"), (7, "snappy"), (64, "none"), (129, "lz4"), (3000, "zstd")],
)
def test_a_spliced_file_reads_back_as_the_one_that_pyarrow_writes_alone(tmp_path, monkeypatch, width, compression):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 300)
    rng = np.random.default_rng(width)
    groups = [group(rng, rows, width) for rows in (1, 8, 67, *[2] * 15)]
    groups[2] = groups[2].slice(3)
    want, schemas = pa.concat_tables(groups), []
    for write in (spliced_file, plain_file):
        (path := tmp_path / "shard.parquet").write_bytes(b"".join(write(groups, compression)))
        found = pq.ParquetFile(path, page_checksum_verification=True)
        assert (found.metadata.num_rows, found.num_row_groups) == (len(want), len(groups))
        assert found.read().equals(want)
        assert duckdb.read_parquet(str(path)).fetchall() == [tuple(row.values()) for row in want.to_pylist()]
        schemas.append(found.schema)
    assert schemas[0].equals(schemas[1])


@pytest.mark.parametrize("compression", ["zstd", "lz4", "snappy", "none"])
def test_this_pyarrow_s_layout_can_be_spliced(compression):
    assert file._can_splice(compression)


def test_pyarrow_alone_takes_over_on_a_layout_that_is_not_known(monkeypatch):
    writer, table = pq.ParquetWriter, group(np.random.default_rng(0), 50, 10)
    monkeypatch.setattr(
        pq, "ParquetWriter", lambda *given, **options: writer(*given, **options | {"write_page_index": True})
    )
    monkeypatch.setattr(file, "_can_splice", file._can_splice.__wrapped__)
    data = b"".join(to_parquet([table], "zstd"))
    assert pq.read_table(pa.py_buffer(data)).to_pylist() == table.to_pylist()
    assert data == b"".join(plain_file([table], "zstd"))


def test_a_flipped_bit_in_a_vector_is_noticed():
    damaged = bytearray().join(to_parquet([group(np.random.default_rng(0), 50, 10)], "zstd"))
    column = pq.ParquetFile(pa.py_buffer(damaged)).metadata.row_group(0).column(1)
    damaged[column.data_page_offset + column.total_compressed_size - 20] ^= 1
    with pytest.raises(OSError, match="CRC"):
        pq.ParquetFile(pa.py_buffer(damaged), page_checksum_verification=True).read()


@pytest.mark.parametrize("seed", range(40))
def test_tensors_and_lists_of_them_read_back(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 100)
    rng = np.random.default_rng(seed)
    shape, kind = rng.integers(1, 6, rng.integers(1, 5)).tolist(), ["uint8", "bool", "float32", "float64"][seed % 4]

    def tensors(count):
        array = pa.array(rng.integers(2 if kind == "bool" else 256, size=count * np.prod(shape)).astype(kind))
        for size in reversed(shape):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        return array

    def made(fewest):
        offsets = np.cumsum([0, fewest, *rng.integers(1, 12, 20)])
        columns = {
            "n": np.arange(21),
            "one": tensors(21),
            "many": pa.ListArray.from_arrays(offsets, tensors(offsets[-1])),
        }
        return pa.table(columns)

    groups = [made(1), made(0), made(1).slice(3)]  # an empty list leaves that group's column to pyarrow
    assert [bool(pages.tensors_in(each.field("many"), each["many"].chunk(0))) for each in groups] == [True, False, True]
    (path := tmp_path / "shard.parquet").write_bytes(b"".join(spliced_file(groups, ["zstd", "lz4", "none"][seed % 3])))
    want = pa.concat_tables(groups)
    assert pq.ParquetFile(path, page_checksum_verification=True).read().equals(want)
    assert duckdb.read_parquet(str(path)).fetchall() == [tuple(row.values()) for row in want.to_pylist()]
