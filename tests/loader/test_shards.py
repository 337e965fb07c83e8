"""The loader's own reading of Parquet pages must give what pyarrow gives."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlprep.arrays import decoded, take
from rlprep.loader import pages, shards
from rlprep.loader.columns import to_arrow
from rlprep.loader.shards import ShardFile
from rlprep.pipelines.codecs.parquet.file import to_parquet

ROWS = 300
CODECS = ("zstd", "lz4", "snappy", "none")
RNG = np.random.default_rng(0)
NUMBERS = RNG.integers(-(2**63), 2**63 - 1, (ROWS, 5, 7))
VECTORS = {
    name: to_arrow(NUMBERS.astype(name)) for name in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8")
}
VECTORS |= {"flags": to_arrow(NUMBERS > 0), "black": to_arrow(np.zeros((ROWS, 99), np.uint8))}
TEXT = pa.array([None, "a", "é"] * (ROWS // 3))


def written(table, **options):
    sink = io.BytesIO()
    usual = {"write_page_checksum": True, "data_page_size": 999, "data_page_version": "1.0"}
    pq.write_table(table, sink, **usual | options)
    return sink.getvalue()


def opened(data, is_remote=False):
    return ShardFile(pa.BufferReader(data), is_remote)


def values(table):
    return {name: decoded(table[name].combine_chunks()).to_pylist() for name in table.column_names}


@pytest.fixture
def declined(monkeypatch):
    """For each column chunk that was tried, whether it was left to pyarrow."""
    found = []

    def watched(*arguments):
        numbers = pages.read_numbers(*arguments)
        found.append(numbers is None)
        return numbers

    monkeypatch.setattr(shards, "read_numbers", watched)
    monkeypatch.setattr(pages, "_VALUES_AT_ONCE", 100)
    return found


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": codec} for codec in CODECS),
        {"use_dictionary": False},
        {"dictionary_pagesize_limit": 2_000},
    ],
    ids=str,
)
def test_vectors_of_every_type_are_read_from_their_pages(declined, options):
    table = pa.table(VECTORS)
    file = opened(written(table, row_group_size=200, **options), is_remote="compression" in options)
    assert pa.concat_tables(file.read_lean(group, table.column_names) for group in (0, 1)).equals(table)
    assert declined == [False] * 2 * len(VECTORS)


@pytest.mark.parametrize("codec", CODECS)
def test_the_builds_own_pages_are_read_across_their_borders(declined, codec):
    floats = RNG.random((2_000, 301), np.float32)
    columns = {"floats": to_arrow(floats), "flags": to_arrow(floats > 0.5)}
    table = pa.table(columns, pa.schema([pa.field(name, each.type, False) for name, each in columns.items()]))
    assert opened(b"".join(to_parquet([table], codec))).read_lean(0, list(columns)).equals(pa.table(columns))
    assert declined == [False, False]


@pytest.mark.parametrize(
    "options",
    [{"data_page_version": "2.0"}, {"compression": "gzip"}, {"use_dictionary": False, "use_byte_stream_split": True}],
    ids=str,
)
def test_other_layouts_are_left_to_pyarrow(declined, options):
    table = pa.table({"f4": VECTORS["f4"]})
    assert opened(written(table, **options)).read_lean(0, ["f4"]).equals(table)
    assert declined == [True]


def test_a_vector_with_a_null_is_left_to_pyarrow(declined):
    table = pa.table({"gaps": pa.array([[1, 2]] * 5_000 + [[3, None]], pa.list_(pa.int64(), 2))})
    assert opened(written(table)).read_lean(0, ["gaps"]).equals(table)
    assert declined == [True]


@pytest.mark.parametrize("in_episodes", [False, True])
def test_vectors_take_their_places_among_other_fields(declined, in_episodes):
    arm = pa.StructArray.from_arrays([VECTORS["f8"]], ["joints"])
    seen = pa.StructArray.from_arrays([TEXT, VECTORS["u1"], arm, TEXT], ["task", "image", "arm", "note"])
    columns = {"seen": seen, "seen.image": VECTORS["i2"], "text": TEXT}
    if in_episodes:
        columns = {name: pa.ListArray.from_arrays([0, 1, 120, ROWS], each) for name, each in columns.items()}
        columns["action"] = pa.ListArray.from_arrays([0, 1, 119, ROWS - 2], VECTORS["f4"][:-2])
        columns |= {"length": [1, 118, 179], "has_final_state": [False, True, True]}
    table = pa.table(columns)
    assert values(opened(written(table)).read_lean(0, table.column_names)) == values(table)
    assert declined == [False] * (3 + in_episodes)


def test_a_few_rows_need_only_their_own_pages(monkeypatch):
    table, bodies, body = pa.table({name: VECTORS[name] for name in ("u1", "f4")}), [], pages._Page.body
    monkeypatch.setattr(pages._Page, "body", lambda *arguments: bodies.append(1) or body(*arguments))
    file = opened(written(table, write_batch_size=50))
    file.read_lean(0, ["u1", "f4"])
    all_pages = len(bodies)
    for start in range(0, ROWS, 23):
        bodies.clear()
        rows = np.array([0, start, start, ROWS - 1])
        assert take(file.read_lean(0, ["u1", "f4"], rows), rows).equals(take(table, rows))
        assert len(bodies) < all_pages / 3


def test_no_flipped_bit_in_a_page_or_its_header_changes_a_value():
    table = pa.table({"u1": to_arrow(NUMBERS[:4, 0].astype("u1")), "f4": to_arrow(NUMBERS[:4, 0].astype("f4"))})
    data = written(table, compression="zstd", use_dictionary=["u1.list.element"], write_statistics=False)
    refused = 0
    for place in range(4, len(data) - 8 - pq.read_metadata(io.BytesIO(data)).serialized_size):
        damaged = bytearray(data)
        damaged[place] ^= 1 << place % 8
        try:
            assert opened(damaged).read_lean(0, ["u1", "f4"]).equals(table)
        except (OSError, pa.ArrowException):
            refused += 1
    assert refused > 100
