"""The formats' own libraries write what the corpus lacks, and rlprep must read back what they were given."""

import numpy as np
import pytest

from rlprep import InputError
from rlprep.infos import decode_info
from tests.formats import samples
from tests.formats.helpers import assert_same, build, episodes_of, loaded, notices_of, open_source, rows_of
from tests.formats.samples import tensor

pytestmark = pytest.mark.engine

DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64"]
WRITER_OPTIONS = ["transpose,brotli:6,chunk_size:4K", "transpose,zstd,chunk_size:50K,bucket_fraction:0.1"]
WRITER_OPTIONS += ["transpose,uncompressed", "transpose,snappy", "brotli:1,chunk_size:9K", "zstd", "uncompressed"]


def extremes(rng, steps, dtype, shape):
    """Values from the whole range of a type."""
    if dtype == "bool" or dtype.startswith("float"):
        values = rng.normal(size=(steps, *shape))
        return values > 0 if dtype == "bool" else values.astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (steps, *shape), dtype, endpoint=True)


def of_every_type(rng, steps):
    tensors = {dtype: extremes(rng, steps, dtype, (2, 3)) for dtype in DTYPES}
    return {"tensors": tensors, "scalars": {dtype: extremes(rng, steps, dtype, ()) for dtype in DTYPES}}


def pictures(rng, steps):
    return {
        "rgb": samples.images(rng, steps, 8),
        "grey": extremes(rng, steps, "uint8", (5, 4, 1)),
        "deep": extremes(rng, steps, "uint16", (5, 4, 1)),
        "depth": extremes(rng, steps, "float32", (5, 4, 1)),
    }


VARIED = samples.episodes(
    12, (2, 30), lambda rng, steps: of_every_type(rng, steps) | {"big": samples.images(rng, steps, 80)}
)
PICTURED = samples.episodes(5, observe=pictures)
PLAIN = samples.episodes(6, (5, 9))
ANNOTATED = [
    each
    | {
        "infos": [
            {"at": at, "goal": np.full((2, 2), at)} | ({"lives": 0.5 if n else 3}) for at in range(len(each["obs"]))
        ]
    }
    | ({"metadata": {"score": n / 2 if n > 1 else n, "length": n, "mixed": "a" if n % 2 else 1}} if n else {})
    for n, each in enumerate(PLAIN)
]


def awkward(rng, steps):
    """These values start with zeros, which look the same in either byte order, or have no fixed width."""
    counts = {dtype: np.arange(steps).astype(dtype) for dtype in DTYPES}
    return {
        "scalars": counts,
        "vectors": {dtype: np.stack([values] * 2, axis=1) for dtype, values in counts.items()},
        "pair": (np.arange(steps) * 300, np.zeros((steps, 1), np.float32)),
        "by_number": {7: np.arange(steps) / 2},
    }


AWKWARD = samples.episodes(2, observe=awkward)


def robot_record(episode, number):
    """As robot datasets are: a struct action, and ragged or encoded extras."""
    count = len(episode["obs"])
    record = samples.rlds_record(
        episode | {"acts": {"arm": episode["obs"][:-1, :3], "open": episode["acts"] > 1}},
        tokens=[list(range(at)) for at in range(count)],
        pair=[["a", f"b{at}"] for at in range(count)],
        cloud=[np.full((at + 1, 2), at, np.float32) for at in range(count)],
        mesh=[np.full((at + 1, 1 + at % 2), at, np.int16) for at in range(count)],
        blob=[b"\xff\x00" * at for at in range(count)],
        timestamp=np.arange(count, dtype=np.float32),
    )
    if number % 2:
        record["steps"][-1] |= {"is_last": False, "is_terminal": False}
    else:
        record["steps"][-1] |= {"reward": 7.0}
    return record | {"episode_metadata": {"file_path": f"run{number}"}, "tags": ["x"] * number, "label": number % 2}


ROBOT_FEATURES = samples.rlds_features(
    tensor(np.float32, 8),
    {"arm": tensor(np.float32, 3), "open": tensor(np.bool_)},
    tokens=("Sequence", tensor(np.int32), {}),
    pair=("Sequence", ("Text", {}), {"length": 2}),
    cloud=tensor(np.float32, None, 2, encoding="zlib"),
    mesh=tensor(np.int16, None, None, encoding="bytes"),
    blob=tensor(np.str_),
    timestamp=tensor(np.float32),
) | {
    "episode_metadata": {"file_path": ("Text", {})},
    "tags": ("Sequence", ("Text", {}), {}),
    "label": ("ClassLabel", {"num_classes": 2}),
}


