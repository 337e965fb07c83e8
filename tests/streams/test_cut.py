import json
import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.errors import InputError
from rlprep.pipelines.planning import plan, sizing
from rlprep.pipelines.sources import lines, parquet
from rlprep.pipelines.stages.assemble.streams import windows
from rlprep.pipelines.stages.read.spreading import NumberedStreams, Spreading
from tests import support
from tests.streams.logs import START, by_day, rewards_for, scatter, streams, with_ids, without_ids
from tests.support import step, write_lines

WAYS = [
    {"flags": True},
    {"flags": True, "autoreset": True},
    {"flags": False, "gap": True},
    {"flags": True, "gap": True},
    {"flags": True, "gap": True, "autoreset": True},
]
BY_ROW = {"mdp_id": "_file", "sequence_number": "_row", "state_features": ["x"], "terminated": "done"}
FLAGS = {"cut": {"flags": True}}


def build(path, data=None, **spec):
    return support.build(path, data, **spec | {"checks": {"enabled": False, "allow_empty": True}})


def cutting(way):
    cut = {"flags": way["flags"], "gap": "2h" if way.get("gap") else None}
    return {"cut": cut, "autoreset": way.get("autoreset", False)}


@pytest.fixture
def tiny_tasks(monkeypatch):
    def shrink(seed):
        if seed % 3 == 1:
            monkeypatch.setattr(sizing, "_BUCKET_BYTES", 3000)
        if seed % 3 == 2:
            monkeypatch.setattr(windows, "WINDOW_BYTES", random.Random(seed).choice([300, 1500]))
            monkeypatch.setattr(windows, "_PAGES", 4)

    return shrink


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 8, 11, 13, 14])  # each way, and the hardest in both kinds of tiny task
def test_a_log_that_is_cut_equals_the_log_with_ids(tmp_path, seed, tiny_tasks):
    way = WAYS[seed % 5]
    rows = streams(seed, **way)
    rewards, rows = rewards_for(rows, seed), rows + random.Random(seed).choices(rows, k=3)
    built = []
    for name, form, episodes in (("ids", with_ids, {}), ("cut", without_ids, cutting(way))):
        spec = {
            "input": {"path": scatter(tmp_path / name / "steps", map(form, rows), seed + len(built))},
            "rewards": {"path": scatter(tmp_path / name / "rewards", map(form, rewards), seed)},
            "output": {"tables": ["transitions", "episodes"]},
        }
        built.append(build(tmp_path / name / "out", episodes=episodes, **spec))
        tiny_tasks(seed)
    expected, found = built
    assert (found.result.ledger, found.result.reward_ledger) == (expected.result.ledger, expected.result.reward_ledger)
    assert found.result.ledger["quarantined"] == 0
    assert (found.table(), found.table("episodes")) == (expected.table(), expected.table("episodes"))


@pytest.mark.parametrize("seed", range(20, 25))
def test_the_days_together_equal_one_full_build(tmp_path, seed, tiny_tasks):
    way, rng = WAYS[seed % 5], random.Random(seed)
    rows = streams(seed, **way)
    rewards = list(map(without_ids, rewards_for(rows, seed)))
    rows = [without_ids(row) | {"bot": bool(row["action"]) and rng.random() < 0.15} for row in rows]
    last = max(row["timestamp"] for row in rows)[:10]
    days = [str(START.date() + timedelta(days=n)) for n in range(int(last[-2:]) + 1)]
    spec = {
        "input": {"path": by_day(tmp_path / "steps", rows, days), "where": {"bot": [False]}},
        "rewards": {"path": by_day(tmp_path / "rewards", rewards, days), "window": "1m"},
        "episodes": cutting(way) | {"idle_timeout": "12h", "grace": "3h"},
        "features": {"names": ["x"]},
        "actions": {"names": ["l", "r"]},
    }
    spec["checks"] = {"enabled": False, "allow_empty": True, "max_unmatched": 1}
    full = support.build(tmp_path / "full", **spec)
    tiny_tasks(seed)
    dated = support.build(tmp_path / "dated", date=f"{days[0]}..{days[-1]}", **spec)
    assert dated.rows == full.rows
    totals = sum((Counter(run.ledger) for run in dated.manifest.runs), Counter())
    assert totals - Counter(carried_in=10**6, carried_out=10**6) == +Counter(full.result.ledger)


