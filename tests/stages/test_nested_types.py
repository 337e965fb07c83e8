"""Values of any nested type stay with their rows, in every stage, table and export, and in the loader."""

import numpy as np
import pyarrow as pa
import pytest

import rlprep
from rlprep.arrays import decoded, keep, take
from rlprep.pipelines.exports import TARGETS, export
from tests.nested_types import as_stored, assert_stored_as_logged, nested_log, random_column
from tests.support import build


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    """A few hundred rows then cross the borders of chunks, blocks, buckets and row groups."""
    for name, size in {
        "pipelines.sources.memory.SPLIT_BYTES": 40_000,
        "pipelines.sources.held.CHUNK_BYTES": 15_000,
        "pipelines.stages.blocks._SLICE_BYTES": 9000,
        "pipelines.stages.blocks._LARGE_BLOCK_BYTES": 3000,
        "pipelines.planning.sizing._BUCKET_BYTES": 30_000,
        "pipelines.stages.write.ROW_GROUP_BYTES": 9000,
    }.items():
        monkeypatch.setattr(f"rlprep.{name}", size)


def test_rows_of_any_type_can_be_chosen():
    for seed in range(400):
        rng = np.random.default_rng(seed)
        column, index = random_column(rng, 9), rng.integers(0, 9, 5)
        values, mask = column.to_pylist(), rng.random(9) < 0.5
        assert decoded(column).to_pylist() == values
        assert take(column, pa.array([*index, None])).to_pylist() == [*(values[at] for at in index), None]
        assert keep(pa.table({"x": column}), mask)["x"].to_pylist() == [values[at] for at in np.flatnonzero(mask)]


def leaves(value):
    """In order, whether lists hold structs, as in Arrow, or structs hold lists, as in the loader."""
    if hasattr(value, "items"):
        return sorted((leaf for _, each in value.items() for leaf in leaves(each)), key=repr)
    if isinstance(value, list | np.ndarray):
        return sorted((leaf for each in value for leaf in leaves(each)), key=repr)
    return [value.item() if isinstance(value, np.generic) else value]


@pytest.mark.parametrize("seed", range(8))
def test_nested_values_reach_both_tables_and_the_loader(tmp_path, seed):
    log, spec, values = nested_log(seed)
    assert_stored_as_logged(build(tmp_path, log, **spec), values)
    for batch in rlprep.load(tmp_path).batches(50):
        for name, logged in values.items():
            for at, reward in enumerate(batch.reward):
                assert leaves(batch[name][at]) == leaves(logged[reward])


def test_nested_values_survive_being_carried_to_the_next_day(tmp_path):
    log, spec, values = nested_log(0)
    log = log.append_column("timestamp", pa.array(["2026-03-01T23:30:00Z"] * len(log)))
    spec["episodes"] = {"idle_timeout": "1h"}
    assert build(tmp_path, log, date="2026-03-01", **spec).result.ledger["published"] == 0
    assert_stored_as_logged(build(tmp_path, [], date="2026-03-02", checks={"allow_empty": True}, **spec), values)


@pytest.mark.parametrize("to", TARGETS)
def test_tensors_stay_with_their_rows_through_an_export(tmp_path, to):
    rng = np.random.default_rng(0)
    row, matrices = rng.permutation(180), rng.random((181, 2, 3, 5), np.float32)
    column = pa.array(matrices.reshape(-1))
    for size in (5, 3, 2):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    log = {"mdp_id": row // 9, "sequence_number": row % 9, "action": row % 2, "reward": row, "seen": column[1:]}
    columns = {"state_features": None, "observations": ["seen"]}
    build(tmp_path / "built", pa.table(log), columns=columns, output={"tables": ["episodes"], "shard_rows": 50})
    export(tmp_path / "built", tmp_path / "exported", to)
    logged = dict(zip(row.tolist(), as_stored(column[1:].to_pylist()), strict=True))
    again = build(tmp_path / "again", input={"path": tmp_path / "exported"}).table()
    assert {row["reward"]: row["observation"] for row in again} == logged
