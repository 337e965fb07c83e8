"""A dataset with `output.images: encoded` must behave as the one with pixels does."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import rlprep
from rlprep.errors import InputError
from rlprep.jobs.cli import app
from rlprep.pipelines.exports import export
from rlprep.pipelines.sources.episodic.trees import to_arrow
from rlprep.schemas.images import CLIPS
from tests.formats.helpers import loaded, manifest_of
from tests.lerobot.helpers import assert_equal, build, steps_of

PICK = "pick_v3_rewards"
FIXTURES = Path(__file__).parents[1] / "formats" / "fixtures"


def views(data):
    """Each way of reading a dataset."""
    episodes = data.episodes()
    yield from data.batches(17, seed=3)
    yield data.sample(9, seed=1)
    yield from episodes.batches(2, padded=True)
    yield episodes.sample(2, seed=0)
    yield from episodes.windows(9, length=5, stride=4, pad="left")
    yield from episodes.steps(20, history=4, chunk=3)
    yield from episodes[[1, 0, 1]].steps(30, history=2, chunk=1)
    yield from (each.columns for each in pickle.loads(pickle.dumps(episodes[::-2])))


def assert_reads_the_same(one, other, split="train"):
    one, other = rlprep.load(one, split), rlprep.load(other, split)
    for mine, theirs in zip(views(one), views(other), strict=True):
        assert_equal(mine, theirs)
    assert one.to_arrow().equals(other.to_arrow())
    assert one.episodes()._table.to_arrow().equals(other.episodes()._table.to_arrow())


def clips_of(folder):
    shards = manifest_of(folder).shards_of("episodes")
    rows = (
        row for shard in shards for row in pq.read_table(folder / shard.path, columns=["mdp_id", CLIPS]).to_pylist()
    )
    return {row["mdp_id"]: [clip["data"] for clip in row[CLIPS]] for row in rows}


def pixel_log(seed, lengths, dtype=np.uint8, shape=(20, 20, 3)):
    """Rows with raw images, of which some repeat. Even episodes have a closing row, and every third terminates."""
    random, rows = np.random.default_rng(seed), []
    for episode, length in enumerate(lengths):
        rows += [
            {"mdp_id": f"e{episode}", "sequence_number": at, "action": None if at == length else at % 3, "reward": 1.0}
            | {"terminated": at == length - 1 and episode % 3 == 0, "user": f"u{episode % 2}"}
            for at in range(length + (episode % 2 == 0))
        ]
    frames = random.integers(0, 200, (len(rows), *shape)).astype(dtype)[random.integers(len(rows), size=len(rows))]
    return pa.Table.from_pylist(rows).append_column("camera", to_arrow(frames))


def build_log(log, folder, images, date=None, **spec):
    spec["columns"] = {"state_features": None, "observations": ["camera"], "keep": ["user"]} | spec.get("columns", {})
    spec["output"] = {"path": folder, "tables": ["transitions", "episodes"], "images": images} | spec.get("output", {})
    return rlprep.build({"checks": {"enabled": False}} | spec, data=log, workers=1, date=date)


def test_video_gives_the_same_batches(built):
    assert_reads_the_same(built(PICK, "encoded"), built(PICK, "pixels"))
    assert [manifest_of(built(PICK, each)).format_version for each in ("pixels", "encoded")] == [1, 3]


@pytest.mark.parametrize(
    "source",
    [
        *(f"minari/image-{storage}-v0" for storage in ("hdf5", "arrow")),
        "rlds/cartpole_png",
        "rlds_conventions/template_demos",
        FIXTURES / "minari-parquet-v0",
    ],
    ids=lambda source: Path(source).name,
)
def test_png_and_jpeg_give_the_same_batches_and_are_stored_as_they_came(corpus, tmp_path, source):
    for images in ("pixels", "encoded"):
        build(corpus / source, tmp_path / images, images, returns={"n_step": 2})
    assert_reads_the_same(tmp_path / "encoded", tmp_path / "pixels")
    clips = [clip for own in clips_of(tmp_path / "encoded").values() for clip in own]
    assert clips and all(clip.startswith((b"\x89PNG", b"\xff\xd8")) for clip in clips)


@pytest.mark.parametrize(("seed", "dtype", "compression"), [(0, "u1", "zstd"), (1, "f4", "none"), (2, "u2", "lz4")])
def test_raw_pixels_across_shards_row_groups_and_pools(tmp_path, monkeypatch, seed, dtype, compression):
    monkeypatch.setattr("rlprep.pipelines.stages.write.ROW_GROUP_BYTES", 30_000)
    log = pixel_log(seed, np.random.default_rng(seed).integers(1, 12, 14), dtype)
    spec = {"splits": {"fractions": {"train": 0.6, "valid": 0.4}}, "returns": {"n_step": seed + 1}}
    for images in ("pixels", "encoded"):
        build_log(log, tmp_path / images, images, output={"shard_rows": 25, "compression": compression}, **spec)
    for split in ("train", "valid"):
        assert_reads_the_same(tmp_path / "encoded", tmp_path / "pixels", split)
    monkeypatch.setattr("rlprep.loader.table.SMALL_BYTES", 0)
    monkeypatch.setattr("rlprep.loader.table.POOL_BYTES", 3000)
    monkeypatch.setattr("rlprep.loader.table.ROOM_BYTES", 0)
    one, other = (rlprep.load(tmp_path / images) for images in ("pixels", "encoded"))
    for read in (
        lambda data: data.batches(7, shuffle=False),
        lambda data: data.episodes().steps(7, history=3, chunk=2, shuffle=False),
        lambda data: [data.sample(9, seed=1), data.episodes()[[2, 0]][1].columns],
    ):
        for mine, theirs in zip(read(one), read(other), strict=True):
            assert_equal(mine, theirs)


def test_clips_on_several_pages_are_found_and_stored_once(tmp_path):
    log = pixel_log(0, [1500, 1400, 3])
    build_log(log, tmp_path / "out", "encoded")
    frames = np.array(log["camera"].combine_chunks().flatten().flatten().flatten()).reshape(-1, 20, 20, 3)
    np.testing.assert_array_equal(np.concatenate([each.obs for each in loaded(tmp_path / "out")]), frames)
    stored = sum(shard.bytes for shard in manifest_of(tmp_path / "out").shards)
    assert stored < 1.1 * frames.nbytes


def test_a_filter_may_take_the_keyframes(pick, built, tmp_path):
    build(pick, tmp_path / "out", "encoded", input={"filter": "sequence_number % 2 = 1"})
    odd, every = steps_of(tmp_path / "out"), steps_of(built(PICK, "pixels"))
    np.testing.assert_array_equal(odd["observation.images.front"], every["observation.images.front"][odd["index"]])


def test_the_episodes_table_is_added_and_a_camera_may_be_kept(pick, built, tmp_path):
    columns = {"observations": ["observation.images.front"], "keep": ["observation.images.wrist"]}
    build(pick, tmp_path / "out", "encoded", output={"tables": ["transitions"]}, columns=columns)
    for name in (*columns["observations"], *columns["keep"]):
        np.testing.assert_array_equal(steps_of(tmp_path / "out")[name], steps_of(built(PICK, "pixels"))[name])


def test_days(tmp_path):
    for images in ("pixels", "encoded"):
        for day in (1, 2):
            log = pixel_log(day, [4, 3, 5])
            ids = pa.array([f"{day}{name}" for name in log["mdp_id"].to_pylist()])
            log = log.set_column(0, "mdp_id", ids).append_column(
                "timestamp", pa.repeat(f"2026-03-0{day}T22:00Z", len(log))
            )
            build_log(log, tmp_path / images, images, f"2026-03-0{day}", episodes={"idle_timeout": "6h"})
    assert manifest_of(tmp_path / "encoded").latest.ledger["carried_in"] == 3
    assert_reads_the_same(tmp_path / "encoded", tmp_path / "pixels")
    with pytest.raises(InputError, match=r"output\.images is 'pixels'"):
        build_log(log, tmp_path / "encoded", "pixels", "2026-03-03", episodes={"idle_timeout": "6h"})


@pytest.mark.parametrize(("source", "images"), [("encoded", None), ("encoded", "pixels"), ("pixels", "encoded")])
def test_a_dataset_as_input(built, tmp_path, source, images):
    build(built(PICK, source), tmp_path / "out", images)
    assert_reads_the_same(tmp_path / "out", built(PICK, "pixels"))
    assert manifest_of(tmp_path / "out").format_version == (1 if images == "pixels" else 3)
    assert images or clips_of(tmp_path / "out") == clips_of(built(PICK, "encoded"))


@pytest.mark.parametrize("to", ["rlds", "minari"])
def test_exports_hold_the_pixels(built, tmp_path, to):
    for images in ("pixels", "encoded"):
        export(built(PICK, images), tmp_path / images / "robot", to)
        build(tmp_path / images / "robot", tmp_path / images / "again")
    assert_equal(*(steps_of(tmp_path / images / "again") for images in ("pixels", "encoded")))


def test_forget_takes_the_images_too(tmp_path, monkeypatch):
    monkeypatch.setattr("rlprep.pipelines.stages.write.ROW_GROUP_BYTES", 20_000)
    log = pixel_log(0, [5] * 8)
    for images in ("pixels", "encoded"):
        build_log(log, tmp_path / images, images)
    clips = clips_of(tmp_path / "encoded")
    own = set(clips["e3"]).difference(*(each for name, each in clips.items() if name != "e3"))

    def traces():
        files = [path.read_bytes() for path in (tmp_path / "encoded").rglob("*") if path.is_file()]
        return sum(any(clip in file for file in files) for clip in own)

    assert traces() == len(own) > 0
    for images in ("pixels", "encoded"):
        rlprep.forget(tmp_path / images, ["e3"])
    assert traces() == 0 and manifest_of(tmp_path / "encoded").format_version == 3
    assert_reads_the_same(tmp_path / "encoded", tmp_path / "pixels")


@pytest.mark.parametrize("tables", [["transitions", "episodes"], ["episodes"]])
def test_diff_sees_a_changed_image_and_refuses_pixels(tmp_path, tables):
    log = pixel_log(0, [4, 4])
    frames = np.array(log["camera"].combine_chunks().flatten().flatten().flatten()).reshape(-1, 20, 20, 3)
    frames[2, 7, 7, 1] += 1
    for each in (log, log.drop_columns("camera").append_column("camera", to_arrow(frames))):
        build_log(each, tmp_path / "out", "encoded", output={"tables": tables})
    found = rlprep.diff(f"{tmp_path}/out@1", tmp_path / "out")
    assert (found.changed, found.columns) == (2, {"camera": 1, "next_camera": 1})
    build_log(log, tmp_path / "pixels", "pixels")
    with pytest.raises(InputError, match=r"output\.images: encoded"):
        rlprep.diff(tmp_path / "pixels", tmp_path / "out")


def test_inspect_why_and_check(pick, tmp_path):
    build(pick, tmp_path / "out", "encoded", output={"tables": ["episodes"]})

    def run(command, *words):
        return CliRunner().invoke(app, [command, str(tmp_path / "out"), *words])

    assert "Episode 1: split train, 23 rows" in run("inspect", "--episode", "1").output
    assert CLIPS not in json.loads(run("inspect", "--episode", "1", "--json").stdout)["episodes"][0]
    assert json.loads(run("why", "1", "--json").stdout)["rows"]["published"] == 22
    assert run("check").exit_code == 0


def test_a_damaged_image_is_never_decoded(built, tmp_path):
    folder = shutil.copytree(built(PICK, "encoded"), tmp_path / "out")
    clip, path = clips_of(folder)["2"][1], folder / manifest_of(folder).shards_of("episodes")[0].path
    path.write_bytes(path.read_bytes().replace(clip, clip[:-1] + bytes([clip[-1] ^ 1])))
    with pytest.raises(InputError, match=r"(?s)images of .* are damaged.*rlprep check"):
        list(rlprep.load(folder).batches(64))


def test_what_cannot_be_stored_is_refused_by_name(tmp_path):
    log = pixel_log(0, [3])
    with pytest.raises(InputError, match=r"output\.images: encoded"):
        build_log(log, tmp_path / "a", "encoded", episodes={"continuing": True}, returns={"horizon": 2})
    with pytest.raises(InputError, match=f'adds the column "{CLIPS}"'):
        build_log(log.append_column(CLIPS, log["user"]), tmp_path / "b", "encoded", columns={"keep": [CLIPS]})
    steps = log[:3].append_column("next_camera", to_arrow(np.full((3, 20, 20, 3), 255, np.uint8)))
    with pytest.raises(InputError, match='final "camera" but no final state'):
        build_log(steps, tmp_path / "c", "encoded", columns={"state_features": ["sequence_number"]})
    result = build_log(log, tmp_path / "d", "encoded", columns={"observations": ["user"], "keep": []})
    assert any("no observation is an image" in notice for notice in result.notices)
    assert next(rlprep.load(tmp_path / "d").batches(3)).user.tolist() == ["u0"] * 3
