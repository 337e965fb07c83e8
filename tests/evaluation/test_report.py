"""The build's report gives the effective sample size that `evaluate` finds for a uniform policy."""

import numpy as np
import pytest

import rlprep
from rlprep.pipelines.kernels.segments import Segments
from rlprep.pipelines.quality.measuring.episode_weights import EpisodeWeights
from tests.evaluation.logs import coin_flips
from tests.quality.logs import changed, checked, healthy, measures_of, page_of, without
from tests.quality.test_report import text_of

LOG = healthy(60)
MIXED = changed(LOG, possible_actions=lambda row: [row["action"]] if row["reward"] > 0.5 else None)


@pytest.mark.parametrize(
    ("rows", "returns"),
    [(LOG, {}), (without(LOG, "possible_actions"), {}), (MIXED, {"horizon": 3})],
    ids=["listed", "unlisted", "mixed"],
)
def test_the_report_agrees_with_evaluate(tmp_path, rows, returns):
    built, ess = checked(tmp_path, rows, returns=returns), rlprep.evaluate(tmp_path, "uniform").ess
    assert measures_of(built).effective_episodes == (pytest.approx(ess, rel=1e-5), 60)
    assert f"whole episodes, for a uniform policy {ess:.4g} of 60" in text_of(page_of(built), "propensities")


def test_long_episodes_and_those_with_no_weight(tmp_path):
    assert measures_of(checked(tmp_path / "long", coin_flips([3000, 3000, 5]))).effective_episodes == (3, 3)
    rows = changed(LOG, action_probability=lambda row: None if row is LOG[0] else 1 / 3)
    assert measures_of(checked(tmp_path / "null", rows)).effective_episodes == (59, 59)
    rows = changed(without(LOG, "possible_actions"), action=0.5)
    assert measures_of(checked(tmp_path / "dials", rows)).effective_episodes is None


def test_tasks_do_not_change_it():

    rng = np.random.default_rng(0)
    episode, chances, options = np.arange(6000) // 6, rng.uniform(0.2, 0.6, 6000), rng.integers(4, size=6000)
    found = set()
    for tasks in (1, 7, 50):
        merged = EpisodeWeights()
        for own in (episode % tasks == task for task in rng.permutation(tasks)):
            episodes = Segments(episode[own])
            merged.add(EpisodeWeights.of(chances[own], options[own], episodes, episodes.lengths))
        found.add(merged.effective(3))
    weights = (1 / (chances * np.where(options, options, 3))).reshape(-1, 6).prod(axis=1)
    assert list(found) == [(pytest.approx(weights.sum() ** 2 / (weights**2).sum(), rel=1e-5), 1000)]