def at(hours):
    return (START + timedelta(hours=hours)).isoformat()


def nights(tmp_path, logs, **episodes):
    for day, rows in enumerate(logs, 1):
        write_lines(tmp_path / "logs" / f"ds=2026-03-0{day}" / "log.jsonl", rows)
    spec = {"input": {"path": tmp_path / "logs"}, "episodes": {"idle_timeout": "6h", **episodes}}
    return build(tmp_path / "out", date=f"2026-03-01..2026-03-0{len(logs)}", **spec)


def test_a_later_day_knows_where_a_stream_was_cut(tmp_path):
    def row(number, hours):
        return step("u", number, timestamp=at(hours))

    first = [row(10, 1), row(12, 1.2), row(14, 1.4), row(30, 9), row(31, 9.1)]
    again, inside, after, between, new = row(12, 1.2), row(13, 1.3), row(15, 1.8), row(20, 5), row(40, 26)
    built = nights(tmp_path, [first, [again, inside, after, between, new]], cut={"gap": "30m"})
    assert sorted(built.rows) == ["u#10/10", "u#10/12", "u#10/14", "u#20/20", "u#30/30", "u#30/31", "u#40/40"]
    assert (built.result.ledger["duplicate"], built.result.quarantine) == (1, {"late": 2})


def test_rows_that_go_on_an_episode_which_timed_out_are_late_until_its_flag(tmp_path):
    rows = [step("u", n, timestamp=at(hours), terminated=n in (3, 5)) for n, hours in enumerate([1, 2, 25, 49, 50, 51])]
    built = nights(tmp_path, [rows[:2], rows[2:3], rows[3:]], **FLAGS)
    assert sorted(built.rows) == ["u#0/0", "u#4/4", "u#4/5"]
    assert [run.quarantine for run in built.manifest.runs] == [{}, {"late": 1}, {"late": 1}]


def test_a_reset_row_that_is_sent_again_is_a_duplicate(tmp_path):
    rows = [step("u", n, timestamp=at(n), terminated=n == 1) for n in range(3)]
    built = nights(tmp_path, [rows, rows[2:]], autoreset=True, **FLAGS)
    assert (built.result.ledger["duplicate"], built.result.quarantine) == (1, {})


def test_a_flag_on_a_filtered_row_cuts(tmp_path):
    rows = [step("s", n, terminated=n in (1, 3), kind="junk" if n == 1 else "ok") for n in range(4)]
    built = build(tmp_path, rows, input={"where": {"kind": ["ok"]}}, episodes=FLAGS)
    assert sorted(built.rows) == ["s#2/2", "s#2/3"]
    assert (built.result.ledger["no_next_state"], built.result.ledger["filtered"]) == (1, 1)


def test_one_step_episodes_in_a_row_with_autoreset(tmp_path):
    rows = [step("s", n, terminated=True) for n in range(6)]
    built = build(tmp_path, rows, episodes=FLAGS | {"autoreset": True})
    assert sorted(built.rows) == ["s#0/0", "s#2/2", "s#4/4"]
    assert built.column("next_state_features") == [[1], [3], [5]]


def test_autoreset_in_a_log_with_ids(tmp_path):
    rows = [step("A", 0), step("A", 1, truncated=True), step("A", 2, "junk", 50)]
    built = build(tmp_path, rows, episodes={"autoreset": True}, returns={"gamma": 1})
    assert (built.column("episode_value"), built.column("next_state_features")) == ([2, 1], [[1], [2]])
    assert built.manifest.actions == ["a"]


