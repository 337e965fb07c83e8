"""Random logs, built by the day, against the reference and against one full build."""

import os
from collections import Counter

import pytest

from rlprep.pipelines.engines import open_engine
from rlprep.pipelines.planning import sizing
from tests.incremental.project import counts, ds
from tests.incremental.random_logs import DAYS, RandomLog
from tests.incremental.reference import Reference

SEEDS = int(os.environ.get("RLPREP_SEEDS", "12"))  # set it higher after a change to the rules


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_days_together_equal_one_full_build(new, monkeypatch, seed):
    if seed % 4 == 3:
        monkeypatch.setattr(sizing, "_BUCKET_BYTES", 12_000)
    log = RandomLog(seed)
    project = new(**log.spec())
    check_days(log, project, "local")

    day = log.random.randint(1, DAYS - 1)
    before = outcome(project, day)
    project.build(day)
    assert outcome(project, day) == before
    assert not project.stale


@pytest.mark.engine
@pytest.mark.parametrize(("name", "seed"), [("spark", 10), ("beam", 6)])
def test_the_same_on_an_engine(new, monkeypatch, name, seed):
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 40_000)
    log, engine = RandomLog(seed), open_engine(name, None)
    assert log.rules.window
    try:
        check_days(log, new(**log.spec()), engine)
    finally:
        engine.close()


def check_days(log, project, engine):
    reference = Reference(log.rules)
    for day in range(1, DAYS + 1):
        project.log(day, *log.logged(day))
        project.build(day, engine=engine)
        check_against(reference.run(day, log.steps[day], log.rewards[day]), log, project, day)
    runs = project.manifest.runs
    assert [run.ledger["carried_in"] for run in runs] == [0, *(run.ledger["carried_out"] for run in runs[:-1])]
    assert not reference.carried, "the last day should leave nothing open"

    full = project.in_full(features={"from": project.dataset})
    everything = ([row for rows in each.values() for row in rows] for each in (log.steps, log.rewards))
    check_against(Reference(log.rules).run(None, *everything), log, full, None)
    assert full.manifest.actions == project.manifest.actions
    (check_continuing if log.rules.kind == "continuing" else check_episodes)(log, reference, project, full)


def check_against(expected, log, project, day):
    run = next(run for run in project.manifest.runs if run.day == (day and ds(day)))
    for ledger in filter(None, (run.ledger, run.reward_ledger)):
        assert sum(ledger.values()) == 2 * (ledger["read"] + ledger["carried_in"])
    ledger = Counter(run.ledger)
    ledger["published"] += ledger.pop("no_next_state")
    assert counts(ledger) == counts(expected.ledger)
    assert counts(run.reward_ledger or {}) == counts(expected.reward_ledger)
    assert run.quarantine == counts(expected.quarantine)

    rewards = [
        ((row["mdp_id"], log.number_of(number)), reward)
        for row in project.table("episodes", day)
        for number, reward in zip(row["sequence_number"], row["reward"], strict=True)
    ]
    assert sorted(rewards) == sorted((key, reward) for key, (reward, _) in expected.steps.items())
    places = project.column("step_index", day)
    assert len(places) == run.ledger["published"]
    assert places == {(name, number): expected.steps[name, log.number_of(number)][1] for name, number in places}


def check_episodes(log, reference, project, full):
    def comparable(each, table):
        rows = (row for row in each.table(table) if row["mdp_id"] not in reference.disturbed - log.punctual)
        return sorted(rows, key=lambda row: (row["mdp_id"], row["sequence_number"]))

    for table in ("transitions", "episodes"):
        assert len(comparable(full, table)) > 20
        assert comparable(project, table) == comparable(full, table)


def check_continuing(log, reference, project, full):
    def comparable(each):
        # A day cannot know that the log will stop after the rows that filled a step.
        return {
            (row["mdp_id"], row["sequence_number"]): row | {"truncated": None}
            for row in each.table("transitions")
            if row["mdp_id"] in log.punctual
        }

    assert len(comparable(full)) > 10
    assert comparable(project) == comparable(full)


def outcome(project, day):
    run = project.manifest.runs[day - 1]
    tables = [project.table(name, day) for name in ("transitions", "episodes")]
    return run.ledger, run.reward_ledger, run.state_out, tables, (project.dataset / "features.json").read_text()
