"""init on the logs of a product: bandits, sessions, reward logs, catalogues, slates and ids."""

import contextlib
import shlex

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import rlprep
from rlprep.errors import InputError
from rlprep.jobs.cli import app
from rlprep.pipelines.planning.specs import load_spec, parse_override
from rlprep.pipelines.suggest import suggest_spec
from tests.formats.test_dsjson import decision as vw_decision
from tests.logs import as_lines, refused

START = pd.Timestamp("2026-03-01", tz="UTC")


def decisions(count=600, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"age": rng.integers(18, 70, count), "score_7d": rng.normal(size=count)}
    return pd.DataFrame(columns | {"action": rng.integers(4, size=count), "reward": rng.integers(2, size=count)})


@pytest.fixture
def save(tmp_path):
    def run(frame, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".csv":
            frame.to_csv(path, index=False)
        elif path.suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True, date_format="iso")
        else:
            frame.to_parquet(path)
        return path

    return run


def other_choice(found):
    """The keys that the notice says to set."""
    words = shlex.split(found.notices.partition("run init again with ")[2].partition("\n")[0])
    return dict(map(parse_override, words[1::2]))


@pytest.mark.parametrize("seed", range(4))
def test_a_bandit_log_with_a_column_named_like_a_flag_stays_one(init, save, seed):
    log, rng = decisions(seed=seed), np.random.default_rng(seed + 10)
    log["hour"] = np.arange(len(log)) // 25
    log["age"] = np.repeat(log["age"][:200].to_numpy(), 3) if seed % 2 else log["age"]  # rows sorted by user
    log[["done", "terminal", "timeout", "terminated"][seed]] = rng.random(len(log)) < (0.5 if seed else log["age"] / 99)
    found = init(save(log))
    assert (found.columns["mdp_id"], set(found.lengths)) == (None, {1})


def test_a_flag_on_every_row_leaves_no_doubt(init, save):
    found = init(save(decisions().assign(done=True)))
    assert (found.columns["mdp_id"], found.notices) == (None, "")


def test_a_doubt_is_said_twice_and_both_choices_build(init, save):
    log = decisions().assign(done=np.random.default_rng(1).random(600) < 0.3)
    path = save(log)
    printed = CliRunner().invoke(app, ["init", str(path)])
    assert printed.exit_code == 0
    assert "cannot tell episodes from single decisions" in printed.stderr
    for words in ("cannot tell", "columns.mdp_id: null", "columns.mdp_id: _file", "episodes.cut.flags: true"):
        assert words in " ".join(printed.stdout.replace("#", "").split())
    episodes = init(path, **other_choice(init(path)))
    assert len(episodes.lengths) == log["done"][:-1].sum() + 1

    path = save(log.rename(columns={"age": "obs_0", "score_7d": "obs_1"}))
    assert (found := init(path)).lengths == episodes.lengths
    assert set(init(path, **other_choice(found)).lengths) == {1}


def test_lags_and_counters_are_no_next_states(init, save):
    log = decisions().assign(n=range(600), m=range(1, 601), is_day=np.arange(600) % 2, is_night=1 - np.arange(600) % 2)
    log = log.assign(prev_score=log["score_7d"].shift(), prev_age=log["age"].shift(), peek=log["score_7d"].shift(-1))
    found = init(save(log.drop(columns="peek")))
    assert found.built.features == ["age", "score_7d", "is_day", "is_night", "prev_score", "prev_age"]
    assert found.columns["mdp_id"] is None
    found = init(save(log.drop(columns="prev_score")))
    assert (found.columns["mdp_id"], "peek" in found.built.features) == (None, False)


