import sys
from dataclasses import replace

import apache_beam as beam
import pytest
from apache_beam.metrics import MetricsFilter

from rlprep import InputError, RunError
from rlprep.pipelines.engines.beam import BeamEngine
from rlprep.pipelines.engines.beam_transforms import Mailbox
from rlprep.pipelines.stages.read import Task
from rlprep.storage import Folder
from tests.engines.helpers import SPEC, Broken, build_on, contents
from tests.support import step
from tests.test_docs import blocks, shell

pytestmark = pytest.mark.engine
ROWS = [step("e", number) for number in range(3)]


@pytest.mark.parametrize(
    "name", ["envlogger/cartpole_dict", "envlogger/pendulum_multiblock", "rlds/cartpole_png", "rlds/from_envlogger"]
)
def test_episodic_sources(tmp_path, corpus, name):
    spec = {"output": {"tables": ["transitions", "episodes"]}}
    on_beam, local = (build_on(engine, tmp_path / engine, corpus / name, **spec) for engine in ("beam", "local"))
    assert contents(on_beam) == contents(local)


def test_the_ledger_is_in_the_metrics(tmp_path, logs):
    engine = BeamEngine()
    built = build_on(engine, tmp_path, logs)
    for kind in ("ledger", "quarantine"):
        found = engine.result.metrics().query(MetricsFilter().with_namespace(f"rlprep.{kind}"))["counters"]
        counts = {each.key.metric.name: each.committed for each in found if each.committed}
        assert counts == {name: count for name, count in getattr(built.result, kind).items() if count} != {}


def test_bundles_that_run_twice_change_nothing(tmp_path, logs, small_buckets):
    twice = build_on(BeamEngine(["--direct_runner_bundle_repeat=1"], workers=3), tmp_path / "beam", logs, **SPEC)
    assert contents(twice) == contents(build_on("local", tmp_path / "local", logs, **SPEC))


def test_nothing_is_published_if_the_caller_s_transform_fails(tmp_path):
    engine = BeamEngine(compose=lambda pipeline, build: pipeline | build | beam.Map(lambda shard: shard.rows / 0))
    with pytest.raises(RunError, match="Beam failed: ZeroDivisionError"):
        build_on(engine, tmp_path, data=ROWS)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]


def test_another_failure_of_a_task_is_one_line(tmp_path):
    class Altered(BeamEngine):
        def run(self, work, progress):
            return super().run(replace(work, tasks=[Task("steps", [(0, Broken("x", 1))])]), progress)

    with pytest.raises(RunError, match=r"^Beam failed: ZeroDivisionError: nothing to divide by[^\n]*\n[^\n]*$"):
        build_on(Altered(), tmp_path, data=ROWS)


def test_a_letter_of_another_pipeline_is_not_read(tmp_path):
    ours = Mailbox(Folder(tmp_path), "scratch")
    replace(ours, key=b"another").post("outcome", 1)
    assert ours.take("outcome") is None
    ours.post("outcome", 2)
    assert ours.take("outcome") == 2


def test_a_misspelt_option_is_refused():
    with pytest.raises(InputError, match="has the option --ouput"):
        BeamEngine(["--job_name=x", "--ouput=there"])


def test_the_manual(tmp_path, logs, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").symlink_to(logs)
    (tmp_path / "spec.yaml").write_text("{input: {path: logs}, output: {path: dataset}, checks: {enabled: false}}")
    (command,) = (block for block in blocks("docs/clusters.md", "sh") if "FnApiRunner" in block)
    shown = shell(command.replace("python", sys.executable), tmp_path)
    assert "Published" in shown and "WARNING" not in shown
    (code,) = (block for block in blocks("docs/clusters.md", "python") if "BeamEngine" in block)
    exec(code, {})
    names = (tmp_path / "written.txt").read_text().split()
    assert names and all((tmp_path / "dataset" / name).is_file() for name in names)
