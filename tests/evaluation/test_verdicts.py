"""The verdict, the checks of a policy, and the command."""

import json

import numpy as np
import pytest

import rlprep
from rlprep import InputError
from rlprep.evaluation import choices
from tests.evaluation.logs import always, built, coin_flips, values
from tests.support import cli, step


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`a` and `b` are logged equally often. `c` is possible and never taken, and `d` is never possible."""
    more = {"action_probability": 0.5, "possible_actions": ["a", "b", "c"]}
    rows = [step(f"E{each}", 0, "ab"[each % 2], each % 2, **more) for each in range(60)]
    built(path := tmp_path_factory.mktemp("verdicts") / "dataset", rows, actions={"names": list("abcd")})
    return path


def test_thirty_effective_episodes_are_enough(folder, tmp_path):
    found = rlprep.evaluate(folder, always(0, 1, 0, 0))
    assert (found.reliable, found.causes, found.ess, found.unsupported, found.mean_ratio) == (True, [], 30, 0, 1)
    found = rlprep.evaluate(built(tmp_path, coin_flips([2] * 29)), "uniform")
    assert (found.reliable, len(found.causes)) == (False, 1)
    assert str(found).startswith("The logs cannot judge this policy.\n  There are too few effective episodes: 29.0")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ((0.48, 0.48, 0.02, 0.02), None),
        ((0.45, 0.45, 0.1, 0), "10.0% on actions that were never tried (c)."),
        (
            (0.47, 0.47, 0.02, 0.04),
            "2.0% on actions that were never tried (c) and 4.0% on actions that were not possible",
        ),
    ],
)
def test_mass_on_actions_that_the_logs_lack(folder, row, cause):
    found = rlprep.evaluate(folder, always(*row))
    assert (found.unsupported, found.reliable) == (pytest.approx(sum(row[2:])), not cause)
    assert [cause in each for each in found.causes] == [True] * bool(cause)


def test_a_policy_that_the_logs_never_follow(folder):
    found = rlprep.evaluate(folder, always(0, 0, 1, 0), always(1, 2, 3, 4))
    assert values(found) == {"ips": 0, "snips": 0, "dm": 3, "dr": 3, "wdr": 3}
    assert (found.ess, found.unsupported, found.mean_ratio, len(found.causes)) == (0, 1, 0, 3)


@pytest.mark.parametrize(("propensity", "reliable"), [(0.39, False), (0.41, True), (0.62, True), (0.63, False)])
def test_wrong_propensities(tmp_path, propensity, reliable):
    found = rlprep.evaluate(built(tmp_path, coin_flips([1] * 40, action_probability=propensity)), "uniform")
    assert (found.mean_ratio, found.reliable) == (pytest.approx(0.5 / propensity), reliable)
    assert ["propensities are wrong" in each for each in found.causes] == [True] * (not reliable)


def test_a_notice_when_each_step_is_covered_and_whole_episodes_are_not(tmp_path):
    data = built(tmp_path, coin_flips([20] * 100))
    found = rlprep.evaluate(data, always(0, 1))
    assert found.mean_ratio == pytest.approx(1, abs=0.1)
    assert ["weights average 0, not 1" in each for each in found.notices] == [True]
    assert rlprep.evaluate(data, "uniform").notices == []


@pytest.mark.parametrize("sampled", [10**6, 300])
@pytest.mark.parametrize("is_open", [True, False])
def test_a_candidate_that_is_often_offered_and_never_tried(tmp_path, monkeypatch, is_open, sampled):
    monkeypatch.setattr(choices, "_SAMPLED_CANDIDATES", sampled)
    item = str if is_open else lambda number: [1.0, float(number)]
    offers = [[item(-1), item(2 * each), item(2 * each + 1)] for each in range(200)]  # two are offered only once
    rows = [step(at, 0, own[1 + at % 2], action_probability=0.5, possible_actions=own) for at, own in enumerate(offers)]
    data = built(tmp_path, rows, actions={"open": is_open})
    assert rlprep.evaluate(data, always(0.1, 0.45, 0.45), batch_size=7).unsupported == pytest.approx(0.1)
    assert rlprep.evaluate(data, always(0, 0.5, 0.5)).reliable


@pytest.mark.parametrize(
    ("policy", "q", "message"),
    [
        (always(0.5, 0.5), None, r"wrong shape, \[60, 2\].\nFor this batch, return \[60, 4\].* or \[60\]"),
        (lambda batch: 0.5, None, r"wrong shape, \[\]"),
        (always(1.5, -0.5, 0, 0), None, r"negative \(-0.5\) at step 0 of the episode 'E"),
        (lambda batch: np.full(60, -1), None, "negative"),
        (always(0.5, 0.4, 0, 0), None, r"do not sum to 1 \(0.9\)"),
        (always(0.5, 0.5, np.nan, 0), None, "NaN or infinite"),
        (lambda batch: batch.mdp_id, None, "not an array of numbers"),
        (lambda batch: None, None, "returned None"),
        (lambda batch: batch.age, None, r"failed at .*test_verdicts.py, line \d+: AttributeError"),
        ("greedy", None, "Give uniform, logged or MODULE:FUNCTION"),
        ("no_such_module:act", None, "cannot be loaded"),
        ("uniform", "uniform", "q is 'uniform'"),
        ("uniform", lambda batch: np.zeros(60), r"q returned the wrong shape, \[60\]"),
        ("uniform", always(0, 0, np.inf, 0), "q is NaN or infinite"),
        ("logged", always(0, 0, 0, 0), "q needs the policy's probability of every action"),
    ],
)
def test_a_bad_function_is_refused_with_its_fault(folder, policy, q, message):
    with pytest.raises(InputError, match=message):
        rlprep.evaluate(folder, policy, q)


def test_a_policy_may_change_its_batch(folder):
    def careless(batch):
        batch.reward[:], batch.action[:], batch.possible_actions_mask[:], batch.action_probability[:] = 9, 0, False, 1
        return always(0, 1, 0, 0)(batch)

    data = rlprep.load(folder)
    assert rlprep.evaluate(data, careless) == rlprep.evaluate(data, always(0, 1, 0, 0))


@pytest.mark.engine
def test_a_policy_may_return_a_tensor_with_a_gradient(folder):
    import torch

    logits = torch.tensor([0, 0, -99.0, -99], requires_grad=True)
    found = rlprep.evaluate(folder, lambda batch: (0 * batch.to_torch().state_features + logits).softmax(dim=1))
    assert values(found) == pytest.approx({"ips": 0.5, "snips": 0.5})


def test_the_command(folder, tmp_path):
    (tmp_path / "model.py").write_text(
        "print('loading')\n"
        "def act(batch): return [[0, 1, 0, 0]] * len(batch)\n"
        "def q(batch): return [[0, 1, 0, 0]] * len(batch)\n"
        "def logits(batch): return [[3, 1, 0, 0]] * len(batch)\n"
    )
    run = cli("evaluate", folder, "--policy", "model:act", "--q", "model:q", "--json", cwd=tmp_path)
    found = json.loads(run.stdout)
    assert (run.returncode, found["reliable"], found["ess"], found["unsupported"], found["mean_ratio"]) == (
        0,
        True,
        30,
        0,
        1,
    )
    assert found["estimates"]["dr"] == {"value": 1, "low": 1, "high": 1}

    run = cli("evaluate", folder, "--policy", "uniform")
    assert (run.returncode, run.stdout.splitlines()[0]) == (1, "The logs cannot judge this policy.")
    run = cli("evaluate", folder, "--policy", "model:logits", cwd=tmp_path)
    assert (run.returncode, run.stdout, "do not sum to 1" in run.stderr, "Traceback" in run.stderr) == (
        2,
        "",
        True,
        False,
    )


def test_q_sees_the_steps_that_the_policy_changed_as_they_were_logged(tmp_path):
    def centring(batch):
        batch.state_features[:] -= 1
        return always(0.5, 0.5)(batch)

    found = rlprep.evaluate(built(tmp_path, coin_flips([1] * 9)), centring, lambda b: np.tile(b.state_features, 2))
    assert values(found)["dm"] == 0


def test_rounding_does_not_decide_a_verdict_at_its_limit(tmp_path):
    log = coin_flips([1] * 4000, action=np.arange(4000) % 19, action_probability=0.05)
    found = rlprep.evaluate(built(tmp_path / "a", log, actions={"names": list(map(str, range(20)))}), "uniform")
    assert (found.unsupported, found.reliable) == (0.05, True)
    found = rlprep.evaluate(built(tmp_path / "b", coin_flips([1] * 777, action_probability=0.625)), "uniform")
    assert (found.mean_ratio, found.reliable) == (0.8, True)


def test_a_little_mass_on_a_candidate_that_a_short_log_always_offers(tmp_path):
    rows = [step(at, 0, "xy"[at % 2], action_probability=0.5, possible_actions=list("xyz")) for at in range(40)]
    found = rlprep.evaluate(built(tmp_path, rows, actions={"open": True}), always(0.45, 0.45, 0.1))
    assert (found.unsupported, found.reliable) == (0.1, False)
