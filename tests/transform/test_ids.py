import json
import random
from collections import Counter

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import rlprep
from rlprep import FeatureTransform
from rlprep.jobs.inspection import episode_facts, episode_text
from rlprep.jobs.summary import summary
from rlprep.pipelines.exports import export
from rlprep.pipelines.kernels import ids as kernels
from rlprep.pipelines.planning import sizing
from rlprep.storage import Folder
from rlprep.transform.ids import IdVocabulary
from rlprep.transform.values import ranked
from tests import support
from tests.days_and_whole import BOTH_TABLES, assert_days_equal_the_whole, by_key
from tests.logs import as_csv, refused
from tests.support import step

IDS = {"ids": {"user": {}, "seen": {"length": 3, "min_count": 2}}}
LOG = [
    step("A", 0, user=10, seen=["d", "c", "b", "a"]),
    step("A", 1, user=9, seen=["c", "b"]),
    step("A", 2, None, None, user=9, seen=["d"]),
    step("B", 0, user=None, seen=[]),
]


def build(path, data=None, workers=1, **spec):
    return support.build(path, data, workers, **{"features": IDS, "checks": {"enabled": False}} | spec)


def random_log(seed, episodes=24):
    rng = random.Random(seed)
    return by_key(
        step(f"e{name}", number, user=rng.choice([None, name * 7]), seen=[f"i{rng.randrange(60)}" for _ in range(size)])
        for name in range(episodes)
        for number, size in enumerate(rng.choices(range(6), k=4))
    )


def test_ids_worked_by_hand(tmp_path):
    built = build(tmp_path, LOG, output=BOTH_TABLES)
    assert (built.column("user_ids"), built.column("next_user_ids")) == ([[3], [2], [0]], [[2], [2], [0]])
    assert built.column("seen_ids") == [[3, 2, 1], [3, 2, 0], [0, 0, 0]]
    assert built.column("next_seen_ids") == [[3, 2, 0], [4, 0, 0], [0, 0, 0]]
    assert built.features["ids"]["seen"] == {"length": 3, "values": ["b", "c", "d"]}
    assert any("stored as 1: 1 of seen" in notice for notice in built.result.notices)
    episode = by_key(built.table("episodes"))[0]
    assert (episode["user_ids"], episode["raw_user_ids"]) == ([[3], [2], [2]], [["10"], ["9"], ["9"]])
    assert "c:3 b:2 (unseen):1" in episode_text(built.manifest, episode_facts(Folder(tmp_path), built.manifest, "A"))
    assert "seen: 3 known, length 3" in summary(built.manifest, built.manifest.latest, str(tmp_path))

    data = rlprep.load(tmp_path)
    (batch,) = data.batches(9)
    assert (batch.seen_ids.shape, batch.next_seen_ids.dtype) == ((3, 3), np.int64)
    assert data.transform.id_sizes == {"user": 4, "seen": 5}
    (padded,) = data.episodes().batches(2, padded=True)
    assert padded.seen_ids.shape == (2, 3, 3)
    assert {each.mdp_id: each.obs.user_ids.tolist() for each in data.episodes()} == {"A": [[3], [2], [2]], "B": [[0]]}


def test_ids_equal_the_same_work_done_in_python_and_in_serving(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 4000)
    rows = random_log(0)
    spec = {"splits": {"fractions": {"train": 0.6, "valid": 0.4}}, "returns": {"n_step": 2}}
    built = build(tmp_path, pa.Table.from_pylist(rows), 2, output={"shard_rows": 30}, **spec)
    in_train = {row["mdp_id"] for row in built.table(split="train")}
    transform = FeatureTransform.load(tmp_path)
    for name, length, least in (("user", 1, 1), ("seen", 3, 2)):
        logged = [row[name] if name == "seen" else [row[name]] * (row[name] is not None) for row in rows]
        counts = Counter(
            each for row, own in zip(rows, logged, strict=True) if row["mdp_id"] in in_train for each in own
        )
        numbers = {each: at for at, each in enumerate(sorted(key for key in counts if counts[key] >= least), 2)}
        want = [([numbers.get(each, 1) for each in own[-length:]] + [0] * length)[:length] for own in logged]
        assert built.column(f"{name}_ids") == want and 1 in np.array(want)
        following = [want[at + 2] if at % 4 < 2 else [0] * length for at in range(len(want))]
        assert built.column(f"next_{name}_ids") == following
        table = pa.Table.from_pylist(rows)
        for given in (rows, iter(rows), table, table.to_pandas()):
            assert transform.ids(given)[name].tolist() == want


def test_the_days_equal_one_build(tmp_path):
    days = assert_days_equal_the_whole(tmp_path, random_log(1), features=IDS)
    first = rlprep.load(days.path, version=1).transform
    assert first.id_sizes == FeatureTransform.load(days.path).id_sizes and [1] in days.column("user_ids")


