"""A published dataset with an episodes table is an input, and gives its raw values."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

from rlprep import InputError
from rlprep.pipelines.planning.infer import Inference
from tests.days_and_whole import assert_days_equal_the_whole, by_key
from tests.formats.helpers import rows_of
from tests.support import build, step, write_lines

SPLITS = {"fractions": {"train": 0.6, "valid": 0.4}}
SEEDS = 16
NAMES = ["up", "down", "left"]


def built(folder, source, **spec):
    """Build both tables from a list of rows or from a path."""
    data = source if isinstance(source, list) else None
    spec["input"] = ({} if data else {"path": source}) | spec.get("input", {})
    spec["output"] = {"tables": ["transitions", "episodes"]} | spec.get("output", {})
    return build(folder, data, workers=1, checks={"enabled": False}, **spec)


def assert_same_dataset(one, other):
    for table in ("transitions", "episodes"):
        wanted, found = (pq.read_table(each.path / table) for each in (one, other))
        assert len(wanted) and found.schema == wanted.schema
        for name in wanted.column_names:
            for row, pair in enumerate(zip(found[name].to_pylist(), wanted[name].to_pylist(), strict=True)):
                assert pair[0] == pair[1], (table, name, wanted["mdp_id"][row], pair)
    for key, wanted in one.features.items():
        assert other.features[key] == wanted, key


class RandomLog:
    """A log and its spec, with a seeded choice of each way in which logs differ."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.kind = ("names", "ids", "vectors", "maps", "scalar", "open", "slate", "open_slate")[seed % 8]
        self.shape = ("map", "vector", "columns", "map", "none")[seed % 5]
        self.has = {name: rng.random() < 0.6 for name in ("possible", "discount", "times", "next", "kept", "frames")}
        self.has["frames"] |= self.shape == "none"
        self.rows = [row for number in range(14) for row in self.episode(f"e{number}")]
        columns = {"mdp_id": "visit", "reward": {"click": 2, "cost": -0.5}}
        columns["keep"], columns["observations"] = (
            ["user", "tags", "item"] * self.has["kept"],
            ["frame"] * self.has["frames"],
        )
        if self.shape == "columns":
            names = ["z", "level", "city", "x", "likes"]
            columns["state_features"] = names
            columns |= (
                {"next_state_features": [f"next_{name}" for name in names]}
                if "next_z" in set().union(*self.rows)
                else {}
            )
        clock = {"clock": "sequence_number", "tick": "2s" if self.has["times"] else 2} if rng.random() < 0.5 else {}
        self.spec = {
            "columns": columns,
            "actions": {"open": self.kind.startswith("open"), "slate": self.kind.endswith("slate")},
            "returns": {"gamma": 0.9, "n_step": rng.choice([1, 3]), "horizon": rng.choice([None, 3])} | clock,
            "features": {
                "normalize": rng.choice([False, True, True, "states"]),
                "types": rng.choice([{}, {"x": "ENUM"}]),
            },
            "splits": rng.choice([{}, SPLITS, SPLITS | {"by": "region"}]),
            "seed": seed,
        }
        self.spec["features"]["ids"] = rng.choice([{}, {"item": {"min_count": 2}, "seen": {"length": 2}}])
        self.spec["features"]["method"] = rng.choice(["reagent", "reagent", "standard"])

    def state(self, prefix=""):
        rng = self.rng
        named = {"z": rng.gauss(0, 1e3), "level": rng.choice([0, 3, 7]), "x": rng.randrange(40)}
        named["city"] = rng.choice(["Oslo", "(1, 2)", "007", f"rare{rng.randrange(99)}"])
        named = {name: value for name, value in named.items() if name == "z" or rng.random() < 0.8}
        named |= {"likes": rng.sample(NAMES, rng.randrange(3))} if rng.random() < 0.8 else {}
        own = {f"{prefix}frame": [rng.randrange(9), 1]} if self.has["frames"] else {}
        own |= {f"{prefix}item": rng.randrange(30), f"{prefix}seen": rng.sample(range(20), rng.randrange(3))}
        if self.shape == "columns":
            return own | {prefix + name: value for name, value in named.items()}
        value = {"map": named, "vector": [named.get(name) for name in ("z", "level", "x")]}.get(self.shape)
        return own | ({f"{prefix}state_features": value} if value else {})

    def options(self):
        rng = self.rng
        if self.kind in ("vectors", "maps"):
            own = [[rng.gauss(0, 9), rng.choice([1, 4])] for _ in range(2)]
            return own if self.kind == "vectors" else [{"b": b, "a": a, "is": rng.choice(NAMES)} for a, b in own]
        return [rng.gauss(0, 9)] if self.kind == "scalar" else rng.sample([0, 2, 5] if self.kind == "ids" else NAMES, 2)

    def choice(self, options):
        rng = self.rng
        if not self.kind.endswith("slate"):
            return {"action": options[-1], "click": rng.random(), "action_probability": rng.choice([None, 0.3])}
        return {"action": options, "click": [rng.randrange(3), 0], "action_probability": [0.5, 0.3]}

    def episode(self, name):
        rng, has, number = self.rng, self.has, self.rng.randrange(5)
        length, ending = rng.randint(1, 5), rng.choice(["terminated", "truncated", None])
        final = rng.choice(["closing", "closing", "bare", "next" if has["next"] else None, None])
        shared = {"visit": name, "region": rng.randrange(6), "user": name.upper()}
        for place in range(length + (final in ("closing", "bare"))):
            number += rng.choice([1, 1, 4])
            time = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=number)
            row, options = shared | {"sequence_number": time if has["times"] else number}, self.options()
            row |= self.state() if place < length or final == "closing" else {}
            row |= {"possible_actions": options} if has["possible"] and rng.random() < 0.8 else {}
            if place < length:
                row |= self.choice(options) | {"cost": rng.randrange(4), "tags": [name] * place}
                row |= {"discount": rng.choice([None, 0.5, 0])} if has["discount"] else {}
                row |= {"info": rng.choice([{"at": place}, "word"]), "metrics": {"m": 0.1}} if has["kept"] else {}
            if place == length - 1:
                row |= {"terminated": ending == "terminated", "truncated": ending == "truncated"}
                row |= self.state("next_") if final == "next" else {}
            yield row


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("rlprep.pipelines.sources.parquet.CHUNK_BYTES", 2000)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_same_spec_gives_the_same_dataset(tmp_path, small_chunks, seed):
    log = RandomLog(seed)
    first = built(tmp_path / "first", log.rows, **log.spec)
    assert not first.result.quarantine
    assert_same_dataset(first, built(tmp_path / "second", first.path, **log.spec))


