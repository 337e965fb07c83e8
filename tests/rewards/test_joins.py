"""Reward logs against the same joins in plain SQL."""

import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

from rlprep.errors import GateError, InputError
from rlprep.pipelines.planning import sizing
from tests import support
from tests.support import step, write_lines

START = datetime(2026, 3, 1, tzinfo=UTC)
DAYS = [f"2026-03-0{day}" for day in range(1, 6)]
COMBINED = {
    "sum": "sum(reward)", "max": "max(reward)", "min": "min(reward)", "mean": "avg(reward)", "count": "count(*)",
    "first": "first(reward order by time, reward)", "last": "last(reward order by time, reward)",
}  # fmt: skip


def at(minutes):
    return (START + timedelta(minutes=minutes)).isoformat()


def build(path, data=None, checks=None, **spec):
    return support.build(
        path, data, checks={"enabled": False, "allow_empty": True, "max_unmatched": 1} | (checks or {}), **spec
    )


def random_logs(rng):
    steps = []
    for episode in range(25):
        minutes = rng.randint(0, 3000)
        for number in range(rng.randint(1, 4)):
            minutes += rng.choice([0, 30, 200])
            request = f"shared-{rng.randint(0, 2)}" if rng.random() < 0.2 else f"r{len(steps)}"
            steps.append(step(f"e{episode}", number, timestamp=at(minutes), request=request, minutes=minutes))

    def events():
        rows = []
        for _ in range(60):
            own = rng.choice(steps)
            minutes = max(own["minutes"] + rng.choice([-10, 0, 5, 60, 61, 1500]), 0)
            request = own["request"] if rng.random() < 0.9 else "nobody's"
            named = {"mdp_id": own["mdp_id"], "request": request, "event": f"v{rng.randint(0, 70)}"}
            rows.append({**named, "timestamp": at(minutes), "minutes": minutes, "reward": rng.randint(1, 3)})
        return rows + rng.choices(rows, k=6)

    return steps, [events(), events()]


def in_sql(steps, events, section):
    """Return what a section adds to each step that has a match, and how many of its rows have each outcome."""
    db = duckdb.connect(config={"threads": 1})
    db.register("steps", pa.Table.from_pylist(steps))
    db.register("events", pa.Table.from_pylist(events))
    by, by_episode = "request" if section.get("key") else "mdp_id", section.get("scope") == "episode"
    same = "event" if "columns" in section else f"{by}, minutes, reward"
    own = "true" if by_episode else "s.minutes <= e.minutes"
    db.sql(f"""
        create table matched as with distinct_events as (
            select *, row_number() over () as n from events
            qualify row_number() over (partition by {same} order by minutes, {by}, reward) = 1
        ), episodes as (
            select mdp_id, min(minutes) as began, max(minutes) as ended, max(sequence_number) as last
            from steps group by 1
        ), found as (
            select e.n, e.reward, e.minutes as time, s.mdp_id, s.sequence_number, s.minutes
            from distinct_events e left join steps s on s.{by} = e.{by} and {own}
            qualify row_number() over (partition by n order by s.minutes <= e.minutes desc,
                abs(s.minutes - e.minutes), if(s.minutes <= e.minutes, s.mdp_id, null) desc,
                s.mdp_id, s.sequence_number desc) = 1
        )
        select reward, time, mdp_id, {"last" if by_episode else "sequence_number"} as number, case
            when mdp_id is null or time < {"began" if by_episode else "minutes"} then 'unmatched'
            when time > {"ended" if by_episode else "minutes"} + 60 then 'late' else 'joined' end as outcome
        from found left join episodes using (mdp_id)
    """)
    total = COMBINED[section["combine"]]
    paid = f"select mdp_id || '/' || number, {total} from matched where outcome = 'joined' group by 1"
    outcomes = Counter(dict(db.sql("select outcome, count(*) from matched group by 1").fetchall()))
    return dict(db.sql(paid).fetchall()), outcomes + Counter(read=len(events), duplicate=len(events) - outcomes.total())


def by_day(folder, rows):
    own = defaultdict(list)
    for row in rows:
        own[row["timestamp"][:10]].append(row)
    for day in DAYS:
        write_lines(folder / f"ds={day}" / "log.jsonl", own[day])
    return folder


