import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlprep.pipelines.engines import open_engine
from rlprep.pipelines.planning import sizing
from rlprep.pipelines.stages.partitions import working_bytes
from tests.engines.helpers import build_on, contents
from tests.support import step


def watched(name):
    """Return an engine that notes each job's partitions and its statistics."""
    engine = open_engine(name, 1)
    engine.runs, run = [], engine.run

    def noting(work, progress):
        result = run(work, progress)
        engine.runs.append((work.job.partitions, result))
        return result

    engine.run = noting
    return engine


def test_the_tasks_of_a_large_input_grow_as_the_root_of_its_size(tmp_path, monkeypatch):
    rows = [step(f"e{number // 5}", number % 5) for number in range(4000)]
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 20_000)
    usual, grown = watched("local"), watched("local")
    expected = contents(build_on(usual, tmp_path / "usual", data=rows))
    monkeypatch.setattr(sizing, "_GROWS_PAST_BYTES", usual.runs[0][0].buckets * 20_000 / 16)
    assert contents(build_on(grown, tmp_path / "grown", data=rows)) == expected
    assert 3.5 < usual.runs[0][0].buckets / grown.runs[0][0].buckets <= 4.1


@pytest.mark.parametrize(
    "name", ["local", *(pytest.param(each, marks=pytest.mark.engine) for each in ("spark", "beam"))]
)
def test_a_log_far_larger_than_its_sample_suggests_is_sized_again(tmp_path, monkeypatch, name):
    """The sample takes 64 of the 65 files, and the other one holds nearly all of the bytes."""
    (logs := tmp_path / "logs").mkdir()
    unsampled = np.setdiff1d(np.arange(65), np.linspace(0, 64, 64).round())[0]
    for file in range(65):
        count, note = (400, "x" * 10_000) if file == unsampled else (1, "x")
        rows = [step(f"e{file}-{number // 4}", number % 4, note=note) for number in range(count)]
        pq.write_table(pa.Table.from_pylist(rows), logs / f"{file:02}.parquet")
    spec = {"columns": {"keep": ["note"]}, "output": {"tables": ["transitions", "episodes"]}}
    expected = contents(build_on("local", tmp_path / "roomy", logs, **spec))

    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 500_000)
    monkeypatch.setattr(sizing, "_SHARD_BYTES", 2_000_000)
    engine = watched(name)
    try:
        assert contents(build_on(engine, tmp_path / "tight", logs, **spec)) == expected
    finally:
        engine.close()
    (first, given_up), (second, done) = engine.runs
    assert first.buckets == 1 and not given_up.stats.steps and not given_up.written
    assert working_bytes(done.stats.decoded) / second.buckets <= 500_000
    assert second.target("transitions", "train").count >= 4
