"""Checks against LeRobot's own writer and loader. Their environment is too heavy for CI, so .ci/lerobot runs these."""

import numpy as np
import pytest

from rlprep.pipelines.exports import export
from tests.formats import peers
from tests.formats.peers.scenes import motion
from tests.lerobot.helpers import build, distance, steps_of

LENGTHS = [21, 8, 1, 13, 2, 5, 3, 4, 6, 7, 30, 9]
FRONT, WRIST, STILL, DEPTH = (f"observation.images.{name}" for name in ("front", "wrist", "still", "depth"))
SETS = {
    "av1": (LENGTHS, {FRONT: ("video", 96, 128), WRIST: ("video", 64, 64), STILL: ("image", 30, 45)}, {}),
    "h264": ([40, 33], {FRONT: ("video", 96, 128)}, {"vcodec": "h264", "g": 16, "crf": 20}),
    "hevc": ([40, 33], {FRONT: ("video", 96, 128), DEPTH: ("depth", 64, 64)}, {"vcodec": "hevc", "crf": 20}),
}
EXACT = ("observation.state", "action", "next.reward", "next.done", "task", "timestamp", "index", "episode_index")
CODEC_ERROR = 3  # of 255, on average over the worst frame


def arrays(stored):
    return {name: np.frombuffer(data, dtype).reshape(shape) for name, (dtype, shape, data) in stored.items()}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robots")
    peers.call("lerobot", {name: ("write", str(folder / name), *made) for name, made in SETS.items()})
    for name in SETS:
        for images in ("pixels", "encoded"):
            build(folder / name, folder / f"{name}-{images}", images)
    export(folder / "av1-pixels", folder / "out-pixels", "lerobot")
    export(folder / "av1-encoded", folder / "out-encoded", "lerobot")
    export(folder / "av1-encoded", folder / "out-v21", "lerobot-v2.1")
    return folder


@pytest.fixture(scope="module")
def theirs(home):
    """What LeRobotDataset reads, by folder and decoder."""
    names = [*SETS, "out-pixels", "out-encoded"]
    jobs = {(name, "pyav"): ("read", str(home / name), "pyav") for name in names}
    jobs |= {(name, "torchcodec"): ("read", str(home / name), "torchcodec") for name in ("av1", "out-encoded")}
    found = peers.call("lerobot", jobs)
    found |= peers.call("lerobot_v21", {("out-v21", "torchcodec"): ("read", str(home / "out-v21"), "torchcodec")})
    return {key: (arrays(steps), *rest) for key, (steps, *rest) in found.items()}


@pytest.mark.parametrize("images", ["pixels", "encoded"])
@pytest.mark.parametrize("name", SETS)
def test_rlprep_reads_what_lerobot_reads(home, theirs, name, images):
    ours, (steps, *_) = steps_of(home / f"{name}-{images}"), theirs[name, "pyav"]
    for key in ("observation.state", "action", "task", "index"):
        np.testing.assert_array_equal(ours[key], steps[key])
    np.testing.assert_array_equal(ours["reward"], steps["next.reward"])
    for camera in SETS[name][1]:
        assert ours[camera].shape == steps[camera].shape
        # LeRobot computes millimetres in float32.
        assert np.abs(ours[camera].astype(int) - steps[camera]).max() <= (camera == DEPTH)


@pytest.mark.parametrize(
    "key", [("out-pixels", "pyav"), ("out-encoded", "pyav"), ("out-encoded", "torchcodec"), ("out-v21", "torchcodec")]
)
def test_a_set_goes_in_and_out_again(theirs, key):
    (before, about, statistics), (after, about_after, statistics_after) = theirs["av1", key[1]], theirs[key]
    assert before.keys() == after.keys() and about == about_after
    for name in (*EXACT, STILL):
        np.testing.assert_array_equal(after[name], before[name], name, strict=True)
    np.testing.assert_array_equal(after["action"][: LENGTHS[0]], motion(1000, LENGTHS[0], 6))
    for camera in (FRONT, WRIST):
        assert distance(after[camera], before[camera]) < CODEC_ERROR
        # Some neighbours differ by less than that, so each frame must also be nearest to its own.
        errors = [np.abs(after[camera] - np.roll(before[camera], shift, 0).astype(float)) for shift in (0, -1, 1)]
        assert not np.mean(errors, axis=(2, 3, 4)).argmin(axis=0).any()
    for name in ("observation.state", "action", "next.reward", FRONT, STILL):
        for which in ("mean", "std", *(() if name == FRONT else ("min", "max"))):
            found, wanted = statistics_after[name][which], statistics[name][which]
            assert np.shape(found) == np.shape(wanted)
            np.testing.assert_allclose(found, wanted, atol=0.01 if name == FRONT else 1e-4, err_msg=f"{name} {which}")


@pytest.mark.parametrize("key", [("out-encoded", "pyav"), ("out-v21", "torchcodec")])
def test_both_read_the_same_frames_from_an_export(home, theirs, key):
    build(home / key[0], home / f"again-{key[0]}")
    ours = steps_of(home / f"again-{key[0]}")
    for camera in (FRONT, WRIST, STILL):
        # torchcodec converts colours with another build of FFmpeg.
        assert distance(ours[camera], theirs[key][0][camera]) <= (1 if key[1] == "torchcodec" else 0)
