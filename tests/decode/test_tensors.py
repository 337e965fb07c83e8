"""Columns of Arrow's own tensor type."""

from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.decode.tensors import shaped
from tests.support import build, step

IMAGES = np.random.default_rng(0).integers(256, size=(40, 5, 6, 3), dtype=np.uint8)
QUICK = {"checks": {"enabled": False}}


def log_of(images, **more):
    rows = [step(at // 4, at % 4, place=at, timestamp="2026-03-01T12:00:00Z") | more for at in range(len(images))]
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(images)
    return pa.Table.from_pylist(rows).append_column("image", tensors)


@pytest.mark.parametrize("images", [IMAGES, IMAGES.transpose(0, 3, 2, 1)], ids=["plain", "swapped"])
@pytest.mark.parametrize("saved", [False, True])
def test_a_tensor_keeps_its_shape_also_within_a_struct(tmp_path, images, saved):
    table = log_of(images)
    table = table.append_column("boxed", pa.StructArray.from_arrays([table["image"].chunk(0)], ["pixels"])).slice(4)
    pq.write_table(table, tmp_path / "log.parquet", row_group_size=7)
    spec = {
        "input": {"path": tmp_path / "log.parquet"} if saved else {},
        "columns": {"observations": ["image"], "keep": ["place", "boxed", "boxed.pixels"]},
        "expect": {"image": {"shape": images.shape[1:]}},
    }
    (batch,) = rlprep.load(build(tmp_path / "out", None if saved else table, **spec, **QUICK).path).batches(99)
    for stored in (batch.image, batch.boxed["pixels"], batch["boxed.pixels"]):
        np.testing.assert_array_equal(stored, images[batch.place])


def test_axes_whose_order_is_in_doubt_stay_as_they_are_stored(tmp_path):
    built = build(tmp_path, log_of(IMAGES.transpose(0, 3, 1, 2)), columns={"keep": ["image", "place"]}, **QUICK)
    (batch,) = rlprep.load(built.path).batches(99)
    np.testing.assert_array_equal(batch.image, IMAGES[batch.place])


def test_as_state_features_it_is_one_vector(tmp_path):
    built = build(tmp_path, log_of(IMAGES), columns={"state_features": "image", "keep": ["place"]}, **QUICK)
    (batch,) = rlprep.load(built.path).batches(99)
    np.testing.assert_array_equal(batch.state_features, IMAGES.reshape(40, -1)[batch.place])


def test_days_that_began_flat_stay_flat(tmp_path):
    spec = {"columns": {"mdp_id": None, "sequence_number": None, "keep": ["image", "place"]}} | QUICK
    build(tmp_path, log_of(IMAGES.reshape(40, -1)), date="2026-03-01", **spec)
    build(tmp_path, log_of(IMAGES, timestamp="2026-03-02T12:00:00Z"), date="2026-03-02", **spec)
    (batch,) = rlprep.load(tmp_path).batches(99)
    np.testing.assert_array_equal(batch.image, IMAGES.reshape(40, -1)[batch.place])
    assert len(batch.place) == 80


@pytest.mark.parametrize("share", [0.001, 0.5])
def test_a_filter_leaves_tensors_and_maps_with_their_rows(share):
    random = np.random.default_rng(1)
    images, kept = random.integers(256, size=(5000, 2, 3)), random.random(4990) > share
    maps = pa.array([[(at, 0.5)] * (at % 2) for at in range(5000)], pa.map_(pa.int64(), pa.float64()))
    table = pa.table({"image": shaped(pa.FixedShapeTensorArray.from_numpy_ndarray(images)), "map": maps}).slice(10)
    assert Columns(table).where(kept).rows.to_pylist() == list(compress(table.to_pylist(), kept))
    assert not kept.all()