@pytest.mark.parametrize("seed", range(8))
def test_random_sections_equal_sql_and_the_days_equal_one_build(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    steps, logs = random_logs(rng)
    sections = [
        {"path": by_day(tmp_path / f"log{place}", events), "window": "1h", "default": -place}
        | {"combine": list(COMBINED)[(seed + place * 3) % 7], "required": seed % 4 == 3 and not place}
        | ({"key": "request"} if (seed + place) % 3 else {})
        | ({"columns": {"event_id": "event"}} if (seed >> place) % 2 else {})
        | ({"scope": "episode"} if rng.random() < 0.3 else {})
        for place, events in enumerate(logs)
    ]
    spec = {"input": {"path": by_day(tmp_path / "steps", steps)}, "rewards": sections}
    spec |= {"episodes": {"idle_timeout": "5h"}, "features": {"names": ["x"]}, "actions": {"names": ["a"]}}
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 12_000)
    full = build(tmp_path / "full", **spec)

    answers = [in_sql(steps, events, section) for events, section in zip(logs, sections, strict=True)]
    paid = {name.partition("/")[0] for name in answers[0][0]}
    names = [
        f"{row['mdp_id']}/{row['sequence_number']}"
        for row in steps
        if not sections[0]["required"] or row["mdp_id"] in paid
    ]
    expected = {name: 1 + answers[0][0].get(name, 0) + answers[1][0].get(name, -1) for name in names}
    assert {name: row["reward"] for name, row in full.rows.items()} == pytest.approx(expected)
    assert full.result.ledger["filtered"] == len(steps) - len(names)
    for ledger, (_, outcomes) in zip(full.manifest.latest.reward_ledgers, answers, strict=True):
        assert +Counter(ledger | {"joined": ledger["joined"] + ledger["filtered"], "filtered": 0}) == outcomes
    if seed % 2:
        dated = build(tmp_path / "dated", date=f"{DAYS[0]}..{DAYS[-1]}", **spec)
        assert dated.rows == full.rows
        for outcome in ("joined", "filtered"):
            assert sum(run.reward_ledger[outcome] for run in dated.manifest.runs) == full.result.reward_ledger[outcome]


def orders(tmp_path, *rows):
    return write_lines(tmp_path / "orders.jsonl", list(rows))


def test_two_real_purchases_of_one_amount_at_one_time(tmp_path):
    order = {"mdp_id": "A", "sequence_number": 0, "reward": 5}
    path = orders(tmp_path, order | {"order": 1}, order | {"order": 2}, order | {"order": 2})
    plain = build(tmp_path / "plain", [step("A", 0, reward=0)], rewards={"path": path})
    assert plain.column("reward") == [5]
    assert any("1 duplicate" in each and "rewards.columns.event_id" in each for each in plain.result.notices)
    named = build(
        tmp_path / "named", [step("A", 0, reward=0)], rewards={"path": path, "columns": {"event_id": "order"}}
    )
    assert (named.column("reward"), named.result.reward_ledger["duplicate"]) == ([10], 1)