def test_features_from_brings_its_ids_along_in_their_stored_order(tmp_path):
    stored = build(tmp_path / "first", LOG).features
    stored["ids"]["user"]["values"] = ["", "10", "7"]
    (file := tmp_path / "features.json").write_text(json.dumps(stored))
    log = [step("A", at, user=user, seen=["b"]) for at, user in enumerate([7, 9, 10])]
    built = build(tmp_path / "second", log, features={"from": file})
    assert built.column("user_ids") == FeatureTransform.load(file).ids(log)["user"].tolist() == [[4], [1], [3]]
    assert (built.column("seen_ids")[0], built.features["ids"]) == ([2, 0, 0], stored["ids"])


def test_lists_written_as_text(tmp_path):
    rows = random_log(2, 6)
    (tmp_path / "json.csv").write_text(as_csv(rows))
    pa.Table.from_pylist(rows).to_pandas().to_csv(tmp_path / "pandas.csv", index=False)
    duckdb.from_arrow(pa.Table.from_pylist(rows)).write_csv(str(tmp_path / "duckdb.csv"))
    clean = build(tmp_path / "clean", rows).rows
    for file in list(tmp_path.glob("*.csv")):
        assert build(tmp_path / file.stem, input={"path": file}).rows == clean, file
    with refused("looks like a list"):
        build(tmp_path / "cut", [step("A", 0, user=1, seen="[1 2 ... 9]")])


def test_an_id_is_no_state_feature_unless_it_is_listed(tmp_path):
    log = [step("A", 0, state={"x": 1, "user": 5})]
    built = build(tmp_path / "map", log, features={"ids": {"state_features.user": {}}})
    assert (built.manifest.features, built.column("state_features.user_ids")) == (["x"], [[2]])
    for rows in (log, [log[0]["state_features"]]):
        assert FeatureTransform.load(built.path).ids(rows)["state_features.user"].tolist() == [[2]]
    flat = [{"mdp_id": 1, "sequence_number": 0, "action": "a", "reward": 1, "x": 1, "user": 5, "seen": ["a"]}]
    for columns, features in (("*", ["x"]), (["x", "user"], ["x", "user"]), (None, [])):
        assert build(tmp_path / "flat", flat, columns={"state_features": columns}).manifest.features == features


def test_logged_next_ids(tmp_path):
    log = [step("A", 0, user="a", next_user="b", seen=["s"], next_state_features={"x": 1})]
    for joined in (False, True):
        built = build(tmp_path, log, episodes={"joined": joined})
        assert (built.column("next_user_ids"), built.column("next_seen_ids")) == ([[3]], [[0, 0, 0]])
        assert any('no column "next_seen"' in notice for notice in built.result.notices)


def test_next_ids_beside_next_columns(tmp_path):
    log = [step("A", 0, x=1, x2=2, user="a", next_user="b", seen=["s"])]
    built = build(tmp_path, log, columns={"state_features": ["x"], "next_state_features": ["x2"]})
    assert built.column("next_user_ids") == [[3]]


def test_refusals(tmp_path):
    with refused('no column "seen".*features.ids'):
        build(tmp_path, [step("A", 0, user=1)])
    with refused("has a column of that name"):
        build(tmp_path, [LOG[0] | {"user_ids": 1}], columns={"keep": ["user_ids"]})
    build(tmp_path, LOG)
    for rows, cause in (({"user": 1}, "list of rows"), (pa.table({"x": [1]}), "no column"), ([{"user": {}}], "an id")):
        with refused(cause):
            FeatureTransform.load(tmp_path).ids(rows)


@pytest.mark.parametrize(
    "values",
    [
        ["10", "9", "-3", "09", "-0", "0"],
        ["1" * 39, "2", "-" + "9" * 38],
        ["10", "9", "é", "Z", "\U0001f600", "\uffff"],
    ],
)
def test_ids_are_ranked_as_features_are(values):
    assert kernels.IdCounts.of(pa.array(values)).vocabulary(1, 1).values == ranked(values)


def test_ids_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(kernels, "hash_values", lambda array, _: np.zeros(len(array), np.uint64))
    index = kernels.IndexedIds.index(IdVocabulary.of(1, ["b", "a", "c"]))
    assert index.numbers(pa.array(["c", "x", "a", "b", "c"])).tolist() == [4, 1, 3, 2, 4]


def test_exports_and_the_report_have_the_ids(tmp_path):
    built = build(tmp_path / "data", LOG, output=BOTH_TABLES, checks={"enabled": True})
    assert "Ids for embeddings" in (built.path / built.manifest.latest.files["report"]).read_text()
    assert export(built.path, tmp_path / "rlds", "rlds").steps == {"train": 3}
    export(built.path, tmp_path / "imitation", "imitation", ["user_ids"])
    (file,) = (tmp_path / "imitation").rglob("*.arrow")
    assert [[3], [2], [2]] in pa.ipc.open_stream(file.read_bytes()).read_all()["obs"].to_pylist()
