"""Random days with erasures, against builds from logs that never had the erased rows."""

import os
import random
from collections import defaultdict

import pytest

import rlprep
from rlprep.pipelines.engines import open_engine
from rlprep.pipelines.planning import sizing
from rlprep.pipelines.stages import write
from tests.erasure.traces import assert_whole, traces
from tests.incremental.project import Project, click, merged, step
from tests.incremental.random_logs import DAYS, RandomLog

SEEDS = int(os.environ.get("RLPREP_SEEDS", "1"))
QUICK = {"checks": {"enabled": False}, "columns": {"keep": ["user"]}}


def nights(home, spec, logs, erasures, column, engine="local"):
    """Build each day and then erase that day's values. Every value must be gone from then on."""
    project, gone = Project(home, **merged(spec, QUICK)), []
    for day, (steps, rewards) in logs.items():
        project.log(day, steps, rewards)
        project.build(day, engine=engine)
        if erasures.get(day):
            rlprep.forget(project.dataset, erasures[day], column)
            gone += erasures[day]
            assert traces(project.dataset, *gone) == []
    assert_whole(project.dataset)
    assert traces(project.dataset, *gone) == []
    return project, gone


def without(home, spec, logs, is_gone, project):
    clean = {day: tuple([row for row in rows if not is_gone(row)] for rows in both) for day, both in logs.items()}
    return nights(home, merged(spec, {"features": {"from": project.dataset}}), clean, {}, None)[0]


def tables(project, ids=None):
    def key(row):
        return row["mdp_id"], row["sequence_number"]

    own = ([row for row in project.table(name) if not ids or row["mdp_id"] in ids] for name in project.manifest.schemas)
    return [sorted(rows, key=key) if ids else rows for rows in own]


def backfill(project, pick, gone):
    """Days that are built again, in any order, change nothing and make no day stale."""
    before = tables(project)
    for day in pick.sample(range(1, len(project.manifest.runs) + 1), 2):
        project.build(day)
        assert not project.stale
    assert tables(project) == before
    assert traces(project.dataset, *gone) == []


def check_random_log(tmp_path, seed, engine="local"):
    log, column = RandomLog(seed), "user" if seed % 2 else None

    def named(row, **more):
        return row | {"mdp_id": f"<{row['mdp_id']}>"} | more

    def user_of(name):
        return f"user-{int(name[3:-1]) % 9}." if name.startswith("<id") else "staff"

    logs = {}
    for day in range(1, DAYS + 1):
        steps, rewards = log.logged(day)
        logs[day] = [named(row, user=user_of(f"<{row['mdp_id']}>")) for row in steps], list(map(named, rewards))
    values = [f"user-{at}." for at in range(9)] if column else [f"<id{at}>" for at in range(14)]
    erasures = {day: log.random.sample(values, 2) for day in log.random.sample(range(1, DAYS + 1), 2)}
    project, gone = nights(tmp_path / "erased", log.spec(), logs, erasures, column, engine)

    def is_gone(row):
        return (user_of(row["mdp_id"]) if column else row["mdp_id"]) in gone

    clean = without(tmp_path / "clean", log.spec(), logs, is_gone, project)
    assert tables(project) == tables(clean)
    if log.rules.kind != "continuing":
        punctual = {f"<{name}>" for name in log.punctual}
        assert tables(project, punctual) == tables(clean.in_full(), punctual)
    assert any(run.ledger["filtered"] for run in project.manifest.runs)
    backfill(project, log.random, gone)


@pytest.mark.parametrize("seed", range(1, SEEDS + 1))
def test_days_with_erasures_equal_builds_without_those_rows(tmp_path, monkeypatch, seed):
    if seed % 4 == 1:
        monkeypatch.setattr(sizing, "_BUCKET_BYTES", 30_000)
        monkeypatch.setattr(write, "ROW_GROUP_BYTES", 1000)
    check_random_log(tmp_path, seed)


@pytest.mark.engine
@pytest.mark.parametrize("name", ["spark", "beam"])
def test_an_engine_filters_them_too(tmp_path, name):
    spec, logs = random_streams(random.Random(1), by_key=False, every_row=False)
    project, _ = nights(tmp_path, spec, {1: logs[1]}, {1: ["user-1."]}, "user")
    project.log(2, *logs[2])
    local, expected = project.build(2), tables(project)
    engine = open_engine(name, None)
    try:
        result = project.build(2, engine=engine)
    finally:
        engine.close()
    assert (result.ledger, result.reward_ledger) == (local.ledger, local.reward_ledger)
    assert result.ledger["filtered"] > 0
    assert tables(project) == expected
    assert traces(project.dataset, "user-1.") == []


def random_streams(pick, by_key, every_row):
    """Devices that several users share, cut into visits. Unless `every_row`, one step of a visit names its user."""
    logs = defaultdict(lambda: ([], []))
    for device in range(5):
        hour, number = pick.randrange(5), 0
        while hour < 80:
            user, length = f"user-{pick.randrange(4)}.", pick.randint(1, 8)
            telling, has_flag = pick.randrange(max(length - 1, 1)), length == 1 or pick.random() < 0.5
            for place in range(length):
                more = {"user": user if every_row or place == telling else None, "owner": user}
                more |= {"terminated": has_flag and place == length - 1, "request": f"r{device}-{number}"}
                logs[hour // 24 + 1][0].append(step(f"<device{device}>", number, hour, **more))
                if pick.random() < 0.5:
                    paid = hour + pick.choice([0, 1, 3])
                    own = {"request": more["request"]} if by_key else {"sequence_number": number}
                    logs[paid // 24 + 1][1].append(click(f"<device{device}>", paid, owner=user, **own))
                hour, number = hour + pick.randint(1, 2), number + 1
            hour += 0 if has_flag else 4
    spec = {
        "output": {"tables": ["transitions", "episodes"]},
        "episodes": {"cut": {"flags": True, "gap": "3h"}},
        "rewards": {"window": "3h"} | ({"key": "request"} if by_key else {}),
    }
    return spec, {day: logs[day] for day in range(1, 6)}


@pytest.mark.parametrize("seed", range(1, SEEDS + 1))
def test_the_same_for_streams_that_are_cut(tmp_path, seed):
    pick, column = random.Random(seed), "user" if seed % 4 else None
    spec, logs = random_streams(pick, by_key=seed % 4 in (0, 1), every_row=seed % 4 < 2)
    values = [f"user-{at}." for at in range(4)] if column else [f"<device{at}>" for at in range(5)]
    erasures = {day: [value] for day, value in zip(pick.sample(range(1, 5), 2), pick.sample(values, 2), strict=True)}
    project, gone = nights(tmp_path / "erased", spec, logs, erasures, column)

    clean = without(tmp_path / "clean", spec, logs, lambda row: row["owner" if column else "mdp_id"] in gone, project)
    everything = {row["mdp_id"] for each in (project, clean) for row in each.table("episodes")}
    assert len(everything) > 10
    assert tables(project, everything) == tables(clean.in_full(), everything)
    assert [run.reward_ledger["unmatched"] for run in project.manifest.runs] == [0] * 5
    backfill(project, pick, gone)
