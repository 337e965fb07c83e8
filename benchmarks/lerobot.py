"""Times `episodes.steps` against LeRobot's loader, and weighs datasets of encoded images against their sources.

Usage: python -m benchmarks.lerobot [FOLDER]
Run `.ci/lerobot --install` and `.ci/install-formats.sh` first. The sources are kept in FOLDER, if one is given.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np

import rlprep
from benchmarks.measure import timed
from rlprep.schemas.manifest import read_manifest
from rlprep.storage import Folder
from tests.formats import peers, samples
from tests.formats.peers.scenes import motion, scene

HISTORY, CHUNK, BATCH = 4, 16, 16
FRONT, WRIST = "observation.images.front", "observation.images.wrist"
LARGE = "video, 2 x 480x640"  # as pixels, it would take longer to build than all the rest
# The episodes' lengths, the cameras, and the batches that are timed. LeRobot's writer makes each with its defaults.
ROBOTS = {
    LARGE: ([100] * 4, {FRONT: ("video", 480, 640), WRIST: ("video", 480, 640)}, 20),
    "video, 1 x 96x96": ([125] * 20, {FRONT: ("video", 96, 96)}, 60),
}
STILLS = ("RLDS, PNG 128x128", "Minari, JPEG 84x84")
THEIR_SETTINGS = [("torchcodec", os.cpu_count()), ("torchcodec", 0), ("pyav", os.cpu_count())]  # decoder and workers


def episodes(count: int, steps: int, side: int) -> list[dict]:
    return [
        {
            "obs": {"image": np.array(list(scene(at, steps + 1, side, side))), "state": motion(at, steps + 1, 3)},
            "acts": np.arange(steps) % 5,
            "rews": np.ones(steps, np.float32),
            "terminated": True,
        }
        for at in range(count)
    ]


def write_sources(sources: dict[str, Path]) -> None:
    rlds, minari = (sources[name] for name in STILLS)
    if jobs := {
        name: ("write", str(sources[name]), *ROBOTS[name][:2]) for name in ROBOTS if not sources[name].exists()
    }:
        peers.call("lerobot", jobs)
    if not rlds.exists():
        observed = {"image": ("Image", {"shape": (128, 128, 3)}), "state": samples.tensor(np.float32, 3)}
        records = {"train": list(map(samples.rlds_record, episodes(10, 50, 128)))}
        peers.call("tfds", {0: ("write_rlds", str(rlds), samples.rlds_features(observed), records)})
    if not minari.exists():
        peers.call("minari", {0: ("write", str(minari), episodes(20, 125, 84), "arrow", True)})


def megabytes(folder: Path) -> float:
    """Count each file once, since a dataset's mirror is made of hard links."""
    files = {path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()}
    return sum(files.values()) / 1e6


def load_steps(folder: str, batches: int) -> None:
    """Runs in a process of its own. Prints the steps per second once it has started, and per CPU second."""
    episodes, cpu = rlprep.load(folder).episodes(), time.process_time()
    loader = episodes.steps(BATCH, history=HISTORY, chunk=CHUNK, repeat=True)
    first = next(loader)
    assert first.observation.images.front.shape[:2] == (BATCH, HISTORY) and first.action.shape[:2] == (BATCH, CHUNK)
    started = time.perf_counter()
    steps = sum(len(batch.action) for batch in islice(loader, batches))
    print(json.dumps([steps / (time.perf_counter() - started), (steps + BATCH) / (time.process_time() - cpu)]))


def measure(home: Path, scratch: Path) -> None:
    sources = {name: home / f"source{at}-v0" for at, name in enumerate([*ROBOTS, *STILLS])}
    write_sources(sources)
    jobs = {
        (name, *setting): ("steps_per_second", str(sources[name]), *setting, BATCH, batches, HISTORY, CHUNK)
        for name, (*_, batches) in ROBOTS.items()
        for setting in THEIR_SETTINGS
    }
    theirs = peers.call("lerobot", jobs)
    for (name, decoder, workers), (rate, by_cpu) in theirs.items():
        print(
            f"{name}: LeRobot with {decoder} and {workers} workers: {rate:,.0f} steps/s, {by_cpu:,.0f} per CPU second"
        )
    for name, source in sources.items():
        for images in ("encoded",) if name == LARGE else ("encoded", "pixels"):
            folder, settings = scratch / "dataset", [f"output.images={images}", "checks.enabled=false"]
            settings.append("output.tables=[transitions, episodes]")
            command = [sys.executable, "-m", "rlprep", "build", "--input", source, "--output", folder]
            build = timed([*command, *(word for setting in settings for word in ("--set", setting))])
            size, steps = megabytes(folder), read_manifest(Folder(folder)).latest.ledger["read"]
            print(
                f"{name}: {images}: {size:,.2f} MB, {size / megabytes(source):.2f}x its source; "
                f"{steps:,} rows built in {build.seconds:.1f} s and {build.peak_gb:.2f} GB"
            )
            if name in ROBOTS:
                script = f"from benchmarks.lerobot import load_steps; load_steps({str(folder)!r}, {ROBOTS[name][2]})"
                run = timed([sys.executable, "-c", script])
                ours, best = json.loads(run.output), np.max([theirs[key] for key in theirs if key[0] == name], axis=0)
                print(
                    f"{name}: {images}: {ours[0]:,.0f} steps/s, {ours[0] / best[0]:.1f}x LeRobot's best "
                    f"({ours[1] / best[1]:.1f}x by CPU time), in {run.peak_gb:.2f} GB"
                )
            shutil.rmtree(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        measure(Path(sys.argv[1] if sys.argv[1:] else temporary).absolute(), Path(temporary))
