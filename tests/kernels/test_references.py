import numpy as np
import pyarrow as pa
import pytest

from rlprep.pipelines.kernels import references
from rlprep.pipelines.kernels.references import gathered, referenced
from rlprep.pipelines.kernels.segments import pick
from rlprep.pipelines.stages.assemble.bucket import _by_id_and_number


@pytest.mark.parametrize("reach", [2**31 - 1, 300])
@pytest.mark.parametrize("seed", range(10))
def test_rows_that_move_by_reference_keep_their_bytes(monkeypatch, seed, reach):
    monkeypatch.setattr(references, "_REACH", reach)
    rng = np.random.default_rng(seed)
    rows = [None if rng.random() < 0.2 else rng.bytes(8 * rng.integers(5)) for _ in range(60)]
    column = pa.array(rows, pa.large_binary())
    views = referenced(pa.chunked_array([column[3:20], column[20:]])).combine_chunks()[2:]
    index = rng.integers(-1, len(views), 100)
    found = gathered(pa.concat_arrays([pick(views, index[:50]), pick(views, index[50:])]))
    found.validate(full=True)
    assert found.to_pylist() == [None if at < 0 else rows[5 + at] for at in index]


def test_a_reference_copies_nothing():
    column = pa.array([b"x" * 800] * 3, pa.large_binary())
    assert pick(referenced(column), np.array([2, 0])).buffers()[2].address == column.buffers()[2].address


@pytest.mark.parametrize("low, high", [(0, 9), (-50, 50), (-(2**40), 2**40), (2**62, 2**62 + 9), (-(2**63), 2**63 - 1)])
def test_rows_are_sorted_by_id_and_number_at_any_range(low, high):
    rng = np.random.default_rng(0)
    ids, numbers = rng.integers(500, size=500), rng.integers(low, high, 500)
    assert (_by_id_and_number(ids, numbers) == np.lexsort((numbers, ids))).all()
