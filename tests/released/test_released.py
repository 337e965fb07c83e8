"""Datasets that earlier releases wrote must open, and take their next day."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rlprep
from rlprep.schemas.manifest import FORMAT_VERSION
from tests.incremental.project import Project, counts, ds
from tests.released.make import KINDS
from tests.released.make_images import FOLDER, SHAPES, shade

HERE = Path(__file__).parent


@pytest.fixture(params=[f"format-{version}/{kind}" for version in (1, 2) for kind in KINDS])
def released(request, tmp_path):
    return Project(shutil.copytree(HERE / request.param, tmp_path / "released"))


def test_every_format_has_a_dataset():
    assert {path.name for path in HERE.glob("format-*")} == {f"format-{at + 1}" for at in range(FORMAT_VERSION)}


def test_encoded_images_decode():
    batch = next(rlprep.load(FOLDER).batches(5))
    for name, shape in SHAPES.items():
        for images, number in ((batch.observation, batch.step_index), (batch.next_observation, batch.step_index + 1)):
            assert images[name].shape == (5, *shape)
            assert np.abs(images[name].reshape(5, -1) - shade(np.minimum(number, 4))[:, None]).max() <= 3


def test_it_opens(released):
    rewards = {}
    for split in ("train", "valid"):
        data = rlprep.load(released.dataset, split)
        for batch in data.batches(4):
            assert batch.state_features.shape[1] == data.transform([{"x": 1}]).shape[1] == 3
            rewards |= dict(zip(batch["note"], batch["reward"], strict=True))
    assert rewards.items() >= {"done00": 1, "done10": 0, "done20": 0, "done30": 0}.items()


def test_its_next_day_finds_the_carried_rows_the_carried_rewards_and_the_memory(released):
    result = rlprep.build(released.home / "spec.json", date=ds(2))
    assert (result.ledger["duplicate"], result.ledger["quarantined"], result.ledger["carried_out"]) == (4, 2, 0)
    assert counts(result.reward_ledger) == {"read": 3, "carried_in": 2, "joined": 3, "duplicate": 1, "late": 1}
    assert result.ledger["filtered"] == (released.manifest.format_version > 1)  # the row of an id that was forgotten
    values = released.column("episode_value")
    assert ([values["open", number] for number in range(4)], values["delayed", 0]) == ([0, 2, 8, 8], 16)
    assert released.column("step_index")["open", 3] == 3


def test_its_own_day_runs_again_with_the_same_splits_order_and_carried_rows(released):
    before = released.table("transitions", 1)
    for day in (2, 1):
        rlprep.build(released.home / "spec.json", date=ds(day))
    assert (released.table("transitions", 1), released.stale) == (before, [])