@pytest.mark.parametrize("dated", [False, True])
def test_a_bandit_log_without_ids_joins_by_key(tmp_path, monkeypatch, dated):
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 1000)
    views = [{"req": n // 2, "state_features": {"x": n // 2}, "action": "a", "timestamp": at(1430)} for n in range(20)]
    clicks = [{"request": n, "timestamp": at(1435 + n)} for n in range(11)]
    built = build(
        tmp_path / "out",
        input={"path": by_day(tmp_path / "views", views)},
        columns={"mdp_id": None},
        rewards={
            "path": by_day(tmp_path / "clicks", clicks),
            "key": {"req": "request"},
            "window": "1h",
            "combine": "count",
        },
        date=f"{DAYS[0]}..{DAYS[1]}" if dated else None,
    )
    rows = sorted(built.table(), key=lambda row: (row["state_features"], row["mdp_id"]))
    assert [row["reward"] for row in rows] == [0, 1] * 10
    assert any("several steps" in each for run in built.manifest.runs for each in run.notices)


def test_later_days_remember_keys_and_events(tmp_path):
    by_day(tmp_path / "steps", [step("A", 0, timestamp=at(0), request="r", terminated=True)])
    first = {"request": "r", "timestamp": at(1), "reward": 2, "order": "o1"}
    for name, again in (("clicks", first), ("orders", first | {"request": "other", "timestamp": at(1500)})):
        write_lines(tmp_path / name / f"ds={DAYS[0]}" / "log.jsonl", [first])
        others = [first | {"order": "o2", "reward": 3}, first | {"order": "o3", "request": "unknown"}]
        write_lines(tmp_path / name / f"ds={DAYS[1]}" / "log.jsonl", [again, *others])
    section = {"key": "request", "window": "1h"}
    sections = [
        section | {"path": tmp_path / "clicks"},
        section | {"path": tmp_path / "orders", "columns": {"event_id": "order"}},
    ]
    spec = {"input": {"path": tmp_path / "steps"}, "rewards": sections, "episodes": {"idle_timeout": "1h"}}
    for date in (f"{DAYS[0]}..{DAYS[1]}", DAYS[1]):
        built = build(tmp_path / "out", date=date, **spec)
        assert built.column("reward") == [5]
        expected = {"read": 3, "duplicate": 1, "late": 1, "unmatched": 1}
        assert [+Counter(each) for each in built.manifest.latest.reward_ledgers] == [expected, expected]


def test_a_closing_row_that_repeats_a_key_takes_no_reward(tmp_path):
    rows = [step("A", 0, request="r"), step("A", 1, None, None, request="r")]
    built = build(
        tmp_path / "out", rows, rewards={"path": orders(tmp_path, {"request": "r", "reward": 4}), "key": "request"}
    )
    assert built.column("reward") == [5]
    assert not any("several steps" in each for each in built.result.notices)


def test_a_reward_for_an_episode_needs_no_time_and_is_noticed_where_it_makes_no_transition(tmp_path):
    rows = [step(name, n, reward=0, terminated=name == "A" and n == 1) for name in "AB" for n in (0, 1)]
    path = orders(tmp_path, {"mdp_id": "A", "reward": 4}, {"mdp_id": "B", "reward": 8})
    built = build(tmp_path / "out", rows, rewards={"path": path, "scope": "episode"}, returns={"gamma": 0.5})
    assert (built.column("reward"), built.column("episode_value")) == ([0, 4, 0], [2, 4, 4])
    assert any(each.startswith("1 reward of a whole episode") for each in built.result.notices)


@pytest.mark.parametrize(("scored", "default"), [("ABC", 0), ("A", 0), ("AB", 0), ("ABC", -1)])
def test_rewards_for_episodes_are_missed_by_episodes(tmp_path, scored, default):
    rows = [step(name, n, reward=0, terminated=name != "B" and n == 2) for name in "ABC" for n in range(3)]
    path = orders(tmp_path, *({"mdp_id": name, "reward": 1} for name in scored))
    built = build(tmp_path / "out", rows, rewards={"path": path, "scope": "episode", "default": default})
    missed = [each.partition(" no match")[0] for each in built.result.notices if " no match" in each]
    expected = {"A": ["2 of 3 episodes have"], "AB": ["1 of 3 episodes has"], "ABC": []}[scored]
    assert missed == expected + ["6 of 9 steps have"] * bool(default)


def test_a_reward_for_a_stream_goes_to_the_episode_of_its_time(tmp_path):
    rows = [step("u", n, reward=0, timestamp=at(minutes)) for n, minutes in enumerate([0, 5, 100, 105])]
    path = orders(tmp_path, *({"mdp_id": "u", "timestamp": at(minutes), "reward": minutes} for minutes in (2, 200)))
    built = build(tmp_path / "out", rows, rewards={"path": path, "scope": "episode"}, episodes={"cut": {"gap": "30m"}})
    assert built.column("reward") == [0, 2, 0, 200]


def test_each_log_is_gated_alone(tmp_path):
    good = write_lines(tmp_path / "good.jsonl", [{"mdp_id": "A", "sequence_number": 0, "reward": n} for n in range(9)])
    bad = orders(tmp_path, {"mdp_id": "Z", "sequence_number": 0, "reward": 1})
    with pytest.raises(GateError, match=r"of 1 rows in the log of rewards\.1, 1 are unmatched"):
        build(tmp_path / "out", [step("A", 0)], {"max_unmatched": 0.5}, rewards=[{"path": good}, {"path": bad}])


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({"key": "request"}, r'the data has no column "request".*\n.*rewards\.0\.key'),
        ({"key": {"action": "item"}}, r'orders.jsonl has no column "item".*\n.*rewards\.0\.key'),
        ({"columns": {"event_id": "order"}}, r"rewards\.0\.columns\.event_id"),
        ({"widow": "1h"}, r"rewards\.0\.widow: unknown key. Did you mean window"),
        ({"path": None}, "give each section a path"),
    ],
)
def test_a_section_that_does_not_fit_is_refused_by_name(tmp_path, section, words):
    path = orders(tmp_path, {"mdp_id": "A", "sequence_number": 0, "reward": 1, "request": "r"})
    with pytest.raises(InputError, match=words):
        build(tmp_path / "out", [step("A", 0)], rewards=[{"path": path} | section])


@pytest.mark.parametrize("dated", [False, True])
def test_several_logs_join_a_log_without_ids_by_key(tmp_path, dated):
    views = [{"req": n, "state_features": {"x": n}, "action": "a", "timestamp": at(1430)} for n in range(6)]
    logs = [
        [{"req": n, "timestamp": at(1445), "reward": pay} for n in range(first, 5)] for first, pay in ((0, 1), (2, 10))
    ]
    built = build(
        tmp_path / "out",
        input={"path": by_day(tmp_path / "views", views)},
        columns={"mdp_id": None},
        rewards=[{"path": by_day(tmp_path / str(n), log), "key": "req", "window": "1h"} for n, log in enumerate(logs)],
        date=f"{DAYS[0]}..{DAYS[1]}" if dated else None,
    )
    assert [row["reward"] for row in sorted(built.table(), key=lambda row: row["state_features"])] == [
        1,
        1,
        11,
        11,
        11,
        0,
    ]
