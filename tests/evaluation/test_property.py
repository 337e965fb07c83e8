"""Seeded random logs of every shape must give the reference's estimates, which it takes from the raw rows."""

import numpy as np
import pytest

import rlprep
from rlprep.evaluation import episodes as layout
from rlprep.evaluation import resampling
from rlprep.loader import table
from tests.evaluation.logs import BOTH, built, values
from tests.evaluation.reference import reference

NAMES = ["a", "b", "c"]
KINDS = {"discrete": {"names": NAMES}, "open": {"open": True}, "features": {}}


def preferences(state, action):
    """The policy's unnormalized probability, which is sometimes 0, and q."""
    return (state * 7 + action * 3) % 11 * 1.0 + 1e-3 * (state > 0), np.sin(state + 2.0 * action)


def scores(batch):
    if "possible_actions_mask" in batch and "possible_actions" not in batch:
        actions = np.arange(3)
    elif batch.possible_actions.dtype == object:
        actions = (batch.possible_actions == "b") + 2 * (batch.possible_actions == "c")
    else:
        actions = batch.possible_actions[:, :, 1].astype(int)
    return preferences(batch.state_features[:, :1].astype(int), actions)


def policy(batch):
    liked = scores(batch)[0] * batch.possible_actions_mask
    return liked / liked.sum(axis=1, keepdims=True)


def q(batch):
    return np.where(batch.possible_actions_mask, scores(batch)[1], -np.inf)


def random_log(rng, kind, returns, logs_discount, may_lose_steps):
    rows, episodes, ratios = [], [], []
    spelled = (lambda action: [1.0, float(action)]) if kind == "features" else NAMES.__getitem__
    for name in range(rng.integers(5, 40)):
        steps, number, discount = [], int(rng.integers(5)), 1.0
        ending = rng.choice(["terminated", "closed", "lost"][: 2 + may_lose_steps])
        start, length = number, rng.geometric(0.25)
        for t in range(length):
            state, possible = int(rng.integers(5)), rng.permutation(3)[: rng.integers(2, 4)]
            logged, place = rng.dirichlet(np.full(len(possible), 9)), rng.integers(len(possible))
            liked, worth = preferences(state, possible)
            row = {"mdp_id": f"e{name}", "sequence_number": number, "state_features": [float(state)]}
            row |= {"action": spelled(possible[place]), "possible_actions": list(map(spelled, possible))}
            row |= {"action_probability": logged[place], "reward": rng.normal()}
            row |= {"terminated": bool(ending == "terminated" and t == length - 1)}
            row |= {"discount": rng.choice([1, 0.5, 0], p=[0.6, 0.35, 0.05])} if logs_discount else {}
            rows.append(row)
            chances, gap = liked / liked.sum(), int(rng.integers(1, 4))
            ratios.append(chances[place] / logged[place])
            ticks, gone = (gap / 2, (number - start) / 2) if "tick" in returns else (1, t)
            if gone < returns.get("horizon", np.inf):
                step = {"ratio": ratios[-1], "reward": row["reward"], "discount": discount}
                steps.append(step | {"q": worth[place], "v": chances @ worth})
            number, discount = number + gap, discount * returns["gamma"] ** ticks * row.get("discount", 1)
        if ending == "closed":
            rows.append({"mdp_id": f"e{name}", "sequence_number": number, "state_features": [0.0]})
        episodes.append(steps)
    return rows, episodes, ratios


@pytest.mark.parametrize("seed", range(36))
def test_the_estimates_are_the_references(tmp_path, monkeypatch, seed):
    rng, kind = np.random.default_rng(seed), list(KINDS)[seed % 3]
    tables = [["transitions"], ["episodes"], BOTH][seed // 3 % 3]
    returns = {"gamma": float(rng.choice([0, 0.5, 0.9, 1], p=[0.1, 0.3, 0.3, 0.3]))}
    returns |= {"clock": "sequence_number", "tick": 2} if rng.random() < 0.5 else {}
    returns |= {"horizon": int(rng.integers(1, 6))} if rng.random() < 0.5 else {}
    returns |= {"n_step": 3} if "episodes" in tables and rng.random() < 0.5 else {}
    rows, episodes, ratios = random_log(rng, kind, returns, rng.random() < 0.5, "episodes" in tables)
    data = built(tmp_path, rows, tables, returns=returns, actions=KINDS[kind])
    if seed % 2:  # cross the borders that only large datasets have
        monkeypatch.setattr(layout, "_MOST_TIMES", 2)
        monkeypatch.setattr(resampling, "MOST_GROUPS", 4)
        monkeypatch.setattr(table, "SMALL_BYTES", 0)

    found = rlprep.evaluate(data, policy, q, batch_size=int(rng.integers(1, 50)))

    expected, ess = reference(episodes)
    assert values(found) == pytest.approx(expected, rel=1e-5, abs=1e-5)
    assert (found.ess, found.mean_ratio) == pytest.approx((ess, np.mean(ratios)), rel=1e-5)
    assert (found.episodes, found.steps, found.unsupported) == (len(episodes), len(ratios), pytest.approx(0, abs=1e-12))
    returned = np.mean([sum(step["discount"] * step["reward"] for step in steps) for steps in episodes])
    assert values(rlprep.evaluate(data, "logged")) == pytest.approx({"ips": returned, "snips": returned}, abs=1e-6)


def test_each_resample_gets_the_estimates_of_the_episodes_that_it_drew(tmp_path):
    rows, episodes, _ = random_log(np.random.default_rng(3), "discrete", {"gamma": 0.9}, False, False)
    by_length = {len(steps): f"e{name}" for name, steps in enumerate(episodes)}  # so their order is known
    rows = [row for row in rows if row["mdp_id"] in by_length.values()]
    episodes = [episodes[int(by_length[length][1:])] for length in sorted(by_length, reverse=True)]
    found = rlprep.evaluate(built(tmp_path, rows, returns={"gamma": 0.9}, actions=KINDS["discrete"]), policy, q, seed=5)

    (times,) = resampling.Resamples(len(episodes), 5).sums(np.eye(len(episodes)))
    drawn = [np.repeat(np.arange(len(episodes)), each) for each in times.T[1:].astype(int)]
    estimates = [reference([episodes[each] for each in chosen])[0] for chosen in drawn]
    assert len(episodes) > 5
    for name, own in found.estimates.items():
        expected = np.quantile([each[name] for each in estimates], [0.025, 0.975])
        assert [own.low, own.high] == pytest.approx(expected, rel=1e-5, abs=1e-5)
