"""rlprep at the end of a Beam pipeline of the caller's."""

import datetime
import json
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.local_job_service import LocalJobServicer
from apache_beam.utils.timestamp import Timestamp

from rlprep import InputError, RunError
from rlprep.pipelines.engines import beam_input
from rlprep.pipelines.sources.staged import Staged, stage
from rlprep.schemas.spec import Spec
from rlprep.storage import Folder
from tests.engines.helpers import SPEC, build_on, contents
from tests.support import step
from tests.test_docs import blocks

pytestmark = pytest.mark.engine
ROWS = [step(f"e{at % 300}", at // 300, "ab"[at % 2], at / 8, {"x": at % 7 + 0.5}) for at in range(1500)]
QUICK = SPEC | {"checks": {"enabled": False}}


class State(NamedTuple):
    x: float


def collection(elements, *flags):
    return beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *flags])) | beam.Create(elements)


def as_row(row):
    return beam.Row(**row | {"state_features": State(**row["state_features"])})


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return contents(build_on("local", tmp_path_factory.mktemp("local"), data=ROWS, **QUICK))


@pytest.mark.parametrize(
    "made",
    [
        lambda: collection(ROWS, "--direct_runner_bundle_repeat=1"),
        lambda: collection(ROWS) | beam.Map(as_row) | beam.WindowInto(beam.window.FixedWindows(60)),
        lambda: collection(pa.Table.from_pylist(ROWS).to_batches(70)),
    ],
    ids=["dicts in bundles that run twice", "rows in windows", "batches"],
)
def test_a_pcollection_gives_what_its_rows_do(tmp_path, monkeypatch, made, expected):
    monkeypatch.setattr(beam_input, "SPLIT_BYTES", 20_000)
    assert contents(build_on("local", tmp_path, data=made(), **QUICK)) == expected
    assert not list((tmp_path / "_staging").iterdir())


def test_a_portable_runner_runs_both_pipelines(tmp_path, expected):
    service = LocalJobServicer(str(tmp_path / "jobs"))
    flags = ["--runner=PortableRunner", f"--job_endpoint=localhost:{service.start_grpc_server()}"]
    try:
        rows = collection(ROWS, *flags, "--environment_type=LOOPBACK")
        assert contents(build_on("local", tmp_path / "data", data=rows, **QUICK)) == expected
        assert len(service.GetJobs(None).job_info) == 2
    finally:
        service.stop()


def test_beam_s_times_are_times(tmp_path):
    rows = collection(ROWS[:2]) | beam.Map(lambda row: row | {"at": Timestamp(60)})
    built = build_on("beam", tmp_path, data=rows, columns={"keep": ["at"]}, checks={"enabled": False})
    assert [row["at"] for row in built.table()] == [datetime.datetime.fromtimestamp(60, datetime.UTC)] * 2


@pytest.mark.parametrize(
    ("made", "spec", "kind", "message"),
    [
        (lambda: collection(["a line"]), {}, InputError, "holds .a line.*\nGive each step as a dict"),
        (lambda: collection([]), {}, InputError, "holds no rows"),
        (lambda: collection(ROWS[:9]), {"columns": {"sequence_number": "_row"}}, InputError, "has no order"),
        (lambda: collection([0]) | beam.Map(lambda zero: 1 / zero), {}, RunError, "Beam failed: ZeroDivisionError"),
    ],
)
def test_what_cannot_be_built_leaves_nothing(tmp_path, made, spec, kind, message):
    with pytest.raises(kind, match=message):
        build_on("local", tmp_path / "data", data=made(), checks={"enabled": False}, **spec)
    assert not list(tmp_path.iterdir())


def test_a_pipeline_that_would_run_again_is_refused(tmp_path):
    with pytest.raises(InputError, match="run it again"), beam.Pipeline("FnApiRunner") as pipeline:
        build_on("local", tmp_path, data=pipeline | beam.Create(ROWS[:2]), checks={"enabled": False})


def test_a_staged_file_that_was_replaced_is_not_unpickled(tmp_path):
    staged = Staged("rows", "the rows", [stage(ROWS[:1], Folder(tmp_path), "scratch")], is_ordered=True)
    (file,) = (tmp_path / "scratch/input").iterdir()
    file.write_bytes(b"cbuiltins\nexit\n(tR.")
    with pytest.raises(RunError, match="has changed"):
        staged.open(Spec()).input_splits[0].chunks(bool)


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.yaml").write_text("{output: {path: dataset}, checks: {enabled: false}}")
    (tmp_path / "events.txt").write_text("\n".join(map(json.dumps, ROWS[:20])))
    (code,) = (block for block in blocks("docs/clusters.md", "python") if "ReadFromText" in block)
    exec(code, names := {})
    assert names["result"].ledger["published"] == 20
