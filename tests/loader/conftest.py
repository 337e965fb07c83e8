import itertools
import json

import pytest

import rlprep
from rlprep.loader import table
from tests.loader import logs


@pytest.fixture(scope="session")
def log():
    return logs.steps(60)


@pytest.fixture(scope="session")
def folder(tmp_path_factory, log):
    return logs.build(tmp_path_factory.mktemp("loader") / "data", log)


@pytest.fixture(scope="session")
def parametric(tmp_path_factory):
    rows = logs.with_candidates(lambda rng: {name: float(rng.integers(1, 99)) for name in "pqr"[: rng.integers(2, 4)]})
    return logs.build(tmp_path_factory.mktemp("parametric"), rows)


@pytest.fixture(scope="session")
def games(tmp_path_factory):
    source = tmp_path_factory.mktemp("games")
    for split, sequences in logs.GAMES.items():
        (source / f"{split}.json").write_text(json.dumps(sequences))
    return logs.build(tmp_path_factory.mktemp("texts"), None, tables=["episodes"], input={"path": source})


@pytest.fixture
def streamed(monkeypatch):
    """Budgets so small that a test's dataset is read as a large one is, a few row groups at a time."""
    monkeypatch.setattr(table, "SMALL_BYTES", 0)
    monkeypatch.setattr(table, "POOL_BYTES", 20_000)


@pytest.fixture(params=["held", "streamed"])
def either_way(request):
    if request.param == "streamed":
        request.getfixturevalue("streamed")


@pytest.fixture
def logged(log):
    """Each episode, worked out from the raw log."""
    episodes = {}
    for mdp_id, group in itertools.groupby(log, lambda row: row["mdp_id"]):
        rows = list(group)
        steps = [row for row in rows if row["action"]]
        episodes[mdp_id] = {
            "obs": [list(row["state_features"].values()) for row in rows],
            "acts": [logs.ACTIONS.index(row["action"]) for row in steps],
            "rews": [row["reward"] for row in steps],
            "terminated": rows[-1]["terminated"],
            "truncated": rows[-1]["truncated"],
        }
    return episodes


@pytest.fixture
def episodes(folder, either_way):
    return rlprep.load(folder).episodes()
