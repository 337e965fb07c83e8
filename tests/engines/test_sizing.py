from rlprep.pipelines import planning
from rlprep.pipelines.engines.local import LocalEngine
from tests.engines.helpers import build_on, contents


class Watched(LocalEngine):
    def run(self, work, progress):
        self.work = work
        return super().run(work, progress)


def test_the_tasks_of_a_large_input_grow_as_the_root_of_its_size(tmp_path, logs, monkeypatch):
    monkeypatch.setattr(planning, "_BUCKET_BYTES", 20_000)
    usual, grown = Watched(1), Watched(1)
    expected = contents(build_on(usual, tmp_path / "usual", logs))
    monkeypatch.setattr(planning, "_GROWS_PAST_BYTES", usual.work.job.plan.buckets * 20_000 / 16)
    assert contents(build_on(grown, tmp_path / "grown", logs)) == expected
    assert 3.5 < usual.work.job.plan.buckets / grown.work.job.plan.buckets <= 4.1
