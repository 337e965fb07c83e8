"""Text and lists that repeat themselves are far larger decoded than in Parquet, and must not be held that way."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import rlprep
from rlprep.loader import table
from tests.loader import logs

STEPS = 400
TEXTS = [f"prompt {number} " * 5_000 for number in range(3)]


def tokens_of(step):
    return np.append(step, np.zeros(5_000 + step % 2, np.int64))


@pytest.fixture(scope="module")
def repetitive(tmp_path_factory):
    steps = np.arange(STEPS)
    log = {"mdp_id": steps // 5, "sequence_number": steps, "action": steps % 2, "reward": steps}
    log |= {"text": [TEXTS[step % 3] for step in steps], "tokens": list(map(tokens_of, steps))}
    spec = {"columns": {"state_features": None, "keep": ["text", "tokens"]}, "checks": {"enabled": False}}
    return logs.build(tmp_path_factory.mktemp("repetitive"), pa.table(log), 100, **spec)


def test_a_table_that_decodes_to_36_mb_is_held_in_2(repetitive, monkeypatch):
    monkeypatch.setattr(table, "ROOM_BYTES", 1 << 20)
    data, before = rlprep.load(repetitive), pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        data.sample(1)
        held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - before
    finally:
        tracemalloc.stop()
    assert held < 2e6


def test_compressed_rows_come_back_whole_and_in_the_same_order(repetitive, either_way, monkeypatch):
    order = logs.keys(*rlprep.load(repetitive).batches(64, columns=logs.KEY))
    monkeypatch.setattr(table, "ROOM_BYTES", 0)
    data = rlprep.load(repetitive)
    batches = list(data.batches(64))
    assert logs.keys(*batches) == order
    windows = next(data.episodes().windows(16, length=2))
    for rows in [*batches, *(windows[place] for place in range(16))]:
        for step, text, tokens in zip(rows.sequence_number, rows.text, rows.tokens, strict=True):
            assert text == TEXTS[step % 3]
            assert np.array_equal(tokens, tokens_of(step))