@pytest.mark.parametrize("seed", [1, 2, 3, 6])
def test_other_settings_give_what_the_raw_log_gives(tmp_path, seed):
    log = RandomLog(seed)
    first = built(tmp_path / "first", log.rows, **log.spec | {"splits": {}, "features": {"normalize": True}})
    other = {"returns": {"gamma": 0.5, "n_step": 2}, "splits": SPLITS, "seed": 99}
    raw = built(tmp_path / "raw", log.rows, columns=log.spec["columns"], actions=log.spec["actions"], **other)
    again = built(tmp_path / "again", first.path, **other)
    assert_same_dataset(raw, again)
    assert any("features.normalize: true" in each for each in again.result.notices)


def test_it_can_be_filtered_by_kept_columns_and_by_its_own(tmp_path):
    rows = [step(name, at, user=name.upper()) for name in "abcdef" for at in range(2 + (name == "b"))]
    rows += [step("a", 2, None, None)]
    first = built(tmp_path / "first", rows, columns={"keep": ["user"]}, splits=SPLITS)

    def ids(**where):
        result = built(tmp_path / "out", first.path, input={"where": where}, splits={"fractions": {"train": 1}})
        assert not result.result.quarantine
        return sorted(row["mdp_id"] for row in result.table("episodes"))

    assert ids(user=["A", "C"]) == ["a", "c"] and ids(length=[3]) == ["b"]
    assert ids(split=["valid"]) == sorted(row["mdp_id"] for row in first.table("episodes", "valid")) != []


def test_a_reward_log_is_not_added_twice(tmp_path):
    paid = write_lines(tmp_path / "paid.jsonl", [{"mdp_id": "a", "sequence_number": 1, "reward": 5}])
    first = built(tmp_path / "first", [step("a", 0), step("a", 1)], rewards={"path": paid})
    paid.unlink()
    assert built(tmp_path / "second", first.path, rewards={"path": paid}).column("reward") == [1, 6]
    more = write_lines(tmp_path / "more.jsonl", [{"mdp_id": "a", "sequence_number": 0, "reward": 2}])
    assert built(tmp_path / "third", first.path, rewards=[{"path": paid}, {"path": more}]).column("reward") == [3, 6]
    with pytest.raises(InputError, match=r"include those of .*paid"):
        built(tmp_path / "out", first.path, rewards={"path": paid, "combine": "max"})


