"""Each kind of dataset gives the right answer, or is refused by name."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import rlprep
from rlprep import InputError
from rlprep.pipelines.actions import ACTION_SPACES
from tests.evaluation.logs import BOTH, always, built, coin_flips, values
from tests.support import step, write_lines

HALVED = {"gamma": 0.5}


def flip(name, number, action="a", reward=1.0, **more):
    return step(name, number, action, reward, **{"action_probability": 0.5} | more)


def at(day, hour=0):
    return (datetime(2026, 3, day, tzinfo=UTC) + timedelta(hours=hour)).isoformat()


def ips(data, policy="logged", **options):
    return rlprep.evaluate(data, policy, **options).estimates["ips"].value


def test_two_episodes_by_hand(tmp_path):
    rows = [flip("A", 0, "a", 1), flip("A", 1, "b", 4), flip("B", 0, "b", 2)]
    found = rlprep.evaluate(built(tmp_path, rows, returns=HALVED), always(0.75, 0.25), always(1, 3))
    # The weights are A: 1.5, 0.75 and B: 0.5, so their means are 1 and 0.625. Each state is worth 1.5.
    dr = 1.5 + (1.5 * (1 - 1 + 0.5 * 1.5) + 0.75 * 0.5 * (4 - 3) + 0.5 * (2 - 3)) / 2
    wdr = 1.5 + (1.5 * 0.75 + 0.75 / 0.625 * 0.5 - 0.5) / 2
    assert values(found) == pytest.approx({"ips": 2, "snips": 2.45, "dm": 1.5, "dr": dr, "wdr": wdr})
    assert (found.ess, found.mean_ratio) == pytest.approx((1.25**2 / (0.75**2 + 0.5**2), 2.5 / 3))


@pytest.mark.parametrize(
    ("more", "returns", "name"), [({}, {"n_step": 2}, "returns.n_step"), ({"truncated": True}, {}, "no_next_state")]
)
def test_what_transitions_lack_comes_from_the_episodes_table(tmp_path, more, returns, name):
    rows = [flip("A", 0, "a", 1), flip("A", 1, "b", 4, **more), flip("B", 0, "b", 2, **more)]
    with pytest.raises(InputError, match=f"(?s){name}.*output.tables"):
        ips(built(tmp_path / "one", rows, returns=HALVED | returns))
    found = rlprep.evaluate(built(tmp_path / "both", rows, BOTH, returns=HALVED | returns), always(0.75, 0.25))
    assert values(found) == pytest.approx({"ips": 2, "snips": 2.45})
    assert any("truncation cut 2 episodes short" in each for each in found.notices) == bool(more)


def test_n_step_does_not_matter_in_a_bandit_log(tmp_path):
    rows = [{"action": "ab"[each % 2], "reward": each, "action_probability": 0.5} for each in range(4)]
    data = built(tmp_path, rows, columns={"mdp_id": None, "state_features": None}, returns={"n_step": 3})
    assert ips(data, always(0, 1)) == 2


def test_a_policy_sees_the_same_steps_in_either_table(tmp_path):
    rows = [flip(name, 3 * t, page=f"{name}{t}", shop={"id": t}, item=f"i{t}") for name in "AB" for t in range(3)]
    rows.append(flip("A", 20, None, page="end"))
    spec = {
        "columns": {"observations": ["page"], "keep": ["shop"]},
        "features": {"normalize": True, "ids": {"item": {}}},
    }
    names = ["mdp_id", "sequence_number", "step_index", "state_features", "item_ids", "page", "action"]
    seen = []

    def policy(batch):
        batch = batch[np.lexsort((batch.step_index, batch.mdp_id))]
        seen.append([*(batch[name].tolist() for name in names), batch.shop.id.tolist()])
        return np.ones((len(batch), 1))

    for table in BOTH:
        rlprep.evaluate(built(tmp_path / table, rows, [table], **spec), policy)
    assert seen[0] == seen[1]


def test_a_clock_of_times(tmp_path):
    rows = [flip("A", 0) | {"sequence_number": at(1, hour)} for hour in (0, 2, 3, 4)]
    returns = HALVED | {"clock": "sequence_number", "tick": "1h", "horizon": 4}
    assert [ips(built(tmp_path / table, rows, [table], returns=returns)) for table in BOTH] == [1.375, 1.375]


def test_a_filtered_middle_is_refused_unless_it_held_no_step(tmp_path):
    rows = [flip("A", 0, kind="step"), flip("A", 1, kind="ping"), flip("A", 2, kind="step")]
    data = built(tmp_path, rows, input={"where": {"kind": ["step"]}}, returns=HALVED)
    with pytest.raises(InputError, match=r"missing steps: input\.where took rows from the middle of 1 episode"):
        ips(data)
    assert ips(data, ignore_gaps=True) == 1.5


def test_notices_name_the_rows_that_the_build_left_out(tmp_path):
    rows = [flip("A", 0), flip("B", 0), flip("B", 1), flip("C", 0, reward=None)]
    data = built(tmp_path, rows, episodes={"max_steps": 1}, checks={"enabled": False, "max_quarantined": 1})
    filtered, quarantined = rlprep.evaluate(data, "logged").notices
    assert "filtered 2 rows" in filtered and "episodes.max_steps" in filtered
    assert "quarantined 1 row" in quarantined


@pytest.mark.parametrize("table", BOTH)
def test_a_joined_log_must_chain(tmp_path, table):
    def joined(name, numbers, **spec):
        more = {"next_state_features": {"x": 1.0}, "time_diff": 1}
        rows = [flip("A", number, terminated=number == 2, **more) for number in numbers]
        return built(tmp_path / name, rows, [table], episodes={"joined": True}, returns=HALVED, **spec)

    assert ips(joined("whole", [0, 1, 2])) == 1.75
    assert "truncation cut 1 episode short" in rlprep.evaluate(joined("unended", [0, 1]), "logged").notices[0]
    with pytest.raises(InputError, match="missing steps: the rows of the episode 'A'"):
        ips(joined("holed", [0, 2]))
    with pytest.raises(InputError, match="do not chain into episodes"):
        ips(joined("nameless", [0, 1, 2], columns={"mdp_id": None}))
    assert ips(joined("decisions", [2], columns={"mdp_id": None})) == 1


def nightly(tmp_path, rows, tables, last, **spec):
    for day in range(1, last + 1):
        own = [row for row in rows if row["timestamp"].startswith(at(day)[:10])]
        write_lines(tmp_path / "logs" / f"ds={at(day)[:10]}" / "part.jsonl", own)
    spec |= {"input": {"path": tmp_path / "logs"}, "output": {"path": tmp_path / "days", "tables": tables}}
    rlprep.build(spec | {"checks": {"enabled": False}}, date=f"2026-03-01..2026-03-0{last}", workers=1)
    return tmp_path / "days"


@pytest.mark.parametrize("table", BOTH)
def test_an_id_that_returns_on_a_later_day_is_another_episode(tmp_path, table):
    rows = [flip("A", t, reward=day, timestamp=at(day, t)) for day in (1, 4) for t in (0, 1)]
    rows += [flip("night", t, reward=8, timestamp=at(2, 23 + t)) for t in (0, 1)]
    rows.append(flip("open", 0, timestamp=at(4, 23)))
    days = nightly(tmp_path, rows, [table], 4, episodes={"idle_timeout": "2h", "memory": "1d"}, returns=HALVED)
    found = rlprep.evaluate(days, "logged")
    assert (found.episodes, values(found)["ips"]) == (3, pytest.approx(1.5 * (1 + 4 + 8) / 3))
    assert ["still open" in each for each in found.notices] == [True]
    assert ips(rlprep.load(days, days="2026-03-02..")) == pytest.approx(1.5 * (4 + 8) / 2)


@pytest.mark.parametrize("table", BOTH)
def test_an_action_that_came_later_was_not_possible_before(tmp_path, table):
    rows = [flip(f"1{action}", 0, action, timestamp=at(1)) for action in "ab"]
    rows += [flip(f"2{action}", 0, action, 6, action_probability=1 / 3, timestamp=at(2)) for action in "abc"]
    days = nightly(tmp_path, rows, [table], 2, episodes={"idle_timeout": "2h"}, actions={"on_new": "extend"})
    assert ips(days, "uniform") == pytest.approx(4)
    assert rlprep.evaluate(days, always(0, 0, 1)).unsupported == pytest.approx(0.4)


def test_continuing_episodes_are_evaluated_from_their_start_and_refused_in_pieces(tmp_path):
    rows = [flip("user", t, reward=t + 1, timestamp=at(1, 8 * t)) for t in range(6)]
    spec = {"episodes": {"continuing": True, "idle_timeout": "3d"}, "returns": HALVED | {"horizon": 2}}
    found = rlprep.evaluate(built(tmp_path / "whole", rows, BOTH, **spec), "logged")
    assert (values(found)["ips"], found.notices) == (2, [])
    with pytest.raises(InputError, match=r"episodes\.continuing, and splits\.time"):
        ips(built(tmp_path / "cut", rows, BOTH, splits={"time": {"test": at(2)}}, **spec))
    with pytest.raises(InputError, match=r"episodes\.continuing, and --date"):
        ips(nightly(tmp_path, rows, BOTH, 2, **spec))


@pytest.mark.parametrize("table", BOTH)
def test_what_has_no_reward_no_propensity_or_no_step_is_refused(tmp_path, table):
    rows = [flip("A", 0), flip("B", 0, action_probability=None)]
    with pytest.raises(InputError, match="demonstrations"):
        ips(built(tmp_path / "shown", rows, [table], columns={"reward": None}))
    with pytest.raises(InputError, match="null action_probability in the episode 'B'"):
        ips(built(tmp_path / "null", rows, [table]))
    with pytest.raises(InputError, match=r"the split 'test' of .* has no steps"):
        ips(built(tmp_path / "empty", rows, [table], "test", splits={"fractions": {"train": 1 - 1e-9, "test": 1e-9}}))


@pytest.mark.parametrize("table", BOTH)
@pytest.mark.parametrize("is_open", [False, True])
def test_a_slate_needs_its_own_propensity_and_probability(tmp_path, table, is_open):
    rows = [flip("A", 0, ["x", "y"], [1, 2], possible_actions=["x", "y"]), flip("B", 0, ["y"], [5])]
    actions = {"slate": True, "open": is_open}
    data = built(tmp_path / "whole", rows, [table], actions=actions)
    assert ips(data, lambda batch: np.where(batch.slate_mask.sum(axis=1) == 2, 0.75, 0.25)) == (1.5 * 3 + 0.5 * 5) / 2
    with pytest.raises(InputError, match="which slates were possible"):
        ips(data, "uniform")
    with pytest.raises(InputError, match=r"wrong shape, \[2, 2\].\nFor this batch, return \[2\]"):
        ips(data, always(0.5, 0.5))
    rows = [row | {"action_probability": [0.5] * len(row["action"])} for row in rows]
    with pytest.raises(InputError, match="logged by position"):
        ips(built(tmp_path / "positions", rows, [table], actions=actions))


def test_only_continuous_actions_have_a_density(tmp_path):
    data = built(tmp_path / "dials", [flip("A", 0, 0.3, 2, action_probability=4), flip("B", 0, 0.6, 1)])
    assert ips(data, lambda batch: np.where(batch.action[:, 0] < 0.5, 6, 0.5)) == (1.5 * 2 + 1) / 2
    with pytest.raises(InputError, match="no possible_actions"):
        ips(data, "uniform")
    others = {
        "ids": ("a", {}, {}),
        "texts": ("a", {}, {"open": True}),
        "items": ([1.0], {"possible_actions": [[1.0]]}, {}),
    }
    for name, (action, more, actions) in others.items():
        with pytest.raises(InputError, match="above 1"):
            ips(built(tmp_path / name, [flip("A", 0, action, **more)], actions=actions), lambda batch: [6])


@pytest.mark.parametrize(
    ("x", "y", "actions"), [("x", "y", {"open": True}), (5, 7, {"open": True}), ([0.0], [1.0], {})]
)
def test_candidates_that_repeat_or_lack_the_action(tmp_path, x, y, actions):
    # A uniform logger takes each of the three places once. The policy takes the first, which pays 6.
    rows = [flip(f"E{at}", 0, each, 6 * (each == x), action_probability=1 / 3) for at, each in enumerate([x, x, y])]
    rows = [row | {"possible_actions": [x, x, y]} for row in rows]
    found = rlprep.evaluate(built(tmp_path / "twice", rows, actions=actions), always(1, 0, 0), always(2, 9, 4))
    assert values(found) == pytest.approx({"ips": 6, "snips": 6, "dm": 2, "dr": 6, "wdr": 6})

    rows = [flip("A", 0, x, possible_actions=[x, y]), flip("B", 0, x, possible_actions=[y])]
    found = rlprep.evaluate(built(tmp_path / "absent", rows, actions=actions), "uniform")
    assert (values(found)["ips"], found.notices[0][:32]) == (0.5, "in 1 step the logged action is n")
    data = built(tmp_path / "unlisted", [*rows, flip("C", 0, x)], actions=actions)
    for policy in ("uniform", always(1, 0)):
        with pytest.raises(InputError, match="steps with no possible_actions"):
            ips(data, policy)


@pytest.mark.parametrize("table", BOTH)
def test_the_weights_of_long_episodes_neither_overflow_nor_vanish(tmp_path, table):
    data = built(tmp_path, coin_flips([3000, 2500], reward=1.0), [table], returns={"gamma": 1})
    for chance, ratio in ((1, 2), (0.001, 0.002)):
        found = rlprep.evaluate(data, lambda batch, chance=chance: np.full(len(batch), chance))
        # After step 2500 the short episode keeps its weight, and the long one's moves away from it.
        shares = 1 / (1 + float(ratio) ** -np.arange(1.0, 101))
        assert values(found)["snips"] == pytest.approx(2500 + shares.sum() + 400 * (ratio > 1))
        assert values(found)["ips"] == (np.inf if ratio > 1 else pytest.approx(ratio / (1 - ratio)))
        assert found.ess == 1


def test_a_weight_that_overflows_meets_a_discount_that_vanishes(tmp_path):
    data = built(tmp_path, coin_flips([3000], reward=1.0), returns=HALVED)
    assert values(rlprep.evaluate(data, lambda batch: np.ones(len(batch)))) == pytest.approx({"ips": 6000, "snips": 2})


def test_evaluation_needs_only_numpy_and_pyarrow(tmp_path):
    built(tmp_path, coin_flips([2, 3]))
    code = "import sys, rlprep; [rlprep.evaluate(sys.argv[1], p) for p in ('uniform', 'logged')]; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split())
    assert modules & {"rlprep.evaluation", "rlprep.pipelines", "scipy", "pandas", "pydantic"} == {"rlprep.evaluation"}


@pytest.mark.parametrize("lost", [{"notices": []}, {"gapped_episodes": None}])
def test_gaps_are_known_from_the_count_or_from_an_older_manifests_notice(tmp_path, lost):
    built(tmp_path, [flip("A", t, kind=t % 2) for t in range(3)], input={"where": {"kind": [0]}})
    stored = json.loads((path := tmp_path / "_versions/00000001.json").read_text())
    path.write_text(json.dumps(stored | {"runs": [stored["runs"][0] | lost]}))
    with pytest.raises(InputError, match=r"input\.where took rows from the middle of 1 episode"):
        ips(tmp_path)


def test_a_filter_that_only_an_earlier_day_had_is_named(tmp_path):
    rows = [flip(f"{day}{kind}", 0, kind=kind, timestamp=at(day)) for day in (1, 2) for kind in "xy"]
    spec = {"episodes": {"idle_timeout": "2h"}, "checks": {"enabled": False}, "output": {"path": tmp_path / "days"}}
    for day, where in ((1, {"kind": ["x"]}), (2, {})):
        write_lines(tmp_path / f"logs/ds=2026-03-0{day}/part.jsonl", rows[2 * day - 2 : 2 * day])
        rlprep.build(spec | {"input": {"path": tmp_path / "logs", "where": where}}, date=f"2026-03-0{day}", workers=1)
    assert ["input.where" in each for each in rlprep.evaluate(tmp_path / "days", "logged").notices] == [True]


def test_a_dataset_that_has_read_no_row_yet_is_refused(tmp_path):
    write_lines(tmp_path / "logs/ds=2026-03-01/part.jsonl", [])
    spec = {"input": {"path": tmp_path / "logs"}, "output": {"path": tmp_path / "days"}}
    spec |= {"episodes": {"idle_timeout": "2h"}, "checks": {"enabled": False, "allow_empty": True}}
    rlprep.build(spec, date="2026-03-01", workers=1)
    with pytest.raises(InputError, match="has no steps"):
        ips(tmp_path / "days")


def test_an_action_space_from_a_plug_in_is_judged_by_the_columns_that_it_stores(tmp_path, monkeypatch):
    monkeypatch.setitem(ACTION_SPACES, "tools", ACTION_SPACES["open"])
    built(tmp_path, [flip("A", 0, possible_actions=["a", "b", "c", "d"])], actions={"kind": "tools"})
    assert ips(tmp_path, "uniform") == pytest.approx(0.25 / 0.5)
