"""Datasets that earlier releases wrote must open, and take their next day."""

import shutil
from pathlib import Path

import pytest

import rlprep
from rlprep.schemas.manifest import FORMAT_VERSION
from tests.incremental.project import Project, counts, ds
from tests.released.make import KINDS

HERE = Path(__file__).parent


@pytest.fixture(params=[f"format-{version + 1}/{kind}" for version in range(FORMAT_VERSION) for kind in KINDS])
def released(request, tmp_path):
    return Project(shutil.copytree(HERE / request.param, tmp_path / "released"))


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