def test_a_bandit_log_keeps_its_ids(tmp_path):
    rows = [{"x": at % 3, "steer": at / 7, "brake": 0.5, "reward": 1} for at in range(6)]
    columns = {"mdp_id": None, "state_features": ["x"], "action": ["steer", "brake"]}
    first = built(tmp_path / "first", rows * 2, columns=columns)
    assert_same_dataset(first, built(tmp_path / "second", first.path))


def test_a_wide_map_and_a_chosen_order_of_features(tmp_path, monkeypatch):
    monkeypatch.setattr("rlprep.pipelines.formats.dataset.features._MOST_FIELDS", 2)
    rows = [step("a", at, state={name: at, "unused": 1}) for at, name in enumerate("pqrp")]
    first = built(tmp_path / "first", rows, features={"names": ["r", "p", "never", "q"]})
    assert_same_dataset(first, built(tmp_path / "second", first.path))


def test_an_enum_gives_its_numbers_and_an_unseen_string_is_named(tmp_path):
    fitted = built(tmp_path / "fit", [step("a", 0, state={"x": 3, "s": "p"})])
    rows = [step("a", 0, state={"x": 3, "s": "p"}), step("a", 1, state={"x": 5, "s": "q"})]
    enums = built(tmp_path / "enums", rows, features={"normalize": True, "types": {"x": "ENUM"}})
    assert rows_of(enums.path)["state_features"].to_pylist() == [row["state_features"] for row in rows]
    first = built(tmp_path / "first", rows, features={"from": fitted.path})
    second = built(tmp_path / "second", first.path)
    assert second.manifest.features == ["s=(unseen)", "s=p", "x"]
    assert any('"s" had no column' in notice for notice in second.result.notices)


def test_the_newest_version_is_read_and_never_the_mirror(tmp_path):
    built(tmp_path / "first", [step("old", 0)])
    first = built(tmp_path / "first", [step("new", 0)])
    for file in (first.path / "episodes").rglob("*.parquet"):
        file.unlink()
    assert built(tmp_path / "out", first.path).column("mdp_id") == ["new"]
    assert built(tmp_path / "out", first.path, input={"version": 1}).column("mdp_id") == ["old"]


def test_several_datasets_are_read_together(tmp_path):
    one, two = (built(tmp_path / name, [step(name, 0, name, state={name: 1})]).path for name in "ab")
    both = built(tmp_path / "out", one, input={"path": [one, two]})
    assert (both.manifest.actions, both.column("state_features")) == (["a", "b"], [[1, 0], [0, 1]])
    other = built(tmp_path / "c", [step("c", 0, 0.5)]).path
    with pytest.raises(InputError, match="differ in"):
        built(tmp_path / "out", one, input={"path": [one, other]})
    with pytest.raises(InputError, match="both a published dataset and logs"):
        built(tmp_path / "out", one, input={"path": [one, write_lines(tmp_path / "log.jsonl", [step("d", 0)])]})


def test_a_dated_dataset_is_read_whole(tmp_path):
    days = assert_days_equal_the_whole(tmp_path, [step(f"e{name}", at) for name in range(12) for at in range(3)])
    assert by_key(built(tmp_path / "out", days.path).table()) == by_key(days.table())
    with pytest.raises(InputError, match="Leave out --date"):
        built(tmp_path / "dated", days.path, date="2026-03-01")


def test_the_days_of_a_continuing_episode_join_up(tmp_path):
    rows = [step("u", at, reward=at, timestamp=f"2026-03-0{1 + at // 4}T12:0{at}:00Z") for at in range(8)]
    for day in (1, 2):
        write_lines(tmp_path / "log" / f"ds=2026-03-0{day}" / "log.jsonl", rows[day * 4 - 4 : day * 4])
    spec = {"episodes": {"continuing": True, "idle_timeout": "3d"}, "returns": {"horizon": 2}}
    days = built(tmp_path / "days", tmp_path / "log", date="2026-03-01..2026-03-02", **spec)
    again = built(tmp_path / "out", days.path, **spec)
    assert len(days.table("episodes")) == 2 and len(again.table("episodes")) == 1
    assert again.column("next_state_features") == days.column("next_state_features")


