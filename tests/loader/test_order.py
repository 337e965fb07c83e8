"""Users save positions, so the order must stay that of release 0.1.0, which gave the values expected here."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import rlprep
from rlprep.loader.dataset import stored_of
from rlprep.loader.order import Order

RELEASED = Path(__file__).parents[1] / "released/format-1/episodes/dataset"


def test_a_position_that_the_release_saved_resumes():
    position = {"batches": 1, "version": 1, "data": "0108ef76ba3a2db4", "batch_size": 1, "shuffle": True, "seed": 5}
    position |= {"epoch": 0, "rank": 0, "world_size": 1, "drop_last": False, "even": False, "worker": 0, "workers": 1}
    batches = rlprep.load(RELEASED).batches(1, seed=5)
    batches.load_state_dict(position)
    assert [batch.note[0] for batch in batches] == ["done20"]


def test_pools_and_their_shuffles_are_the_releases():
    table = stored_of(rlprep.load(RELEASED)).table("transitions")
    (group,) = table.groups
    assert group.bytes == 998

    def pools(scale):
        groups = [replace(group, bytes=group.bytes * scale * size) for size in range(1, 7)]
        stretch = Order(4, seed=5).stretch(replace(table, groups=groups), np.full(6, 2), 1, 0, 12)
        return [(numbers, rows.tolist()) for numbers, rows in stretch]

    assert pools(1) == [([0, 1, 2, 3, 4, 5], [4, 9, 3, 5, 10, 6, 8, 7, 1, 0, 2, 11])]
    assert pools(20_000) == [([0], [0, 1]), ([5], [0, 1]), ([3], [1, 0]), ([4], [1, 0]), ([1], [1, 0]), ([2], [0, 1])]
