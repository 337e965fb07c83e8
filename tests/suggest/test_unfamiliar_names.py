"""Logs in which no column is named like an action."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

from rlprep.pipelines.suggest import suggest_spec
from tests.logs import as_csv, as_lines


def refused(path):
    suggestion = suggest_spec([str(path)])
    assert "columns.action" in str(suggestion.problem)
    return yaml.safe_load(suggestion.text), "\n".join(suggestion.notices)


def runs(id_name, list_name, count=30, **others):
    def turn(run, at):
        return {"saw": f"page {at} of task {run}", "did": {"tool": "ab"[at % 2], "query": f"look up {run} {at}"}}

    return [
        {id_name: f"r{run}", list_name: [turn(run, at) for at in range(1 + run % 3)], **others} for run in range(count)
    ]


def banners(**others):
    rng = np.random.default_rng(0)
    return [
        {"banner": "abcd"[rng.integers(4)], "hour": int(rng.integers(24)), "device": "xy"[rng.integers(2)]}
        | others
        | {"click": int(rng.integers(2))}
        for _ in range(100)
    ]


@pytest.mark.parametrize(
    ("names", "others", "count"),
    [
        (("run", "turns"), {}, 3),
        (("job", "calls"), {}, 3),
        (("run", "calls"), {"v": 1}, 30),
        (("job", "turns"), {"v": 1}, 30),
    ],
)
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_list_of_turns(init, tmp_path, names, others, count, suffix):
    rows, path = runs(*names, count, **others), tmp_path / f"log.{suffix}"
    pd.DataFrame(rows).to_parquet(path) if suffix == "parquet" else path.write_text(as_lines(rows))
    spec, notices = refused(path)
    assert spec["input"]["unnest"] == [names[1]] and names[0] not in (spec["columns"]["state_features"] or ())
    assert "input.unnest" in notices and "did, saw" in notices
    found = init(path, **{"columns.action": "did"})
    assert found.lengths == sorted(len(row[names[1]]) for row in rows)
    assert (found.columns["observations"], found.columns["state_features"]) == (["saw"], [*others] or None)
    assert json.loads(found.built["action"][0]).keys() == {"tool", "query"}


def test_a_decisions_list_is_only_pointed_out(write):
    spec, notices = refused(write("log.jsonl", as_lines(banners(propensity=0.25, turns=[{"x": 1}, {"x": 2}]))))
    assert "unnest" not in spec["input"] and "input.unnest=[turns]" in notices


def test_the_propensities_single_out_the_action(init, write):
    spec, notices = refused(path := write("log.csv", as_csv(banners(propensity=0.25))))
    assert spec["columns"]["state_features"] == ["hour", "device"] and "--set columns.action=banner" in notices
    assert init(path, **{"columns.action": "banner"}).columns["state_features"] == ["hour", "device"]


def test_no_likely_action_is_a_feature(write):
    spec, notices = refused(write("log.csv", as_csv(banners())))
    assert spec["columns"]["state_features"] == ["device"] and "are hour, banner," in notices


@pytest.mark.parametrize("state", [["hour"], ["hour", "banner"]])
def test_a_build_notices_an_action_among_the_features(build, state):
    built = build(banners(), columns={"mdp_id": None, "state_features": state, "action": "banner", "reward": "click"})
    assert ("gives the action away" in built.notices) == ("banner" in state)
