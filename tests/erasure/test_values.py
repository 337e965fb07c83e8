"""Which values match which rows, and what becomes of the rest of the dataset."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.pipelines.stages import write
from tests.erasure.traces import assert_whole, traces
from tests.incremental.project import Project, click, counts, ds, last
from tests.incremental.project import step as timed_step
from tests.support import build, step, write_lines
from tests.test_docs import blocks, shell

QUICK = {"checks": {"enabled": False}}
BOTH = {"tables": ["transitions", "episodes"]}


def ids_in(built):
    return {row["mdp_id"] for row in built.table()}


def test_only_the_files_with_its_rows_are_rewritten_and_the_order_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "ROW_GROUP_BYTES", 400)
    rows = [
        step(f"e{at}", number, image=[[at, number], [1, 2]], tags=[f"t{at}"] * number, seen=at)
        for at in range(40)
        for number in range(2)
    ]
    types = {"image": pa.list_(pa.list_(pa.uint8(), 2), 2), "seen": pa.timestamp("s")}
    table = pa.Table.from_pylist(rows)
    table = pa.table({name: table[name].cast(types.get(name, table[name].type)) for name in table.column_names})
    columns = {"observations": ["image"], "keep": ["tags", "seen"]}
    built = build(tmp_path, table, columns=columns, output=BOTH | {"shard_rows": 20}, **QUICK)
    before, shards = {name: built.table(name) for name in BOTH["tables"]}, built.manifest.shards
    holding = {each for each in shards if "e7" in pq.read_table(tmp_path / each.path)["mdp_id"].to_pylist()}
    assert min(pq.ParquetFile(tmp_path / each.path).num_row_groups for each in holding) > 2

    assert rlprep.forget(tmp_path, ["t7"], "TAGS").files == len(holding) < len(shards) / 2
    assert set(shards) - set(built.manifest.shards) == holding
    for name, old in before.items():
        assert built.table(name) == [row for row in old if row["mdp_id"] != "e7"]
    loaded = rlprep.load(tmp_path).to_arrow()["mdp_id"].to_pylist()
    assert loaded == [row["mdp_id"] for row in built.table()]
    assert_whole(tmp_path)


def test_wide_vectors_keep_their_rows(tmp_path):
    state = np.random.default_rng(0).random((50, 100), np.float32)
    built = build(tmp_path, [step(f"e{at}", 0, state=own.tolist()) for at, own in enumerate(state)], **QUICK)
    before = built.table()
    rlprep.forget(tmp_path, [before[at]["mdp_id"] for at in (0, 7, 8, 49)])
    assert built.table() == before[1:7] + before[9:49]


def test_a_forgotten_value_becomes_unseen_in_the_transform_and_in_other_episodes(tmp_path):
    def state(friend):
        return {"friend": friend, "likes": {friend: 2.0}, "x": 0.5}

    people = ["ann_secret", "bob", "cy3"]
    rows = [
        step(name, number, people[number], state=state(friend), met=[friend, "bob"])
        for name, friend in zip(people, ["bob", "ann_secret", "bob"], strict=True)
        for number in range(2)
    ]
    spec = {"features": {"ids": {"met": {"length": 2}}, "normalize": True}, "output": BOTH, **QUICK}
    built = build(tmp_path / "out", rows, **spec)
    shutil.copy(built.path / "features.json", tmp_path / "old.json")
    width = len(built.manifest.features)

    assert rlprep.forget(built.path, ["ann_secret"]).unseen == 4
    assert traces(built.path, "ann_secret") == []
    transform = rlprep.FeatureTransform.load(built.path)
    assert (len(transform.names), transform.names) == (width, built.manifest.features)
    assert [name.partition("-")[0] for name in transform.names[:2]] == ["friend=forgotten", "friend=bob"]
    row = built.rows["bob/0"]
    assert row["state_features"] == transform([state("ann_secret")])[0].tolist()
    assert row["state_features_presence"] == transform.presence([state("ann_secret")])[0].tolist()
    assert row["met_ids"] == transform.ids([{"met": ["ann_secret", "bob"]}])["met"][0].tolist() == [1, 3]

    erased = [built.table(name) for name in BOTH["tables"]]
    shutil.copy(built.path / "features.json", tmp_path / "new.json")
    build(built.path, rows, **spec | {"features": spec["features"] | {"from": tmp_path / "new.json"}})
    assert [built.table(name) for name in BOTH["tables"]] == erased
    for features in ({}, {"from": tmp_path / "old.json"}):
        build(built.path, rows, **spec | {"features": spec["features"] | features}, actions={"names": people})
        assert traces(built.path, "ann_secret") == []
        assert ids_in(built) == {"bob", "cy3"}


@pytest.mark.parametrize(
    ("actions", "chosen", "offered"),
    [
        ({}, "ann_secret", ["ann_secret", "bob"]),
        ({"slate": True}, ["ann_secret", "bob"], ["ann_secret", "bob"]),
        ({}, {"to": "ann_secret", "n": 1}, [{"to": "ann_secret", "n": 1}, {"to": "bob", "n": 2}]),
    ],
)
def test_a_value_in_the_actions_and_the_carried_rows_of_others(tmp_path, actions, chosen, offered):
    def row(make, name, number, hour):
        state = {"friend": "ann_secret", "x": number}
        return make(name, number, hour, action=chosen, possible_actions=offered, state_features=state, met="ann_secret")

    project = Project(tmp_path, actions=actions, features={"ids": {"met": {}}}, output=BOTH, **QUICK)
    carried = [row(timed_step, name, 0, 23) for name in ("open", "ann_secret")]
    project.night(1, [row(last, "done", 0, 1), *carried])
    rlprep.forget(project.dataset, ["ann_secret"])
    assert traces(project.dataset, "ann_secret") == []

    ledger = project.night(2, [carried[0], row(last, "open", 1, 25), row(last, "new", 0, 25)]).ledger
    assert counts(ledger) == {"read": 3, "carried_in": 1, "duplicate": 1, "published": 3}
    rows = project.transitions()
    assert rows["done", 0] | {"mdp_id": "new"} == rows["new", 0]
    project.build(1)
    assert (project.transitions(), project.stale) == (rows, [])
    assert traces(project.dataset, "ann_secret") == []


def test_a_short_value_counts_only_under_its_own_name(tmp_path):
    rows = [step(at, 0, at, user=at, item=3 - at, state={"3": 1.0, "tier": f"{at}x"[0]}) for at in range(4)]
    spec = {"features": {"ids": {"user": {}, "item": {}}}, "columns": {"keep": ["user"], "types": {"tier": "string"}}}
    built = build(tmp_path, rows, **spec, **QUICK)
    before, transform = built.rows, built.features
    assert rlprep.forget(tmp_path, [3], "user").rows["transitions"] == 1
    assert built.rows == {key: row for key, row in before.items() if key != "3/0"}
    transform["ids"]["user"]["values"][3] = ""
    assert built.features == transform


def test_a_value_that_only_resembles_it_stays(tmp_path):
    users = ["user-100", "user-1001", "s3", "7"]
    rows = [step(f"{user}/{paid}", 0, reward=paid, user=user, tier="7") for user in users for paid in (1, None)]
    log = write_lines(tmp_path / "s3/7/user-1001.jsonl", rows)
    log.write_text(log.read_text() + '{"user": "user-1001"\n{"user":%20user-100x\n')
    built = build(tmp_path / "out", input={"path": log, "filter": "tier = '7'"}, columns={"keep": ["user"]}, **QUICK)
    spec = built.manifest.spec
    rlprep.forget(built.path, ["user-100", "s3", "7"], "user")
    assert (ids_in(built), built.manifest.spec) == ({"user-1001/1"}, spec)
    rows = pq.read_table(built.path / built.manifest.shards_of("quarantine")[0].path).to_pylist()
    assert {row["file"] for row in rows} == {str(log)}
    left = [row["mdp_id"] or row["text"] for row in rows]
    assert left == ["user-1001/None", '{"user": "user-1001"', "(forgotten)"]


def test_a_notice_names_a_numeric_enum_that_keeps_the_value(tmp_path):
    rows = [step(f"e{at}", 0, robot=at, state={"robot": at}) for at in (11, 12, 13)]
    spec = {"columns": {"keep": ["robot"]}, "features": {"normalize": True}, **QUICK}
    build(tmp_path, rows, **spec)
    assert ["names a column of robot" in each for each in rlprep.forget(tmp_path, [12], "robot").notices] == [True]
    assert build(tmp_path, rows, **spec).manifest.features == ["robot=11", "robot=13"]


@pytest.mark.parametrize(
    ("columns", "ann", "bob", "is_cut"),
    [
        ({"mdp_id": ["visit", "user"]}, 7, 8, True),
        ({"mdp_id": ["user", "visit"], "keep": ["user"]}, "an|n\\", "an", False),
        ({"keep": ["user"]}, "ann_secret", "ann_secret-jones", False),
    ],
)
def test_an_id_that_is_made_of_the_value(tmp_path, columns, ann, bob, is_cut):
    def of(user, visit):
        return {"mdp_id": f"{user}-{visit}", "user": user, "visit": visit}

    def stored(project):
        """The ids in each kind of file."""
        found = {name: [row["mdp_id"] for row in project.table(name)] for name in ("transitions", "quarantine")}
        for shard in project.manifest.shards_of("memory") + project.manifest.shards_of("carry"):
            ids = pa.ipc.open_stream((project.dataset / shard.path).read_bytes()).read_all()["id"].to_pylist()
            found.setdefault(shard.table, []).extend(ids)
        return {name: sorted(ids) for name, ids in found.items()}

    # Published, quarantined, with no transition, too long and carried; and rewards with no step, of which one is bad.
    steps = [
        last(None, 0, 1) | of(ann, 1),
        last(None, 0, 1, action=None) | of(ann, 2),
        timed_step(None, 0, 1) | of(ann, 3),
    ]
    steps += [timed_step(None, at, 1) | of(ann, 4) for at in range(3)] + [timed_step(None, 0, 23) | of(ann, 5)]
    rewards = [click(None, 2) | of(ann, 6), click(None, 23.5) | of(ann, 8), click(None, 2, None) | of(ann, 9)]
    others = [last(None, 0, 1) | of(bob, 7), timed_step(None, 0, 23) | of(bob, 1)], [click(None, 23.5) | of(bob, 1)]
    episodes = {"max_steps": 2, "cut": {"flags": is_cut}}
    spec = {"columns": columns, "rewards": {"window": "2h"}, "episodes": episodes, **QUICK}
    project, clean = Project(tmp_path / "erased", **spec), Project(tmp_path / "clean", **spec)
    project.night(1, steps + others[0], rewards + others[1])
    clean.night(1, *others)

    assert rlprep.forget(project.dataset, [ann], "user").unmatched == []
    assert stored(project) == stored(clean)
    assert_whole(project.dataset)
    again = project.build(1)
    assert (again.ledger["filtered"], again.reward_ledger["filtered"]) == (7, 3)
    assert not any("no longer keeps" in each for each in again.notices)
    assert stored(project) == stored(clean)


@pytest.mark.parametrize("user", [lambda number: f"user-{number}", lambda number: [5, number], float])
def test_a_column_finds_the_episodes_in_the_quarantine(tmp_path, user):
    rows = [
        step("visit_one", 0, user=user(1)),
        step("visit_one", 1, reward=None, user=None),
        step("ok", 0, user=user(2)),
    ]
    rows += [step("visit_two", None, state={}, user=user(1)), step("other", 0, reward=None, user=user(2))]
    built = build(tmp_path, rows, columns={"keep": ["user"]}, checks={"enabled": user is float})
    result = rlprep.forget(tmp_path, ["user-1", 1], "user")
    assert (len(result.unmatched), result.rows["quarantined"], built.manifest.latest.ledger["quarantined"]) == (1, 3, 1)
    assert traces(tmp_path, "visit_one", "visit_two") == []


def test_a_log_with_no_ids(tmp_path):
    rows = [step(None, 0, reward=at, user=f"user-{at % 3}.") for at in range(9)]
    spec = {"columns": {"mdp_id": None, "keep": ["user"]}, **QUICK}
    built = build(tmp_path, rows, **spec)
    digest = next(row["mdp_id"] for row in built.table() if row["reward"] == 0)
    assert rlprep.forget(tmp_path, ["user-1."], "user").episodes == 3
    assert rlprep.forget(tmp_path, [digest]).episodes == 1
    erased = built.table()
    assert counts(build(tmp_path, rows, **spec).result.ledger) == {"read": 9, "published": 5, "filtered": 4}
    assert built.table() == erased
    assert traces(tmp_path, "user-1.", digest) == []


@pytest.mark.parametrize("user", [lambda name: name, lambda name: ["x", name]])
def test_a_column_that_is_no_longer_kept_still_filters(tmp_path, user):
    rows = [step(f"e{at}", number, user=user(at) if number else None) for at in "ab" for number in range(2)]
    build(tmp_path, rows, columns={"keep": ["user"]}, **QUICK)
    rlprep.forget(tmp_path, ["a"], "user")
    built = build(tmp_path, rows, **QUICK)
    assert (ids_in(built), built.result.ledger["filtered"]) == ({"eb"}, 2)
    assert any("no longer keeps" in notice for notice in built.result.notices)


def test_the_episodes_table_alone_and_a_dataset_that_loses_every_row(tmp_path):
    rows = [step(name, number, terminated=False) for name in ("one", "two") for number in range(3)]
    built = build(tmp_path, rows, output={"tables": ["episodes"]}, **QUICK)
    rlprep.forget(tmp_path, ["one"])
    assert counts(built.manifest.latest.ledger) == {"read": 6, "published": 2, "no_next_state": 1, "filtered": 3}
    rlprep.forget(tmp_path, ["two"])
    assert (len(rlprep.load(tmp_path).episodes()), built.manifest.shards) == (0, [])
    assert_whole(tmp_path)


def test_a_file_that_is_named_after_the_id(tmp_path):
    (tmp_path / "logs").mkdir()
    for name in ("secret_robot", "other"):
        lines = [json.dumps(step(None, number)) for number in range(2)]
        (tmp_path / f"logs/{name}.jsonl").write_text("\n".join([*lines, '{"cut']))
    spec = {"input": {"path": sorted(tmp_path.glob("logs/*"))}, "columns": {"mdp_id": "_file"}, **QUICK}
    built = build(tmp_path / "out", **spec)
    rlprep.forget(built.path, ["secret_robot.jsonl"])
    assert traces(built.path, "secret_robot") == []
    assert counts(build(built.path, **spec).result.ledger) == {
        "read": 6,
        "published": 2,
        "quarantined": 2,
        "filtered": 2,
    }
    assert traces(built.path, "secret_robot") == []


def test_rewards_whose_key_is_the_value(tmp_path):
    project = Project(tmp_path, columns={"keep": ["user"]}, rewards={"key": "user", "window": "2h"}, **QUICK)
    steps = [last("a", 0, 1, user="ann_secret"), last("b", 0, 1, user="bob"), last("c", 0, 23, user="ann_secret")]
    project.night(1, steps, [click(None, hour, user=user) for hour in (2, 23.5) for user in ("ann_secret", "bob")])
    marks = sum(shard.rows for shard in project.manifest.shards_of("marks"))
    rlprep.forget(project.dataset, ["ann_secret"], "user")
    assert traces(project.dataset, "ann_secret") == []
    assert sum(shard.rows for shard in project.manifest.shards_of("marks")) == marks - 2
    result = project.night(2, [last("d", 0, 25, user="bob")], [click(None, 47.5, user="ann_secret")])
    assert (result.reward_ledger["filtered"], result.reward_ledger["carried_out"]) == (1, 0)


def test_an_id_that_is_yet_to_come_and_a_day_that_really_is_stale(tmp_path):
    project = Project(tmp_path, **QUICK)
    project.night(1, [last("a", 0, 1), timed_step("secret", 0, 23), timed_step("b", 0, 23)])
    project.night(2, [last("secret", 1, 25), last("b", 1, 25)])
    assert rlprep.forget(project.dataset, ["secret", "later"]).unmatched == [2]
    assert counts(project.night(3, [last("later", 0, 50)]).ledger) == {"read": 1, "filtered": 1}
    again = rlprep.forget(project.dataset, ["secret", "later"])
    assert (again.is_new, again.version, again.forgotten_before, again.dropped_versions) == (False, 4, 2, [])
    project.build(1)
    assert not project.stale
    project.night(1, [last("a", 0, 1), timed_step("b", 0, 23, reward=5)])
    assert project.stale == [ds(2), ds(3)]


@pytest.mark.parametrize("kind", ["episodes", "continuing"])
def test_a_dataset_of_format_1(tmp_path, kind):
    project = Project(shutil.copytree(Path(__file__).parents[1] / "released/format-1" / kind, tmp_path / "old"))
    rlprep.forget(project.dataset, ["open0", "done10"], "note")
    assert traces(project.dataset, "open0", "done1") == []
    for day in (2, 1):
        rlprep.build(project.home / "spec.json", date=ds(day))
    assert project.published().keys() == {"done0", "done2", "done3", "delayed"}
    assert_whole(project.dataset)


@pytest.mark.engine
def test_the_manual(tmp_path, monkeypatch):
    printed = shell(*blocks("docs/erasure.md", "sh"), tmp_path)
    assert blocks("docs/erasure.md", "text")[0] in printed
    monkeypatch.chdir(tmp_path)
    exec(*blocks("docs/erasure.md", "python"), {})
