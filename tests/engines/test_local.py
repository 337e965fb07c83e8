import os
import time

from rlprep.pipelines.engines.local import LocalEngine

kept = []


def keep_memory():
    if not kept:
        kept.append(b"x" * 350_000_000)
        time.sleep(1.1)  # loky looks at a worker's memory once a second
    time.sleep(0.05)
    return os.getpid()


def test_a_worker_that_has_grown_is_neither_restarted_nor_warned_of(recwarn):
    engine = LocalEngine(2)
    engine.expect(0)
    try:
        list(engine._results([lambda: time.sleep(0.3)] * 4))  # loky takes the size after a first task as normal
        workers = set(engine._results([keep_memory] * 6))
    finally:
        engine.close()
    assert len(workers) <= 2
    assert not [each for each in recwarn if "memory" in str(each.message)]
