import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlprep import InputError
from rlprep.pipelines.engines import exchange, local
from rlprep.pipelines.engines.exchange import Exchange, Memory
from rlprep.pipelines.engines.local import LocalEngine, _results
from rlprep.pipelines.planning import sizing
from rlprep.pipelines.sources.base import Chunk, InputSplit
from rlprep.pipelines.stages import blocks, read
from rlprep.pipelines.stages.read import Task
from tests.engines.helpers import SPEC, build_on, contents
from tests.support import step

kept = []


def keep_memory():
    if not kept:
        kept.append(b"x" * 350_000_000)
        time.sleep(1.1)  # loky looks at a worker's memory once a second
    time.sleep(0.05)
    return os.getpid()


@pytest.mark.engine
def test_a_worker_that_has_grown_is_neither_restarted_nor_warned_of(recwarn):
    engine = LocalEngine(2)
    pool = engine._processes()
    try:
        list(local._results(pool, [lambda: time.sleep(0.3)] * 4))  # loky takes the size after a first task as normal
        workers = set(local._results(pool, [keep_memory] * 6))
    finally:
        engine.close()
    assert len(workers) <= 2
    assert not [each for each in recwarn if "memory" in str(each.message)]


@pytest.fixture
def parquet_logs(tmp_path):
    """Eighty files, some of which have a feature or an action that no other has, and that the sample may lack."""
    rng, folder = np.random.default_rng(0), tmp_path / "logs"
    folder.mkdir()
    kind = pa.map_(pa.string(), pa.float64())
    for file, places in enumerate(np.split(rng.permutation(2400), 80)):
        states = [{f"f{key}": rng.random() for key in (*rng.choice(9, 3, replace=False), file + 9)} for _ in places]
        actions = [f"a{rng.choice([0, 1, file])}" for _ in places]
        columns = {"mdp_id": places // 6, "sequence_number": places % 6, "reward": rng.random(30), "action": actions}
        columns |= {"state_features": pa.array(states, kind), "possible_actions": [[each, "a0"] for each in actions]}
        pq.write_table(pa.table(columns), folder / f"{file:02}.parquet")
    return folder


@pytest.mark.engine
def test_memory_spilling_and_processes_give_one_dataset(tmp_path, parquet_logs, monkeypatch):
    expected = contents(build_on(LocalEngine(1), tmp_path / "plain", parquet_logs, **SPEC))
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 100_000)
    monkeypatch.setattr(blocks, "_LARGE_BLOCK_BYTES", 3000)  # some blocks then hold references, and some do not
    monkeypatch.setattr(exchange, "_MOST_MAPPED_BYTES", 20_000)  # some files are then mapped, and some are read
    spills = []
    monkeypatch.setattr(exchange, "dump", lambda block: spills.append(threading.current_thread()) or blocks.dump(block))

    def build(name, budget, size):
        engine, run = LocalEngine(2), LocalEngine.run
        engine.run = lambda work, progress: run(engine, replace(work, size=size), progress)
        monkeypatch.setattr(local, "MEMORY_BYTES", budget)
        try:
            return contents(build_on(engine, tmp_path / name, parquet_logs, **SPEC)), bool(engine._pool)
        finally:
            engine.close()

    assert build("memory", 1 << 30, 1) == (expected, False) and not spills
    assert build("both", 200_000, 1) == (expected, False) and spills and threading.main_thread() not in spills
    assert build("processes", 200_000, 200_001) == (expected, True)


def test_blocks_that_share_a_buffer_pay_for_it_until_the_last_is_taken(tmp_path):
    whole, other = (pa.table({"x": np.arange(1000) + start}) for start in (0, 5000))
    through = Exchange(tmp_path, Memory(12_000))
    through.send([(0, whole[:500]), (1, whole[500:])])
    assert not list(tmp_path.iterdir())
    assert list(through.receive(0)) == [whole[:500]]
    through.send([(2, other)])
    assert [path.name for path in tmp_path.iterdir()] == ["2"]
    assert list(through.receive(1)) == [whole[500:]]
    through.send([(2, other[:10])])
    assert list(through.receive(2)) == [other[:10], other]
    assert not list(tmp_path.iterdir())


@dataclass(frozen=True)
class Endless(InputSplit):
    fails: bool = False

    def chunks(self, wanted):
        while not self.fails:
            yield Chunk([step("e", 0)], np.ones(1, np.int64), share=0.5)
        raise InputError("no good")


def test_an_error_in_one_thread_stops_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "_BUFFER_BYTES", 1)
    engine, tasks = LocalEngine(2), [Task("steps", [(0, Endless("x", 1, fails))]) for fails in (False, True)]
    engine.run = lambda work, progress: LocalEngine.run(engine, replace(work, tasks=tasks), progress)
    with pytest.raises(InputError, match="no good"):
        build_on(engine, tmp_path, data=pa.Table.from_pylist([step("e", 0)]))
    assert not [each for each in threading.enumerate() if each.name.startswith("rlprep_")]


def test_the_thread_that_gets_ctrl_c_hands_out_no_task():
    """An interrupt while it held a lock of the pool's would hang the build."""
    callers = set()

    class Watched(ThreadPoolExecutor):
        def submit(self, call):
            callers.add(threading.current_thread())
            return super().submit(call)

    with Watched(2) as pool:
        assert sorted(_results(pool, [partial(abs, -each) for each in range(50)])) == list(range(50))
    assert callers and threading.current_thread() not in callers
    with pytest.raises(RuntimeError, match="after shutdown"):
        list(_results(pool, [int]))
