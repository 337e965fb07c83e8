"""Exported slates and ids are read back, by rlprep and by the library that each format is meant for."""

import numpy as np
import pytest

from rlprep.pipelines.exports import export
from tests import support
from tests.formats.helpers import episodes_of, rows_of
from tests.preparation.helpers import saved

LOG = [
    support.step("A", 0, [30, 7], [1, 0.5], action_probability=[0.5, 0.25], seen=[7, 30, 9]),
    support.step("A", 1, [7], [2], action_probability=[0.5], seen=[]),
    support.step("A", 2, None, None, action_probability=None, seen=[9]),
]
TEXT = [row | {"action": row["action"] and [f"n{item}" for item in row["action"]]} for row in LOG]
KINDS = {
    "ids": (LOG, {}, [[30, 7], [7, -1]]),
    "names": (TEXT, {}, [[0, 1], [1, -1]]),
    "open": (TEXT, {"open": True}, ['["n30", "n7"]', '["n7"]']),
    "features": (LOG, {"lookup": "item"}, [[[4.5], [1.5]], [[1.5], [0]]]),
}
TARGETS = ("imitation", "minari", "rlds")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slates")
    table = saved(folder / "items.csv", [{"action": 7, "price": 1.5}, {"action": 30, "price": 4.5}])
    for kind, (log, actions, _) in KINDS.items():
        spec = {
            "actions": actions | {"slate": True},
            "features": {"method": "standard", "ids": {"seen": {"length": 2}}},
        }
        spec |= {"lookups": {"item": {"path": table, "key": "action"}}} if "lookup" in actions else {}
        support.build(folder / kind, log, 1, output={"tables": ["episodes"]}, checks={"enabled": False}, **spec)
        for to in TARGETS:
            # imitation's observation is one array.
            export(folder / kind, folder / f"{kind}-{to}", to, ["state_features", "seen_ids"] * (to == "imitation"))
    return folder


def assert_is_the_log(kind, observation, actions, rewards):
    if isinstance(observation, dict):
        observation = np.hstack([observation["state_features"], observation["seen_ids"]])
    assert observation.tolist() == [[0, 4, 3], [1, 0, 0], [2, 3, 0]]
    assert [each.decode() if isinstance(each, bytes) else each for each in np.array(actions).tolist()] == KINDS[kind][2]
    assert list(rewards) == [1.5, 2]


@pytest.mark.parametrize("to", TARGETS)
def test_our_reader_reads_them(exported, to):
    for kind in KINDS:
        (episode,) = episodes_of(rows_of(exported / f"{kind}-{to}")).values()
        actions = np.reshape(episode["acts"], np.shape(KINDS[kind][2]))  # it gives each action as one vector
        assert_is_the_log(kind, episode["obs"], actions, episode["rews"])


@pytest.mark.engine
@pytest.mark.parametrize("to", TARGETS)
def test_the_library_reads_them(exported, peer, to):
    inner = {"imitation": "train", "minari": "train-v0", "rlds": ""}[to]
    jobs = {kind: ("read", str(exported / f"{kind}-{to}" / inner)) for kind in KINDS}
    jobs = {kind: ("read_rlds", path, "train") for kind, (_, path) in jobs.items()} if to == "rlds" else jobs
    for kind, ((episode,), _) in peer("tfds" if to == "rlds" else to, jobs).items():
        if to == "rlds":
            steps = episode["steps"]
            episode = {
                "obs": steps["observation"],
                "acts": steps["action"][:-1],
                "rews": steps["reward"][:-1],
                "infos": steps,
            }
        assert_is_the_log(kind, episode["obs"], episode["acts"], episode["rews"])
        infos = episode["infos"]
        infos = (
            {name: [each[name] for each in infos] for name in ("slate_rewards", "slate_probabilities")}
            if to == "imitation"
            else infos
        )
        own = slice(1, 3) if to == "minari" else slice(2)  # Minari's first entry is that of the reset
        assert np.array(infos["slate_rewards"][own]).tolist() == [[1, 0.5], [2, 0]]
        assert np.array(infos["slate_probabilities"][own]).tolist() == [[0.5, 0.25], [0.5, 1]]