def csv_of(path, cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("x,action,reward,done\n" + "".join(f"{line}\n" for line in cells))
    return path


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_rows_are_numbered_through_a_file_that_tasks_share(tmp_path, monkeypatch, kind):
    rows = [{"x": n, "action": "a", "reward": 1, "done": n % 7 == 6} for n in range(350)]
    for name in ("one", "sub/two"):
        path = tmp_path / "logs" / f"{name}.{kind}"
        if kind == "csv":
            csv_of(path, [f"{row['x']},a,1,{row['done']}" + "\n" * (row["x"] % 50 == 0) for row in rows])
        else:
            write_lines(path, rows)
        if kind == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=90)
    for module in (lines, parquet):
        monkeypatch.setattr(module, "SPLIT_BYTES", 1500)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 30_000)
    monkeypatch.setattr(windows, "_PAGES", 4)
    built = build(tmp_path / "out", input={"path": tmp_path / "logs"}, columns=BY_ROW, episodes=FLAGS)
    found = {(row["mdp_id"], row["sequence_number"], row["state_features"][0]) for row in built.table()}
    assert found == {(f"{name}.{kind}#{n - n % 7}", n, n) for name in ("one", "sub/two") for n in range(350)}


@pytest.mark.parametrize("seed", range(4))
def test_tasks_that_cut_their_own_rows_agree_with_one_that_sees_the_stream(tmp_path, monkeypatch, seed):
    rng, episodes = random.Random(seed), FLAGS | {"autoreset": seed % 2 == 1}
    rows = [
        {"env": rng.randint(0, seed % 3), "x": n, "reward": 1, "done": rng.random() < 0.3}
        | {"action": "a" if rng.random() < 0.9 else None}
        for n in range(600)
    ]
    lines_of_log = [json.dumps(row) if rng.random() < 0.98 else "broken" for row in rows]
    (tmp_path / "log.jsonl").write_text("\n".join(lines_of_log))
    spec = {"input": {"path": tmp_path / "log.jsonl"}, "columns": BY_ROW | {"mdp_id": "env"}, "episodes": episodes}
    with monkeypatch.context() as patch:
        patch.setattr(plan, "with_router", lambda log, *_: replace(log, router=NumberedStreams()))
        whole = build(tmp_path / "whole", **spec)
    monkeypatch.setattr(lines, "SPLIT_BYTES", 5000)
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 20_000)
    sent, routes = [], Spreading.routes
    monkeypatch.setattr(Spreading, "routes", lambda *given: sent.append(routes(*given)) or sent[-1])
    shared = build(tmp_path / "shared", **spec)
    assert len({route for own, _ in sent for route in own}) > 20
    assert (shared.table(), shared.result.quarantine) == (whole.table(), whole.result.quarantine)
    assert len(whole.table()) > 100


@pytest.mark.parametrize("window", [600, 10**6])
@pytest.mark.parametrize(
    ("broken", "autoreset", "left"),
    [(0, False, [3, 6]), (2, False, [6]), (3, False, [0, 6]), (8, False, [0, 3]), (3, True, [7]), (4, True, [0, 7])],
)
def test_an_unreadable_row_takes_its_episode(tmp_path, monkeypatch, broken, autoreset, left, window):
    monkeypatch.setattr(windows, "WINDOW_BYTES", window)
    cells = [f"{n},a,1,{n % 3 == 2}" if n != broken else "1,2" for n in range(9)]
    csv_of(tmp_path / "logs" / "whole.csv", ["0,a,1,True"])
    log = csv_of(tmp_path / "logs" / "log.csv", cells).parent
    built = build(tmp_path / "out", input={"path": log}, columns=BY_ROW, episodes=FLAGS | {"autoreset": autoreset})
    assert sorted({row["mdp_id"] for row in built.table()}) == [*(f"log.csv#{n}" for n in left), "whole.csv#0"]
    assert list(built.result.quarantine) == ["unreadable"]
    (file,) = built.manifest.shards_of("quarantine")
    at_fault = [row["position"] for row in pq.read_table(built.path / file.path).to_pylist() if row["at_fault"]]
    assert at_fault == [broken + 2]


