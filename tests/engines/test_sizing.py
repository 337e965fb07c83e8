from rlprep.pipelines.engines.local import LocalEngine
from rlprep.pipelines.planning import sizing
from tests.engines.helpers import build_on, contents


class Watched(LocalEngine):
    def run(self, work, progress):
        self.work = work
        return super().run(work, progress)


def test_the_tasks_of_a_large_input_grow_as_the_root_of_its_size(tmp_path, logs, monkeypatch):
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 20_000)
    usual, grown = Watched(1), Watched(1)
    expected = contents(build_on(usual, tmp_path / "usual", logs))
    monkeypatch.setattr(sizing, "_GROWS_PAST_BYTES", usual.work.job.partitions.buckets * 20_000 / 16)
    assert contents(build_on(grown, tmp_path / "grown", logs)) == expected
    assert 3.5 < usual.work.job.partitions.buckets / grown.work.job.partitions.buckets <= 4.1
