"""An export holds the steps that were built: for our reader, and for the library that it is meant for."""

import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import fs
from typer.testing import CliRunner

import rlprep
from rlprep import InputError
from rlprep.arrays import keep
from rlprep.jobs.cli import app
from rlprep.pipelines.exports import TARGETS, export
from tests.formats import samples
from tests.formats.helpers import as_sample, assert_same, build, episodes_of, loaded, open_source, rows_of
from tests.formats.test_sources import trajectories
from tests.formats.writers import write_hdf5

ABOUT = {
    "description": "Zufällige Episoden.",
    "homepage": "https://example.org/episodes",
    "citation": "@misc{episodes}",
    "license": "mit",
    "supervised_keys": ["observation", "action"],
}
SPLITS = {"fractions": {"train": 0.6, "valid": 0.4}}


def observe_parts(rng, steps):
    arm = {"angles": rng.normal(size=(steps, 2)), "grip": rng.random(steps) > 0.5}
    return {"image": samples.images(rng, steps, 32), "arm": arm, "task": np.array(["lift it"] * steps, object)}


SAMPLES = {
    "vectors": samples.episodes(12),
    "parts": samples.episodes(8, observe=observe_parts, act=samples.vectors),
    "pixels": samples.episodes(8, observe=lambda rng, steps: samples.images(rng, steps, 32)),
    "demonstrations": [
        each | {"rews": None} for each in samples.episodes(8, act=lambda rng, n: rng.integers(-1, 2, n))
    ],
}
CASES = [(name, to) for name in SAMPLES for to in TARGETS if (name, to) != ("parts", "imitation")]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    for name, episodes in SAMPLES.items():
        features = {"normalize": name == "vectors"}
        build(trajectories(episodes), folder / name, splits=SPLITS, about=ABOUT, features=features)
    return folder


def by_split(built, name):
    """The samples as they were given, in the order in which each split stores them."""
    stored = {split: rlprep.load(built / name, split=split).episodes() for split in ("train", "valid")}
    return {split: [SAMPLES[name][int(each.mdp_id)] for each in episodes] for split, episodes in stored.items()}


@pytest.mark.parametrize(("name", "to"), CASES)
def test_an_export_comes_back_through_our_reader(built, tmp_path, monkeypatch, name, to):
    monkeypatch.setattr("rlprep.pipelines.exports.shards.SHARD_BYTES", 500)
    monkeypatch.setattr("rlprep.pipelines.formats.imitation.exporter.CHUNK_BYTES", 500)
    report = export(built / name, tmp_path / "out", to)
    rows, wanted = rows_of(tmp_path / "out"), by_split(built, name)
    for split, episodes in wanted.items():
        assert_same(list(episodes_of(keep(rows, np.array(rows["split"]) == split)).values()), episodes)
        assert report.steps[split] == sum(len(each["acts"]) for each in episodes)
    assert open_source(tmp_path / "out").defaults["about"]["description"] == ABOUT["description"]


def log():
    """One episode for each way of ending, with all that a plain log can add."""
    rows = []
    for name, steps, closes, terminated in [
        ("a", 3, True, True),
        ("b", 3, False, False),
        ("c", 2, False, True),
        ("d", 1, False, False),
    ]:
        for step in range(steps + closes):
            is_step, is_last = step < steps, step == steps + closes - 1
            rows.append(
                {
                    "mdp_id": name,
                    "sequence_number": step * 10,
                    "state_features": {"x": 10.0 * step + ord(name), "y": None if (name, step) == ("a", 1) else 2.5},
                    "action": ["left", "right"][step % 2] if is_step else None,
                    "possible_actions": ["left", "right"][: step + 1],
                    "action_probability": 0.5 if step else None,
                    "reward": step + 0.1 if is_step else None,
                    "discount": 0.5,
                    "terminated": is_last and terminated,
                    "user": name.upper(),
                    "seen": ["z"] * step,
                    "page": {"depth": step, "title": None if step else "home"},
                }
            )
    return pa.Table.from_pylist(rows)


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logged")
    columns = {"keep": ["user", "seen", "page"], "per_episode": ["user"]}
    build(log(), folder, columns=columns, features={"normalize": True})
    return folder


