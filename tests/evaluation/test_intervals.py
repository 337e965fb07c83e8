"""A small MDP, whose values dynamic programming gives exactly."""

import numpy as np
import pyarrow as pa
import pytest

import rlprep
from rlprep.evaluation import resampling
from rlprep.loader.dataset import Dataset, stored_of
from tests.evaluation.logs import built, coin_flips

STATES, ACTIONS, GAMMA, LOGS, EPISODES = 4, 3, 0.9, 200, 300
_rng = np.random.default_rng(0)
MOVES = _rng.dirichlet(np.ones(STATES), (STATES, ACTIONS))
ENDS = _rng.uniform(0.3, 0.5, (STATES, ACTIONS))
REWARDS = _rng.uniform(0, 2, (STATES, ACTIONS))
LOGGING = _rng.dirichlet(np.full(ACTIONS, 20), STATES)
TARGET = 0.7 * LOGGING + 0.3 * np.eye(ACTIONS)[REWARDS.argmax(axis=1)]
_onward = GAMMA * (1 - ENDS)[:, :, None] * MOVES
V = np.linalg.solve(np.eye(STATES) - np.einsum("sa,san->sn", TARGET, _onward), (TARGET * REWARDS).sum(axis=1))
Q = REWARDS + _onward @ V


def play(count, rng):
    def draw(chances):
        return (rng.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)

    episode, state, steps = np.arange(count), rng.integers(STATES, size=count), []
    while len(episode):
        action = draw(LOGGING[state])
        step = {"mdp_id": episode, "sequence_number": np.full(len(episode), len(steps)), "state": state}
        step |= {"action": action, "action_probability": LOGGING[state, action]}
        steps.append(pa.table(step | {"reward": REWARDS[state, action] + rng.normal(0, 0.3, len(episode))}))
        goes_on = rng.random(len(episode)) > ENDS[state, action]
        episode, state = episode[goes_on], draw(MOVES[state, action])[goes_on]
    return pa.concat_tables(steps)


def by_state(table):
    return lambda batch: table[batch.state_features[:, 0].astype(int)]


def test_the_intervals_cover_the_true_value_and_the_true_q_narrows_them(tmp_path):
    # Each split is a log of its own, which saves 199 builds.
    splits = {"fractions": dict.fromkeys(["train", *(f"log{number}" for number in range(1, LOGS))], 1 / LOGS)}
    log = play(LOGS * EPISODES, np.random.default_rng(1))
    data = built(tmp_path, log, splits=splits, returns={"gamma": GAMMA}, columns={"state_features": ["state"]})
    stored = stored_of(data)
    logs = (Dataset(stored.folder, stored.manifest, split, [None]) for split in splits["fractions"])  # one manifest
    found = [rlprep.evaluate(own, by_state(TARGET), by_state(Q), seed=seed).estimates for seed, own in enumerate(logs)]
    covered = {name: np.mean([each[name].low <= V.mean() <= each[name].high for each in found]) for name in found[0]}
    assert list(covered) == ["ips", "snips", "dm", "dr", "wdr"]
    assert all(0.9 <= share <= 0.99 for share in covered.values()), covered
    for each in found:
        assert max(each[name].high - each[name].low for name in ("dr", "wdr")) < each["ips"].high - each["ips"].low


@pytest.mark.parametrize("episodes", [resampling.MOST_GROUPS, resampling.MOST_GROUPS + 1, 20_000])
def test_grouped_episodes_vary_as_single_ones_do(tmp_path, episodes):
    lengths = np.random.default_rng(2).geometric(0.3, episodes)  # most of the variance lies in the lengths
    data = built(tmp_path, coin_flips(lengths, reward=1.0), returns={"gamma": 1})
    found = rlprep.evaluate(data, "logged").estimates
    for each in found.values():
        assert each.value == pytest.approx(lengths.mean())
        assert each.high - each.low == pytest.approx(2 * 1.96 * lengths.std() / np.sqrt(episodes), rel=0.1)
    assert rlprep.evaluate(data, "logged", batch_size=999).estimates == found
    other = rlprep.evaluate(data, "logged", seed=1).estimates["ips"]
    assert (other.value, other.low == found["ips"].low) == (pytest.approx(found["ips"].value), False)