def visits(pause="20s"):
    """40 users come 3 times, for 5 decisions each."""
    row, rng = np.arange(600), np.random.default_rng(2)
    seconds = np.cumsum(rng.exponential(1, (120, 5)), axis=1).ravel()
    times = START + pd.to_timedelta(row // 5 % 3, "D") + pd.Timedelta(pause) * seconds
    return decisions().assign(user_id=[f"u{each}" for each in row // 15], ts=times.floor("ms")).sort_values("ts")


@pytest.mark.parametrize(("pause", "gap"), [("20s", "30m"), ("15min", "2h")])
def test_bursts_of_a_user_are_sessions(init, save, pause, gap):
    found = init(path := save(visits(pause)))
    assert (found.episodes["cut"], found.lengths) == ({"gap": gap}, [5] * 120)
    assert set(init(path, **other_choice(found)).lengths) == {1}


def test_sessions_are_only_offered_beside_a_propensity(init, save):
    log = visits().assign(propensity=0.25)
    found = init(path := save(log.assign(ts=log["ts"].dt.as_unit("ms").astype(int)), "log.parquet"))
    assert found.columns["mdp_id"] is None
    assert init(path, **other_choice(found)).lengths == [5] * 120


def shop_tables():
    rng, count = np.random.default_rng(3), 600
    views = pd.DataFrame(
        {
            "request_id": [f"r{row:04}" for row in range(count)],
            "ts": START + pd.to_timedelta(np.arange(count), "min"),
            "user_id": rng.integers(50, size=count),
            "device": rng.choice(["phone", "desk"], count),
            "item_id": rng.integers(8, size=count),
            "propensity": 0.125,
        }
    )
    later = views.assign(ts=views["ts"] + pd.Timedelta("30s"))
    clicks = later[["request_id", "ts"]][::4]
    # Two orders of one amount at one time are two orders, and one that was delivered twice is one.
    orders = later[["request_id", "user_id", "ts"]].iloc[[*range(0, count, 20), 0]].assign(amount=2.5)
    orders["order_id"] = [f"o{row}" for row in range(len(orders))]
    prices = [
        {"item_id": item, "updated_at": START + pd.Timedelta(hours=hour), "price": item + hour}
        for item in range(8)
        for hour in (-1, 5)
    ]
    users = pd.DataFrame(
        {"id": range(50), "age": rng.integers(18, 70, 50), "email": [f"{user}@x" for user in range(50)]}
    )
    return {
        "views": views,
        "clicks": clicks,
        "orders": pd.concat([orders, orders[:2]]),
        "items": pd.DataFrame(prices),
        "users": users,
    }


@pytest.mark.parametrize("layout", ["{}.csv", "{}/ds=2026-03-01/part-0.parquet", "ds=2026-03-01/{}.jsonl", "paths"])
def test_a_shop_with_reward_logs_and_catalogues(init, save, tmp_path, layout):
    tables = shop_tables()
    patterns = dict.fromkeys(tables, layout.replace("paths", "{}.csv")) | {"items": "items.csv"}
    paths = [save(table, patterns[name].format(name)) for name, table in tables.items()]
    found = init(*(paths[::-1] if layout == "paths" else [tmp_path]))
    assert sum(found.returns) == 150 + 31 * 2.5
    sections = {section["columns"]["reward"]: section for section in found.spec["rewards"]}
    assert [section["key"] for section in sections.values()] == ["request_id"] * 2
    assert sections["amount"]["columns"]["event_id"] == "order_id"
    assert (found.built.features, found.built.actions) == (["device=desk", "device=phone", "users.age"], ["price"])
    prices = tables["views"]["item_id"] + np.where(np.arange(600) > 300, 5, -1)
    assert found.built["action"] == [[price] for price in prices]


def test_a_key_under_another_name_in_a_given_reward_log(init, save):
    tables = shop_tables()
    clicks = save(tables["clicks"].rename(columns={"request_id": "cause", "ts": "clicked_at"}), "elsewhere.csv")
    found = init(save(tables["views"]), **{"rewards.path": str(clicks), "rewards.window": "1m"})
    assert (found.spec["rewards"]["key"], sum(found.returns)) == ({"request_id": "cause"}, 150)


def test_the_lines_of_one_order_are_not_one_event(init, save, tmp_path):
    tables = shop_tables()
    orders = tables["orders"][:30].assign(order_id=[f"o{row * 3 // 4}" for row in range(30)])
    save(tables["views"], "views.csv"), save(orders, "orders.csv")
    assert sum(init(tmp_path).returns) == 75


def test_an_outcome_for_each_episode(init, save, tmp_path):
    save(decisions().drop(columns="reward").assign(game_id=np.arange(600) // 6, turn=np.arange(600) % 6), "moves.csv")
    save(pd.DataFrame({"game_id": range(100), "outcome": [1, -1] * 50}), "results.csv")
    found = init(tmp_path)
    assert (found.spec["rewards"]["scope"], found.returns) == ("episode", [-1] * 50 + [1] * 50)


def test_parts_of_one_log_stay_together_and_a_stranger_is_named(init, save, tmp_path):
    save(decisions(), "march/log.csv"), save(decisions(seed=1).assign(os=1), "april/log.csv")
    assert init(tmp_path).spec["input"]["path"] == str(tmp_path)
    save(pd.DataFrame({"day": ["mon"], "rain": [0.5]}), "weather.csv")
    found = init(tmp_path)
    assert (len(found.lengths), "weather.csv is not read" in found.notices) == (1200, True)


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.parquet"])
def test_a_slate_with_clicks_by_position(init, save, name):
    rng = np.random.default_rng(4)
    slates = [rng.permutation(12)[:3].tolist() for _ in range(600)]
    clicks = (rng.random((600, 3)) < 0.2).astype(int)
    log = decisions()[["age"]].assign(items=slates, clicks=clicks.tolist(), propensities=[[0.1, 0.2, 0.3]] * 600)
    found = init(save(log, name))
    assert (sorted(found.built["action"]), sum(found.returns)) == (sorted(slates), clicks.sum())
    assert (found.built.features, found.built["slate_probabilities"][0]) == (["age"], pytest.approx([0.1, 0.2, 0.3]))


@pytest.mark.parametrize(
    ("make", "is_slate"),
    [
        (lambda rng: rng.permutation(50)[:4].tolist(), True),
        (lambda rng: [f"sku{each}" for each in rng.permutation(5000)[: rng.integers(2, 9)]], True),
        (lambda rng: rng.normal(size=3).tolist(), False),
        (lambda rng: rng.integers(3, size=3).tolist(), False),
        (lambda rng: [int(rng.integers(5)), int(rng.integers(100, 200))], False),
    ],
)
def test_a_slate_is_told_from_a_vector(init, save, make, is_slate):
    rng = np.random.default_rng(5)
    found = init(save(decisions().assign(action=[make(rng) for _ in range(600)]), "log.jsonl"))
    assert found.spec.get("actions", {}).get("slate", False) == is_slate


def test_lists_of_text_and_ids_with_many_values(init, save):
    rng = np.random.default_rng(6)
    log = decisions().assign(
        tags=[rng.choice(["a", "b", "c"], rng.integers(3), replace=False).tolist() for _ in range(600)],
        user_id=rng.integers(10**6, 10**6 + 400, 600),
        query=[f"q{each}" for each in rng.integers(400, size=600)],
        history=[rng.integers(900, size=rng.integers(6)).tolist() for _ in range(600)],
        trace_id=[f"t{row}" for row in range(600)],
    )
    log["coupon_id"] = [f"c{rng.integers(250)}" if paid else None for paid in log["reward"]]
    found = init(save(log, "log.parquet"))
    assert found.built.features == ["age", "score_7d", "tags=a", "tags=b", "tags=c"]
    assert found.spec["features"]["ids"] == {"user_id": {}, "query": {}, "history": {"length": 5}}
    assert len({row[0] for row in found.built["user_id_ids"]}) == log["user_id"].nunique()


def test_requests_with_nested_slots_are_decisions(init, save):
    log = decisions(200)[["age"]].assign(request_id=[f"r{row}" for row in range(200)])
    log["shown"] = [
        [{"position": at, "item_id": (row + at) % 9, "click": int(row % 7 == at)} for at in range(3)]
        for row in range(200)
    ]
    found = init(save(log, "log.jsonl"))
    assert (found.columns["mdp_id"], found.lengths) == (["request_id", "position"], [1] * 600)


def test_nested_turns_with_one_reward_for_the_whole(init, save):
    turns = [
        [{"mood": at * row % 5, "action": f"say{(row + at) % 3}"} for at in range(row % 4 + 1)] for row in range(60)
    ]
    found = init(save(pd.DataFrame({"id": range(60), "turns": turns, "rating": [1, 4, 5] * 20}), "log.jsonl"))
    assert found.returns == sorted([1, 4, 5] * 20)


def test_given_lookups_and_expressions_are_kept(init, save):
    tables = shop_tables()
    lookup = {"path": str(save(tables["users"], "people.csv")), "key": {"user_id": "id"}}
    given = {"lookups.who": lookup, "input.derive": {"reward": "item_id % 2"}}
    found = init(save(tables["views"]), **given)
    assert ("who.age" in found.built.features, sum(found.returns)) == (True, (tables["views"]["item_id"] % 2).sum())


def test_clicks_and_orders_among_the_views(init, save):
    tables = shop_tables()
    tables["clicks"] = tables["clicks"].assign(item_id=tables["views"]["item_id"])
    events = pd.concat(tables[name].assign(event_type=name[:-1]) for name in ("views", "clicks", "orders"))
    found = init(save(events.sort_values("ts", kind="stable")))
    assert (len(found.returns), sum(found.returns)) == (600, 150 + 31 * 2.5)


def test_the_example_shop(init, shop):
    found = init(shop / "logs")
    orders = pd.concat(map(pd.read_csv, shop.glob("logs/orders/*/*"))).drop_duplicates("order")
    clicks = sum(len(path.read_text().splitlines()) for path in shop.glob("logs/clicks/*/*"))
    assert sum(found.returns) == pytest.approx(clicks + (orders["price"] * orders["quantity"]).sum())
    assert ("catalogue.price" in found.built.features, found.spec["actions"]) == (True, {"slate": True})
    assert "whatever their status (paid, test)" in found.notices


def test_a_reward_that_is_no_plain_number(init, save):
    log = decisions()
    quoted = log.assign(reward=log["reward"].astype(str), obs=[["0.5", "1.5"]] * 600)
    found = init(save(quoted, "quoted.jsonl"))
    assert (sum(found.returns), "obs lists numbers in quotes" in found.notices) == (log["reward"].sum(), True)
    parts = log.assign(reward=[{"speed": 1, "fuel": -2}] * 600)
    assert "reward is no number" in init(save(parts, "parts.jsonl")).notices


def test_dsjson_is_a_bandit_log(write):
    text = suggest_spec([str(write("log.json", as_lines([vw_decision()])))]).text
    assert ("a bandit log in dsjson" in text, "episodes" in text, "gamma" in text) == (True, False, False)


def test_a_summary_of_episodes_is_not_paid_again(init, save, tmp_path):
    steps = decisions().assign(episode_id=np.arange(600) // 6, step=np.arange(600) % 6)
    (
        save(steps, "steps.csv"),
        save(steps.groupby("episode_id")[["reward"]].sum().reset_index().assign(n=6), "summary.csv"),
    )
    found = init(tmp_path)
    assert (sum(found.returns), found.built.features) == (steps["reward"].sum(), ["age", "score_7d"])
    assert "summary.csv is not read" in found.notices


def test_a_flag_within_sessions_does_not_end_them(init, save):
    found = init(path := save(visits().assign(done=np.random.default_rng(7).random(600) < 0.3)))
    assert found.columns["mdp_id"] is None
    assert max(init(path, **other_choice(found)).lengths) == 5


def test_a_feature_named_d_ends_nothing(init, save):
    log = decisions().assign(episode=np.arange(600) // 6, t=np.arange(600) % 6, d=np.arange(600) % 4 == 0)
    found = init(save(log))
    assert (found.lengths, "d" in found.built.features) == ([6] * 100, True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(4))
def test_any_table_gets_a_spec_or_a_clear_error(save, seed):
    rng = np.random.default_rng(seed)
    names = (
        "obs obs_0 next_obs s0 ns0 actions reward done truncated episode step ts user_id env_id request_id type items"
    )
    makers = [
        lambda row: row, lambda row: row // 3, lambda row: row % 3, lambda row: rng.normal(), lambda row: row % 4 == 3,
        lambda row: f"k{row % 5}", lambda row: None, lambda row: 0, lambda row: 1.7e9 + row**3, lambda row: "click",
        lambda row: [row, row + 1][: row % 3], lambda row: {"a": row % 2}, lambda row: [{"action": 1}] * (row % 3),
        lambda row: [[0.5]], lambda row: row if row % 2 else None, lambda row: 1e300 * (row % 3 - 1),
    ]  # fmt: skip
    for number in range(15):
        chosen = ["action"][: rng.integers(4)] + list(rng.choice(names.split(), rng.integers(1, 8), replace=False))
        count, columns = rng.choice([1, 2, 7, 60]), {name: makers[rng.integers(len(makers))] for name in chosen}
        table = pd.DataFrame({name: [make(row) for row in range(count)] for name, make in columns.items()})
        path = save(table, f"{number // 2}/{['views', 'clicks'][number % 2]}.{rng.choice(['csv', 'jsonl'])}")
        with contextlib.suppress(InputError):
            assert "input" in yaml.safe_load(suggest_spec([str(path.parent)]).text)


def test_a_build_with_no_spec_names_the_keys_that_cut_a_log(save, tmp_path):
    log = decisions().assign(done=np.arange(600) % 10 == 9, state_features=1)
    spec = {"input": {"path": save(log)}, "output": {"path": tmp_path / "out"}, "checks": {"enabled": False}}
    with refused("rlprep init") as error:
        rlprep.build(spec)
    keys = yaml.safe_load("{" + str(error.value).partition("in order, set ")[2].partition("\n")[0].rstrip(".") + "}")
    assert rlprep.build(load_spec(spec, keys.items())).ledger["published"] == 600
    assert sum(batch.terminated.sum() for batch in rlprep.load(tmp_path / "out").batches(600)) == 60