@pytest.mark.parametrize("to", TARGETS)
def test_what_a_target_cannot_hold_is_counted(logged, tmp_path, to):
    report = export(logged, tmp_path / "out", to)
    said = "\n".join(report.notices)
    assert (report.episodes, report.steps) == ({"train": 3}, {"train": 7})
    for sentence in (
        "2 truncated episodes have no final",
        "1 of those",
        "1 terminated episodes",
        "1 states or actions",
    ):
        assert sentence in said
    assert "stand for: left, right" in said and "as JSON: page.title, seen" in said
    assert ("5 steps have a logged discount" in said) == ("no place for: user" in said) == (to == "imitation")

    found = sorted(episodes_of(rows_of(tmp_path / "out")).values(), key=lambda each: each["obs"][0, 0])
    assert [each["obs"][:, 0].tolist() for each in found] == [[97, 107, 117, 127], [98, 108, 118], [99, 109, 109]]
    assert [each["rews"].tolist() for each in found] == [[0.1, 1.1, 2.1], [0.1, 1.1], [0.1, 1.1]]
    assert [each["terminated"] for each in found] == [True, False, True]


@pytest.mark.parametrize("to", ["rlds", "minari"])
def test_ids_discounts_and_metadata_come_back(logged, tmp_path, to):
    export(logged, tmp_path / "out", to)
    build(tmp_path / "out", tmp_path / "again")
    assert open_source(tmp_path / "out").defaults["columns"]["per_episode"] == ["user"]
    first = loaded(tmp_path / "again")[0]
    assert (first.mdp_id, set(first.columns.user)) == ("a", {"A"})
    assert_same(first.columns.discount, np.full(3, 0.5, np.float32))
    assert_same(first.columns.action_probability, np.array([np.nan, 0.5, 0.5], np.float32))
    assert list(first.columns.step_sequence_number) == [0, 10, 20]
    assert first.columns.step_possible_actions_mask.tolist() == [[True, False], [True, True], [True, True]]
    assert list(map(json.loads, first.columns.seen)) == [[], ["z"], ["z", "z"]]


@pytest.mark.parametrize("to", TARGETS)
@pytest.mark.parametrize(
    "name", ["envlogger/pendulum_unfinished", "imitation/cartpole_random_hf3", "rlds/cartpole_flat"]
)
def test_a_corpus_set_survives_an_export(corpus, tmp_path, name, to):
    build(corpus / name, tmp_path / "first")
    export(tmp_path / "first", tmp_path / "out", to)
    rows, original = rows_of(tmp_path / "out"), rlprep.load(tmp_path / "first").episodes()
    assert_same(list(episodes_of(rows).values()), list(map(as_sample, original)))
    if name.startswith("imitation"):
        assert rows["info"].drop_null().to_pylist() == [text for each in original for text in each.columns.info]


def test_parts_of_an_observation_are_picked_and_joined(built, tmp_path):
    with pytest.raises(InputError, match=r"arm.angles, arm.grip, task.\n.*--observation"):
        export(built / "parts", tmp_path / "out", "imitation")
    for picked, message in [(["leg"], 'no part "leg"'), (["arm", "task"], "task is not")]:
        with pytest.raises(InputError, match=message):
            export(built / "parts", tmp_path / "out", "imitation", picked)
    assert not list(tmp_path.iterdir())

    wanted = by_split(built, "parts")["train"][0]["obs"]
    export(built / "parts", tmp_path / "one", "imitation", ["observation.image"])
    assert_same(episodes_of(rows_of(tmp_path / "one" / "train"))["0"]["obs"], wanted["image"])

    arguments = [
        str(built / "parts"),
        str(tmp_path / "two"),
        "--to",
        "imitation",
        "--observation",
        "arm.grip",
        "arm.angles",
    ]
    result = CliRunner().invoke(app, ["export", *arguments])
    assert result.exit_code == 0 and "valid: " in result.stdout
    joined = np.column_stack([wanted["arm"]["grip"], wanted["arm"]["angles"]])
    assert_same(episodes_of(rows_of(tmp_path / "two" / "train"))["0"]["obs"], joined)