def test_the_chains_of_a_joined_log_stay_apart(tmp_path):
    rows = [step("a", at, next_state_features={"x": at + 0.5}, time_diff=1) for at in (0, 5)]
    first = built(tmp_path / "first", rows, episodes={"joined": True})
    again = built(tmp_path / "out", first.path)
    assert (again.column("mdp_id"), again.column("next_state_features")) == (["a#0", "a#5"], [[0.5], [5.5]])


def test_refusals_name_the_cause(tmp_path):
    bare = built(tmp_path / "bare", [step("a", 0)], output={"tables": ["transitions"]})
    with pytest.raises(InputError, match=r"no episodes table.*\n.*output\.tables"):
        built(tmp_path / "out", bare.path)
    first = built(tmp_path / "first", [step("a", 0)])
    with pytest.raises(InputError, match="both the input and the output"):
        built(first.path, first.path)
    with pytest.raises(InputError, match=r"only input\.path can name"):
        built(tmp_path / "out", [step("a", 0)], rewards={"path": first.path})
    shard = first.path / first.manifest.shards_of("episodes")[0].path
    shard.write_bytes(shard.read_bytes()[:-1] + b"2")
    with pytest.raises(InputError, match="checksum"):
        built(tmp_path / "out", first.path)
    shard.unlink()
    with pytest.raises(InputError, match="is missing"):
        built(tmp_path / "out", first.path)


@pytest.mark.parametrize("name", ["envlogger", "minari-hdf5-v0", "rlds-d4rl-v2", "textworld", "d3rlpy-1.1.1"])
def test_tensors_metadata_and_splits_of_a_format_survive(own, tmp_path, name):
    first = built(tmp_path / "first", own / name)
    second = built(tmp_path / "second", first.path)
    assert_same_dataset(first, second)
    assert second.result.ledger["published"] == first.result.ledger["published"]
    assert second.manifest.spec["columns"]["per_episode"] == first.manifest.spec["columns"]["per_episode"]


def test_expressions_and_lookups_are_not_applied_twice(tmp_path):
    items = write_lines(
        tmp_path / "items.jsonl", [{"action": name, "price": at + 0.5} for at, name in enumerate(NAMES)]
    )
    rows = [step(name, at, NAMES[at], possible_actions=NAMES, bot=name == "c") for name in "abc" for at in range(2)]
    spec = {
        "input": {"derive": {"reward": "reward * 2"}, "filter": "not bot"},
        "lookups": {"item": {"path": items, "key": "action"}},
        "actions": {"lookup": "item"},
        "features": {"normalize": True},
    }
    first = built(tmp_path / "first", rows, **spec)
    assert first.column("reward") == [2] * 4
    assert_same_dataset(first, built(tmp_path / "second", first.path, **spec))
    changed = built(tmp_path / "third", first.path, input={"derive": {"reward": "reward + state_features.x"}})
    assert changed.column("reward") == [2, 3] * 2


def test_a_dataset_of_an_earlier_release_says_what_it_lacks(tmp_path, monkeypatch):
    rows = [step("a", 0, 0.5, possible_actions=[0.5, 2.5], truncated=True), step("a", 7, None, None)]
    with monkeypatch.context() as earlier:
        earlier.setattr(
            Inference, "layout", lambda self, own=Inference.layout: replace(own(self), stores_for_rebuilds=False)
        )
        first = built(tmp_path / "first", rows, features={"normalize": True})
    with pytest.raises(InputError, match=r"columns\.possible_actions: null"):
        built(tmp_path / "out", first.path)
    again = built(tmp_path / "out", first.path, columns={"possible_actions": None})
    assert (again.column("next_state_features"), again.column("time_diff")) == ([[7]], [1])
    assert any("one tick after" in notice for notice in again.result.notices)


@pytest.mark.parametrize(("given", "is_named"), [({}, True), ({"seed": 0}, False), ({"seed": 5}, False)])
def test_a_notice_names_a_seed_that_is_not_taken_over(tmp_path, given, is_named):
    quick = {"output": {"tables": ["transitions", "episodes"]}, "checks": {"enabled": False}}
    build(tmp_path / "first", [step("A", 0)], seed=5, **quick)
    again = build(tmp_path / "again", input={"path": tmp_path / "first"}, **quick, **given)
    assert any("to keep them, set seed: 5" in notice for notice in again.result.notices) == is_named