@pytest.fixture(scope="module")
def written(peer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    jobs = {options: ("write_envlogger", folder / options, VARIED, options, 5) for options in WRITER_OPTIONS}
    jobs["annotated"] = ("write_envlogger", folder / "annotated", ANNOTATED)
    jobs["awkward"] = ("write_envlogger", folder / "awkward", AWKWARD)
    jobs["killed"] = ("write_envlogger", folder / "killed", PLAIN, WRITER_OPTIONS[0], 100, True)
    for encoding in ("none", "bytes", "zlib"):
        shapes = {"tensors": (2, 3), "scalars": ()}
        parts = {
            key: {each: tensor(np.dtype(each).type, *shapes[key], encoding=encoding) for each in DTYPES}
            for key in shapes
        }
        features = samples.rlds_features(parts | {"big": tensor(np.uint8, 80, 80, 3, encoding=encoding)})
        jobs[encoding] = (
            "write_rlds",
            folder / encoding,
            features,
            {"train": list(map(samples.rlds_record, VARIED[:3]))},
            2,
        )
    images = {
        name: ("Image", {"shape": each.shape[1:], "dtype": each.dtype.type})
        for name, each in PICTURED[0]["obs"].items()
    }
    records = {"train": list(map(samples.rlds_record, PICTURED))}
    jobs["pictured"] = ("write_rlds", folder / "pictured", samples.rlds_features(images), records)
    records = [robot_record(episode, number) for number, episode in enumerate(PLAIN)]
    jobs["robot"] = ("write_rlds", folder / "robot", ROBOT_FEATURES, {"train": records[:4], "val-seen": records[4:]})
    peer("tfds", jobs)
    return folder


@pytest.mark.parametrize("options", WRITER_OPTIONS)
def test_envlogger_with_any_writer_options(written, monkeypatch, options):
    monkeypatch.setattr("rlprep.pipelines.sources.episodic.source.SPLIT_BYTES", 300_000)
    found = episodes_of(rows_of(written / options))
    assert list(found) == [str(number) for number in range(len(VARIED))]
    assert_same(list(found.values()), VARIED)


def test_envlogger_values_that_start_with_zeros_or_vary_in_width(written):
    for found, given in zip(episodes_of(rows_of(written / "awkward")).values(), AWKWARD, strict=True):
        parts = {"pair": dict(zip("01", given["obs"]["pair"], strict=True))}
        assert_same(found["obs"], given["obs"] | parts | {"by_number": {"7": given["obs"]["by_number"][7]}})


def test_envlogger_metadata_may_differ_between_episodes(written, tmp_path):
    build(written / "annotated", tmp_path)
    for number, (episode, wanted) in enumerate(zip(loaded(tmp_path), ANNOTATED, strict=True)):
        assert_same(list(episode.infos), wanted["infos"][1:])
        assert_same(decode_info(episode.columns.reset_info[0]), wanted["infos"][0])
        assert list(episode.columns.at) == list(range(1, len(episode) + 1))
        if number:
            assert set(episode.columns.score) == {wanted["metadata"]["score"]}
            assert set(episode.columns.episode_length) == {number}
            assert decode_info(episode.columns.mixed[0]) == wanted["metadata"]["mixed"]
    assert '"lives" is null in episodes where it is not int64' in notices_of(written / "annotated")


def test_a_killed_envlogger_leaves_what_it_flushed(written):
    *whole, last = episodes_of(rows_of(written / "killed")).values()
    assert len(whole) >= 3
    assert_same(whole, PLAIN[: len(whole)])
    assert_same(last["obs"], PLAIN[len(whole)]["obs"][: len(last["obs"])])
    assert not last["terminated"] or len(last["obs"]) == len(PLAIN[len(whole)]["obs"])


@pytest.mark.parametrize("encoding", ["none", "bytes", "zlib"])
def test_rlds_tensors_of_every_type(written, encoding):
    found = list(episodes_of(rows_of(written / encoding)).values())
    wanted = [
        each | {"obs": {key: dict(part) if key != "big" else part for key, part in each["obs"].items()}}
        for each in VARIED[:3]
    ]
    for each in wanted if encoding == "none" else []:
        for key in ("tensors", "scalars"):  # TFDS itself rounds these
            each["obs"][key]["float64"] = each["obs"][key]["float64"].astype(np.float32).astype(np.float64)
    assert_same(found, wanted)


def test_rlds_images_of_every_type(written):
    assert_same(list(episodes_of(rows_of(written / "pictured")).values()), PICTURED)


def test_rlds_robot_data(written, tmp_path):
    with pytest.raises(InputError, match=r"copy of the one before.\n.*episodes.last_step"):
        open_source(written / "robot")
    padding = {"episodes": {"last_step": "padding"}}
    assert open_source(written / "robot", **padding).splits == ("train", "val_seen")
    ledger = build(written / "robot", tmp_path / "all", **padding).ledger
    assert ledger["no_next_state"] == ledger["closing"] == 3
    episodes = loaded(tmp_path / "all", "train") + loaded(tmp_path / "all", "val_seen")
    for number, (episode, wanted) in enumerate(zip(episodes, PLAIN, strict=True)):
        count = len(wanted["acts"])
        assert len(episode) == count + number % 2  # with no is_last, every step is real
        assert_same(episode.acts[:count], np.column_stack([wanted["obs"][:-1, :3], wanted["acts"] > 1]))
        assert episode.rews.sum() == wanted["rews"].sum()
    steps = robot_record(PLAIN[2], 2)["steps"]
    rows = [row for row in rows_of(written / "robot", **padding).to_pylist() if row["mdp_id"] == "train/2"]
    for row, step in zip(rows, steps, strict=True):
        assert all(row[key] == np.asarray(step[key]).tolist() for key in ("tokens", "pair", "cloud", "mesh"))
        assert (row["blob"], row["step_timestamp"]) == (step["blob"], step["timestamp"])
        assert (row["tags"], row["label"]) == (["x", "x"], 0)

    assert "last_reward" in notices_of(written / "robot", **padding)
    where, reward = {"episode_metadata.file_path": ["run2"]}, {"reward": 1, "last_reward": 1}
    build(written / "robot", tmp_path / "one", input={"where": where}, columns={"reward": reward})
    assert [each.rews.sum() for each in loaded(tmp_path / "one")] == [pytest.approx(PLAIN[2]["rews"].sum() + 7)]


def test_minari_in_every_storage(peer, tmp_path):
    def observe(rng, steps):
        pair = rng.integers(0, 5, (steps, 2, 2)), [f"tekst {at} é" for at in range(steps)]
        return {"image": samples.images(rng, steps, 32), "grey": samples.images(rng, steps, 32)[..., 0], "pair": pair}

    episodes = samples.episodes(
        12, observe=observe, act=lambda rng, steps: samples.vectors(rng, steps).reshape(-1, 2, 4)
    )
    annotated = [
        each | {"infos": {"qpos": np.arange(len(each["acts"]) + 1)[:, None] * [1.0, 2.0]}} for each in episodes
    ]
    odd = [annotated[0], episodes[1]]
    jobs = {
        storage: ("write", tmp_path / f"{storage}-v0", annotated, storage) for storage in ("hdf5", "arrow", "parquet")
    }
    peer("minari", jobs | {"odd": ("write", tmp_path / "odd-v0", odd, "hdf5")})
    for each in episodes:
        each["obs"] = each["obs"] | {
            "pair": {"0": each["obs"]["pair"][0], "1": np.array(each["obs"]["pair"][1], object)}
        }
        each["acts"] = each["acts"].reshape(-1, 8)
    for storage in jobs:
        rows = rows_of(tmp_path / f"{storage}-v0")
        assert_same(list(episodes_of(rows).values()), episodes)
        assert rows["qpos"][:2].to_pylist() == [[1, 2], [2, 4]]
        assert rows["seed"].unique()[:2].to_pylist() == [0, 2**64 - 2]
    with pytest.raises(InputError, match=r'"qpos" is float64\[2\] in .* episode 0, but absent in .* episode 1'):
        rows_of(tmp_path / "odd-v0")
