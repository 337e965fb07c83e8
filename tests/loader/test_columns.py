"""Pass-through columns, which may have any type."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import rlprep
from rlprep import Batch
from rlprep.loader import columns, compressed
from rlprep.loader.columns import compress, concatenate, finish, from_arrow, take
from tests.loader import logs
from tests.loader.logs import plain

SAMPLES = {
    "count": (pa.int64(), [2**62 + 1, None, -3]),
    "small": (pa.uint8(), [255, 0, 7]),
    "flag": (pa.bool_(), [True, None, False]),
    "share": (pa.float32(), [0.5, None, -2.0]),
    "text": (pa.string(), ["007", None, "é\0"]),
    "blob": (pa.binary(), [b"\0a\0", b"", None]),
    "when": (pa.timestamp("us"), [datetime(2026, 3, 1, 1, 2, 3, 4), None, datetime(1960, 1, 1)]),
    "price": (pa.decimal128(9, 2), [Decimal("0.10"), None, Decimal("-7.25")]),
    "tags": (pa.list_(pa.string()), [["a", None], [], None]),
    "seen": (pa.large_list(pa.int32()), [[1, 2], None, []]),
    "rows": (pa.list_(pa.list_(pa.float64())), [[[1.0], [2.0, 3.0]], [[4.0]], [[]]]),
    "words": (pa.list_(pa.string(), 2), [["a", "b"], ["c", "d"], ["", "e"]]),
    "bits": (pa.list_(pa.list_(pa.bool_(), 3), 1), [[[True, False, True]], [[False] * 3], [[True] * 3]]),
    "kind": (pa.dictionary(pa.int32(), pa.string()), ["b", None, "a"]),
    "nothing": (pa.null(), [None] * 3),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_values_survive_any_cut_compression_join_and_pick(name, monkeypatch):
    monkeypatch.setattr(compressed, "_BLOCK_BYTES", 20)
    monkeypatch.setattr(columns, "_LONG_RUN", 1)
    rng, (kind, samples) = np.random.default_rng(0), SAMPLES[name]
    for _ in range(30):
        values = [samples[choice] for choice in rng.integers(3, size=20)]
        array, cut, rows = pa.array(values, kind), rng.integers(21), rng.integers(20, size=rng.integers(1, 6))
        parts = [compress({name: from_arrow(part)}, rng.choice([0, 1e9]), 0) for part in (array[:cut], array[cut:])]
        column = concatenate(parts)[name]
        assert repr(plain(finish(take(column, rows)))) == repr([values[row] for row in rows])


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_a_tensor_column_keeps_its_shape(axes):
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4).transpose(axes)
    assert np.array_equal(from_arrow(pa.FixedShapeTensorArray.from_numpy_ndarray(images)), images)


def test_pass_through_columns_through_a_build(tmp_path, streamed):
    log = pa.Table.from_pylist(logs.steps(12))
    number = np.arange(len(log))
    images = (number[:, None, None] + np.arange(6).reshape(2, 3)).astype(np.uint8)
    passed = {name: pa.array(samples, kind).take(number % 3) for name, (kind, samples) in SAMPLES.items()}
    passed = {name: passed[name] for name in ("count", "flag", "text", "when", "tags")} | {
        "number": pa.array(number),
        "user": pa.array([{"age": int(n), "home": {"city": f"c{n}"}} for n in number]),
        "scores": pa.array([[("k", float(n))] * (n % 3) for n in number], pa.map_(pa.string(), pa.float64())),
    }
    for name, column in {**passed, "image": pa.array(images.tolist(), pa.list_(pa.list_(pa.uint8())))}.items():
        log = log.append_column(name, column)
    logs.build(tmp_path, log, 20, columns={"keep": list(passed), "observations": ["image"]})
    data = rlprep.load(tmp_path)

    batch = Batch.cat(data.batches(8))
    for rows in [batch, *(episode.columns for episode in data.episodes())]:
        for name in ("count", "flag", "text", "when", "tags"):
            assert plain(rows[name]) == plain(passed[name].take(rows.number))
        assert plain(rows.user) == {"age": plain(rows.number), "home": {"city": [f"c{n}" for n in rows.number]}}
        assert plain(rows.scores.value) == [[n] * (n % 3) for n in rows.number]
        assert rows.image.dtype == np.uint8
        assert np.array_equal(rows.image[: len(rows.number)], images[rows.number])
    assert list(data.episodes()[0].obs) == list(batch.to_tianshou().obs_next) == ["state_features", "image"]
    assert np.array_equal(batch.to_tianshou().obs_next.image, batch.next_image)
