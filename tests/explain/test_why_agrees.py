"""Summed over all ids, `why` gives the ledger's counts."""

import os
import random
from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.pipelines.sources import parquet
from tests.incremental.project import Project, at, counts, ds
from tests.incremental.random_logs import DAYS, RandomLog

SEEDS = int(os.environ.get("RLPREP_SEEDS", "3"))  # set it higher after a change to the rules
NO_CHECKS = {"checks": {"enabled": False}}


def assert_agrees(project, ids):
    totals, by_day, reasons = defaultdict(Counter), defaultdict(Counter), Counter()
    for name in ids:
        found = rlprep.why(project.dataset, name)
        assert found.complete and not found.notices, (name, found.notices)
        totals["ledger"].update(found.rows)
        totals["reward_ledger"].update(found.rewards)
        reasons.update(row["reason"] for row in found.steps if row["reason"])
        for day in found.days:
            for kind in totals:
                by_day[day["day"], kind].update(day[kind])
    runs = project.manifest.runs
    assert reasons == sum((Counter(run.quarantine) for run in runs), Counter())
    for kind, total in totals.items():
        ledgers = [getattr(run, kind) or {} for run in runs]
        ends = {"read": 0, "carried_in": 0, "carried_out": ledgers[-1].get("carried_out")}
        assert counts(total) == counts(dict(sum(map(Counter, ledgers), Counter())) | ends)
        for run, ledger in zip(runs, ledgers, strict=True) if runs[0].day else ():
            assert counts(by_day[run.day, kind]) == counts(ledger)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_on_each_kind_of_log(tmp_path, seed):
    log = RandomLog(seed)
    project, ids = Project(tmp_path, **log.spec(), **NO_CHECKS), set()
    chosen = {"first0", "first1", "stranger", *(f"id{number}" for number in range(5))}
    last_day = log.random.choice([3, DAYS])
    for day in range(1, last_day + 1):
        steps, rewards = ([row for row in rows if row["mdp_id"] in chosen] for rows in log.logged(day))
        project.log(day, steps, rewards)
        ids.update(row["mdp_id"] for row in (*steps, *rewards))
    project.build(1, last_day)
    assert_agrees(project, ids)
    assert_agrees(project.in_full(), ids)


def messy_log(pick):
    """Return each day's steps and rewards, with repeats, conflicts, faults, and rows that filters take."""
    steps, rewards = defaultdict(list), defaultdict(list)
    for name in ("a", "b", "b#99", "c", "d"):
        hour = pick.randrange(30)
        for number in range(length := pick.randint(1, 9)):
            hour += pick.choice([0, 1, 1, 5])
            row = {"mdp_id": name, "sequence_number": number, "timestamp": at(hour), "request": f"{name}-{number}"}
            row |= {"state_features": [1.0, float(number)], "action": "go", "possible_actions": ["go"], "reward": 1.0}
            row |= {"terminated": pick.random() < 0.1, "kind": pick.choice("kkkkkkkx"), "size": pick.randrange(12)}
            row |= {"action": None} if number == length - 1 and number and pick.random() < 0.5 else {}
            faults = [{"reward": None}, {"sequence_number": None}, {"possible_actions": ["stop"]}]
            row |= pick.choice([*faults, {"state_features": [1e300, 0.0]}]) if pick.random() < 0.05 else {}
            day = min(hour // 24 + 1, 2)
            steps[day].append(row)
            if pick.random() < 0.15:
                steps[pick.randint(day, 2)].append(row | pick.choice([{}, {}, {"state_features": [0.0, 0.0]}]))
            for _ in range(pick.choice([0, 1, 2]) * (row["sequence_number"] is not None)):
                click = {"mdp_id": name, "request": row["request"], "timestamp": at(hour + pick.choice([0, 1, 4]))}
                rewards[day].append(
                    click | {"reward": pick.choice([1.0, 2.0, -1.0] * 4 + [None]), "event": pick.randrange(30)}
                )
    sound = {"mdp_id": "sound", "timestamp": at(1), "action": "go", "possible_actions": ["go"], "reward": 1.0}
    sound |= {"state_features": [1.0, 0.0], "kind": "k", "size": 1}  # so that a full build has steps to publish
    steps[1] += [sound | {"sequence_number": n, "request": f"sound-{n}", "terminated": n == 2} for n in range(3)]
    rewards[1].append({"mdp_id": "sound", "request": "sound-0", "timestamp": at(1), "reward": 1.0, "event": 99})
    return steps, rewards


def messy_spec(pick, seed):
    spec = {
        "input": pick.choice([{}, {"where": {"kind": ["k"]}}, {"where": {"kind": ["k"]}, "filter": "size > 0"}]),
        "episodes": [{}, {"cut": {"flags": True, "gap": "3h"}}, {"max_steps": 6, "filter": "count(*) > 2"}][seed % 3],
        "output": {"tables": pick.choice([["transitions"], ["episodes"]])},
    }
    sections = [{}, {"columns": {"event_id": "event"}, "filter": "reward > 0"}, {"required": True}, None]
    rewards, key = pick.choice(sections), {"key": "request"} if seed % 2 else {}
    return spec if rewards is None else spec | {"rewards": {"window": "2h"} | rewards | key}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_on_messy_parquet(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(parquet, "SPLIT_BYTES", 10**8 if seed % 2 else 8000)
    pick = random.Random(seed)
    project, (steps, rewards) = Project(tmp_path, **messy_spec(pick, seed), **NO_CHECKS), messy_log(pick)
    for day in (1, 2):
        project.log(day, (), rewards[day])
        pick.shuffle(steps[day])
        if steps[day]:
            pq.write_table(pa.Table.from_pylist(steps[day]), tmp_path / f"steps/ds={ds(day)}/log.parquet", 3)
    project.build(1, 2)
    ids = {row["mdp_id"] for rows in steps.values() for row in rows}
    assert_agrees(project, ids)
    assert_agrees(project.in_full(checks={"allow_empty": True}), ids)