def test_an_export_needs_an_episodes_table_and_an_empty_folder(built, tmp_path):
    path = write_hdf5(tmp_path / "flat.hdf5", samples.d4rl_arrays(samples.episodes(2)))
    rlprep.build({"input": {"path": path}, "output": {"path": tmp_path / "plain"}, "checks": {"enabled": False}})
    with pytest.raises(InputError, match=r"no episodes table.*\n.*output.tables=\[transitions, episodes\]"):
        export(tmp_path / "plain", tmp_path / "out", "rlds")
    with pytest.raises(InputError, match="not empty"):
        export(built / "vectors", tmp_path, "rlds")
    with pytest.raises(InputError, match="imitation, rlds, minari"):
        export(built / "vectors", tmp_path / "out", "d4rl")


def test_episode_metadata_may_not_change(tmp_path):
    build(log(), tmp_path / "built", columns={"keep": ["page"], "per_episode": ["page"]})
    with pytest.raises(InputError, match='"page" changes within an episode'):
        export(tmp_path / "built", tmp_path / "out", "rlds")


def from_rlds(episode):
    steps = episode["steps"]
    count = len(steps["is_last"])
    assert steps["is_first"].tolist() == [at == 0 for at in range(count)]
    assert steps["is_last"].tolist() == [at == count - 1 for at in range(count)]
    terminated = bool(steps["is_terminal"][-1])
    assert steps["discount"][:-1].tolist() == [1] * (count - 2) + [0 if terminated else 1]
    if isinstance(steps["observation"], dict):
        steps["observation"]["task"] = np.array([text.decode() for text in steps["observation"]["task"]], object)
    rewards = steps["reward"][:-1] if "reward" in steps else None
    return {"obs": steps["observation"], "acts": steps["action"][:-1], "rews": rewards, "terminated": terminated}


@pytest.mark.engine
@pytest.mark.parametrize("to", TARGETS)
def test_the_real_library_opens_an_export(peer, own, built, logged, tmp_path, to):
    build(own / "textworld", tmp_path / "built-text")
    datasets = {name: built / name for name, target in CASES if target == to}
    jobs = {}
    for name, dataset in (datasets | {"logged": logged, "text": tmp_path / "built-text"}).items():
        picked = ["observation"] if (name, to) == ("text", "imitation") else []
        for split in export(dataset, tmp_path / name, to, picked).episodes:
            folder = tmp_path / name / {"rlds": "", "imitation": split, "minari": f"{split}-v0"}[to]
            jobs[name, split] = ("read_rlds", folder, split) if to == "rlds" else ("read", folder)
    results = peer("tfds" if to == "rlds" else to, jobs)

    for name in datasets:
        for split, wanted in by_split(built, name).items():
            episodes, about = results[name, split]
            assert about == ABOUT
            for found, given in zip(map(from_rlds, episodes) if to == "rlds" else episodes, wanted, strict=True):
                found.pop("infos", None)
                if to == "minari" and given["rews"] is None:
                    given = given | {"rews": np.zeros(len(given["acts"]))}
                assert_same(found, given, dtypes=to == "rlds")

    longest = max(
        results["logged", "train"][0], key=lambda each: len(each.get("acts", each.get("steps", {}).get("action")))
    )
    if to == "rlds":
        assert (longest["mdp_id"], longest["user"]) == (b"a", b"A")
        assert longest["steps"]["page"]["depth"][:-1].tolist() == [0, 1, 2]
    elif to == "minari":
        assert longest["infos"]["page"]["depth"][1:].tolist() == [0, 1, 2]
    else:
        assert [info["page"]["depth"] for info in longest["infos"]] == [0, 1, 2]

    for found, wanted in zip(
        results["text", "valid"][0], rlprep.load(tmp_path / "built-text", "valid").episodes(), strict=True
    ):
        actions = [text.decode() for text in found["steps"]["action"][:-1]] if to == "rlds" else list(found["acts"])
        assert actions == list(wanted.acts)


@pytest.mark.engine
def test_formats_are_written_to_an_object_store_and_read_from_it(own, built, s3):
    bucket = s3.uri
    for to in TARGETS:
        export(built / "vectors", f"{bucket}/{to}", to)
        found = episodes_of(rows_of(f"{bucket}/{to}")).values()
        assert_same(list(found), [each for episodes in by_split(built, "vectors").values() for each in episodes])
    for name in ("envlogger", "imitation-npz", "minari-arrow-v0"):
        fs.copy_files(str(own / name), f"{bucket}/sets/{name}")
        assert rows_of(f"{bucket}/sets/{name}") == rows_of(own / name)
