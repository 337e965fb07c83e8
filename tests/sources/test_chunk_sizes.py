"""A chunk holds a bounded number of decoded bytes, however the file stores them and wherever the large rows lie."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlprep.arrays import take
from rlprep.pipelines.planning import sample
from rlprep.pipelines.sources import held, json_lines, lines, memory, open_files, parquet, row_groups
from rlprep.pipelines.sources.chunking import regrouped
from rlprep.pipelines.sources.files import find_files
from rlprep.pipelines.stages.read.prepare import Preparation
from rlprep.schemas.spec import Spec
from tests.logs import as_csv, as_lines, refused

SIZE = 20_000
NOTES = ["a"] * 1500 + [letter * 2000 for letter in "xyz"] * 100
TEXT = pa.array(NOTES)
GROWING = {
    "text": TEXT,
    "large text": TEXT.cast(pa.large_string()),
    "view": TEXT.cast(pa.string_view()),
    "dictionary": TEXT.dictionary_encode(),
    "struct": pa.StructArray.from_arrays([TEXT], ["inner"]),
    "fixed list": pa.FixedSizeListArray.from_arrays(TEXT, 1),
    "list of text": pa.array([[note] for note in NOTES]),
    "list of numbers": pa.array([[0] * (len(note) // 8) for note in NOTES]),
    "map": pa.array([{"key": note} for note in NOTES], pa.map_(pa.string(), pa.string())),
}
IN_MEMORY = GROWING | {
    "runs": pa.RunEndEncodedArray.from_arrays([1500, 1800], ["a", "x" * 2000]),
    "list view": pa.ListViewArray.from_arrays([0] * 1800, [len(note) // 8 for note in NOTES], [0] * 250),
}


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    for module in (parquet, held, json_lines):
        monkeypatch.setattr(module, "CHUNK_BYTES", SIZE)
    monkeypatch.setattr(held, "_DICT_CHUNK_BYTES", SIZE)
    monkeypatch.setattr(lines, "_BLOCK_BYTES", SIZE)
    monkeypatch.setattr(row_groups, "_SAFE_BYTES", 8 * SIZE)


def splits_of(path):
    return open_files(find_files(str(path)), Spec()).input_splits


def check(input_splits, expected):
    chunks = [chunk for input_split in input_splits for chunk in input_split.chunks(bool)]
    rows = [chunk.rows if isinstance(chunk.rows, list) else chunk.rows.to_pylist() for chunk in chunks]
    assert [row["note"] for own in rows for row in own] == expected
    assert max(sum(len(str(row["note"])) > 500 for row in own) for own in rows) * 2000 <= 2 * SIZE
    assert (np.diff(np.concatenate([chunk.positions for chunk in chunks])) >= 0).all()
    assert len(chunks) < 120
    shares = [chunk.share for chunk in chunks]
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize("kind", GROWING)
@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "row_group_size": 70}])
def test_parquet_with_tiny_rows_and_then_large_ones(tmp_path, kind, options):
    pq.write_table(pa.table({"note": GROWING[kind]}), tmp_path / "log.parquet", **options)
    check(splits_of(tmp_path), GROWING[kind].to_pylist())


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}])
def test_arrow_is_not_asked_for_much_repeated_text_at_once(tmp_path, options):
    notes = TEXT if not options else take(TEXT, [1500] * 1800)
    pq.write_table(pa.table({"note": notes}), tmp_path / "log.parquet", **options)
    with parquet.open_parquet(str(tmp_path / "log.parquet")) as file:
        batches = list(row_groups.RowGroups(file, ["note"]).batches([0], SIZE))
    assert sum(map(len, batches)) == 1800
    assert max(batch.nbytes for batch in batches) <= 8 * SIZE


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_an_arrow_table_with_tiny_rows_and_then_large_ones(kind):
    table = pa.table({"note": IN_MEMORY[kind]}).slice(7)
    check(memory.open_data(table, Spec()).input_splits, table["note"].to_pylist())


def test_text_and_dicts_with_tiny_rows_and_then_large_ones(write):
    rows = [{"n": 1, "note": note} for note in NOTES]
    for name, text in {"log.csv": as_csv(rows), "log.jsonl": as_lines(rows), "log.json": json.dumps(rows)}.items():
        check(splits_of(write(name, text)), NOTES)
    check(memory.open_data(rows, Spec()).input_splits, NOTES)


def test_small_batches_are_joined():
    batches = pa.table({"x": np.arange(1000)}).to_batches(10)
    assert [len(table) for table in regrouped(batches, 4000)] == [380, 380, 240]


@pytest.mark.parametrize("codec", ["gz", "zst"])
def test_the_share_of_a_file_that_expands_greatly(tmp_path, monkeypatch, codec):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 2 << 20)
    rng = np.random.default_rng(0)
    with pa.output_stream(tmp_path / f"log.jsonl.{codec}") as file:
        file.write(as_lines({"id": rng.bytes(100).hex(), "note": "x" * 100_000} for _ in range(400)).encode())
    first = next(splits_of(tmp_path)[0].chunks(bool))
    assert 0.5 < len(first.rows) / first.share / 400 <= 1


def test_the_sample_of_many_files_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_DECODED_BYTES", 40_000)
    for number in range(10):
        pq.write_table(pa.table({"note": ["x" * 100] * 150}), tmp_path / f"{number}.parquet")
    taken = sample.Sample(splits_of(tmp_path), bool, Preparation())
    assert len(taken.parts) == 10
    assert sum(part.columns.rows.get_total_buffer_size() for part in taken.parts) < 60_000
    assert sum(len(part.positions) for part in taken.parts) * taken.scale == pytest.approx(1500)


def test_possible_actions_that_stay_encoded(build, tmp_path, monkeypatch):
    monkeypatch.setattr(row_groups, "_LARGE_GROUP_ROWS", 1)

    def built(possible):
        rows = {"action": ["b"] * 600, "reward": range(600), "possible_actions": possible, "kind": [1] * 599 + [2]}
        pq.write_table(pa.table(rows), tmp_path / "log.parquet", row_group_size=200)
        assert "dictionary" in str(next(splits_of(tmp_path / "log.parquet")[0].chunks(bool)).rows.schema)
        columns = {"mdp_id": None, "state_features": None}
        return build(tmp_path / "log.parquet", columns=columns, input={"where": {"kind": [1]}})

    possible = [["b", "a"]] * 300 + [["c", "b"]] * 298 + [None, ["filtered"]]
    result = built(possible)
    masks = [mask for _, mask in sorted(zip(result["reward"], result["possible_actions_mask"], strict=True))]
    assert masks == [[True, True, False]] * 300 + [[False, True, True]] * 298 + [[True] * 3]
    with refused('row 401: "possible_actions" lists an empty action'):
        built([*possible[:400], ["b", ""], *possible[401:]])