def test_an_unreadable_row_among_interleaved_streams_takes_each_episode_that_it_may_be_of(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 500)
    rows = [
        {"env": n % 2 if n != 5 else None, "x": n, "action": "a", "reward": 1, "done": n % 4 > 1} for n in range(12)
    ]
    built = build(tmp_path, rows, columns=BY_ROW | {"mdp_id": "env"}, episodes=FLAGS)
    assert sorted({row["mdp_id"] for row in built.table()}) == ["0#0", "0#8", "1#1", "1#9"]


@pytest.mark.parametrize("spelled", ["{}", "{},comma"])
def test_a_sequence_number_with_fractions_is_seconds(tmp_path, spelled):
    times = ["0", "0.02", "0.04", "1"]
    times = [each.replace(".", ",") for each in times] if "comma" in spelled else times
    log = tmp_path / "log.csv"
    log.write_text("mdp_id;t;x;action;reward\n" + "".join(f"A;{each};1;a;1\n" for each in times))
    returns = {"gamma": 0.5, "clock": "sequence_number", "tick": "20ms"}
    columns = {"sequence_number": "t", "state_features": ["x"]}
    built = build(tmp_path / "out", input={"path": log}, columns=columns, returns=returns)
    assert built.column("sequence_number") == [0, 20_000, 40_000, 1_000_000]
    assert built.column("discount")[:2] == [0.5, 0.5]


def test_a_fraction_that_the_sample_missed_names_the_key(tmp_path):
    for day, number in ((1, 1.0), (2, 2.5)):
        write_lines(tmp_path / f"ds=2026-03-0{day}" / "log.jsonl", [step(day, number, timestamp=at(0))])
    spec = {"input": {"path": tmp_path}, "episodes": {"idle_timeout": "1h"}, "date": "2026-03-01..2026-03-02"}
    with pytest.raises(InputError, match=r"line 1.*2\.5.*\n.*sequence_number: float64"):
        build(tmp_path / "out", **spec)
    built = build(tmp_path / "again", columns={"types": {"sequence_number": "float64"}}, **spec)
    assert built.column("sequence_number") == [1_000_000, 2_500_000]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"episodes": FLAGS}, "columns.terminated"),
        ({"episodes": {"cut": {"gap": "1h"}}}, "columns.timestamp"),
        ({"episodes": FLAGS, "columns": {"mdp_id": None}}, "columns.mdp_id: _file"),
    ],
)
def test_a_cut_that_has_nothing_to_go_by_is_refused(tmp_path, spec, words):
    with pytest.raises(InputError, match=words):
        rlprep.build({"output": {"path": tmp_path}, **spec}, [step("A", 0)])


@pytest.mark.parametrize(
    ("rewards", "keys", "is_noticed"),
    [
        ((0, 1, 1), {}, True),
        ((0, 1, 1), {"autoreset": False}, False),
        ((0, 1, 1), {"autoreset": True}, False),
        ((1, 1, 1), {}, False),
        ((0, 0, 1), {}, False),
    ],
)
def test_a_notice_when_reset_rows_seem_to_be_read_as_steps(tmp_path, rewards, keys, is_noticed):
    rows = [{"x": n, "action": "a", "reward": rewards[n % 3], "done": n % 3 == 2} for n in range(1, 60)]
    log = write_lines(tmp_path / "log.jsonl", rows)
    built = build(tmp_path / "out", input={"path": log}, columns=BY_ROW, episodes=FLAGS | keys)
    assert any("19 of 20 episodes begin with a reward of 0" in each for each in built.result.notices) == is_noticed
    assert any("autoreset" in each for each in built.result.notices) == is_noticed
