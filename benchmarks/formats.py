"""This benchmark reads each episode format with rlprep and with the format's own library, and measures peak memory.

bash .ci/install-formats.sh
python -m benchmarks.formats            # the targets: envlogger, Minari's images, and a build of 2 GB of images
python -m benchmarks.formats others     # the remaining formats
python -m benchmarks.formats exports    # exports of the 2 GB of images
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import timed
from rlprep.pipelines.sources.episodic import OPENERS
from rlprep.pipelines.sources.files import find_files
from rlprep.schemas.spec import Spec
from tests.formats import peers, samples

REPEATS = 3
IMAGE_SET_BYTES = 2 * 10**9
MUST_RATIO, MUST_GB = 1, 2
STORAGES = ("hdf5", "arrow", "parquet")
SETS = {
    "vectors": partial(samples.episodes, 250, (100, 300)),
    "64 x 64": partial(samples.episodes, 40, (50, 150), samples.images),
    "224 x 224": partial(samples.episodes, 12, (50, 150), partial(samples.images, side=224)),
}
RLPREP = Path(sys.executable).with_name("rlprep")


@dataclass(frozen=True)
class Case:
    label: str
    format: str
    peer: str
    episodes: list[dict[str, Any]]
    write: tuple[Any, ...]  # the peer's function, and its arguments after the path
    iterate: str = "iterate"


def minari_cases(kind: str, episodes: list[dict[str, Any]]) -> Iterator[Case]:
    for storage in STORAGES:
        yield Case(f"Minari {storage}, {kind}", "minari", "minari", episodes, ("write", episodes, storage, True))


def target_cases() -> Iterator[Case]:
    for kind, make in SETS.items():
        episodes = make()
        write = ("write_envlogger", episodes)
        yield Case(f"envlogger, {kind}", "envlogger", "tfds", episodes, write, "iterate_envlogger")
        yield from minari_cases(kind, episodes) if kind != "vectors" else ()


def other_cases() -> Iterator[Case]:
    for kind, feature in (("vectors", samples.tensor(np.float32, 8)), ("64 x 64", ("Image", {"shape": (64, 64, 3)}))):
        episodes = SETS[kind]()
        write = ("write_rlds", samples.rlds_features(feature), {"train": list(map(samples.rlds_record, episodes))})
        yield Case(f"RLDS, {kind}", "rlds", "tfds", episodes, write, "iterate_rlds")
        few = episodes if kind == "vectors" else episodes[:4]  # imitation makes a Python object of each pixel
        yield Case(f"imitation, {kind}", "imitation", "imitation", few, ("write", few))
        yield from minari_cases(kind, episodes) if kind == "vectors" else ()


def read_seconds(name: str, path: Path) -> tuple[float, float]:
    """Return the wall and CPU time to open an input, verify its checksums, and decode all of it into rows."""
    wall, cpu = time.perf_counter(), time.process_time()
    source = OPENERS[name](find_files(str(path)), Spec())
    assert source is not None
    for input_split in source.input_splits:
        for _ in input_split.chunks(lambda column: True):
            pass
    return time.perf_counter() - wall, time.process_time() - cpu


def compare(cases: Iterable[Case], scratch: Path) -> dict[str, Path]:
    """Print how fast each side reads the sets, which the peers write. Return where each set is, by its label."""
    print(f"{f'Seconds, best of {REPEATS}':28}{'steps':>8}{'library':>9}{'rlprep':>8}{'ratio':>7}{'in CPU time':>13}")
    paths = {}
    for number, case in enumerate(sorted(cases, key=lambda case: case.label)):
        paths[case.label] = path = scratch / f"case{number}-v0"
        runs = dict.fromkeys(range(REPEATS), ("seconds", case.iterate, path))
        results = peers.call(case.peer, {"write": (case.write[0], path, *case.write[1:])} | runs)
        theirs = np.min([results[run] for run in runs], axis=0)
        ours = np.min([read_seconds(case.format, path) for _ in runs], axis=0)
        steps, (ratio, cpu_ratio) = sum(len(episode["rews"]) for episode in case.episodes), theirs / ours
        figures = f"{steps:8,}{theirs[0]:9.2f}{ours[0]:8.2f}{ratio:6.1f}x{cpu_ratio:12.1f}x"
        print(f"{case.label:28}{figures}{'  slower' * bool(ratio < MUST_RATIO)}", flush=True)
    return paths


def write_images(folder: Path) -> Path:
    """Write a Minari dataset of raw 84 x 84 RGB frames."""
    import h5py

    steps, side, rng = 200, 84, np.random.default_rng(0)
    count = -(-IMAGE_SET_BYTES // ((steps + 1) * side * side * 3))
    folder.mkdir()
    with h5py.File(folder / "main_data.hdf5", "w") as file:
        for number in range(count):
            group = file.create_group(f"episode_{number}")
            group["observations"] = samples.images(rng, steps + 1, side)
            group["actions"], group["rewards"] = rng.integers(0, 4, steps), rng.normal(size=steps)
            group["terminations"], group["truncations"] = np.arange(steps) == steps - 1, np.zeros(steps, bool)
    (folder / "metadata.json").write_text(json.dumps({"total_episodes": count}))
    return folder


def measure(label: str, *arguments: Any) -> None:
    timing = timed([RLPREP, *arguments])
    verdict = f"  over {MUST_GB} GB" * (timing.peak_gb > MUST_GB)
    print(f"{label:44}{timing.seconds:7.0f} s{timing.peak_gb:7.2f} GB{verdict}", flush=True)


def build(label: str, source: Path, output: Path) -> None:
    keys = ("--set", "output.tables=[transitions, episodes]", "--set", "checks.enabled=false")
    measure(f"build of {label}", "build", "--input", source, "--output", output, *keys)


def targets(scratch: Path) -> None:
    paths = compare(target_cases(), scratch)
    for label in ("envlogger, 224 x 224", "Minari hdf5, 224 x 224"):
        build(label, paths[label], paths[label].with_suffix(".built"))
    build("2 GB of 84 x 84 frames", write_images(scratch / "images"), scratch / "built")


def others(scratch: Path) -> None:
    compare(other_cases(), scratch)


def exports(scratch: Path) -> None:
    build("2 GB of 84 x 84 frames", write_images(scratch / "images"), scratch / "built")
    for target in ("imitation", "rlds", "minari"):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            measure(f"export to {target}", "export", scratch / "built", folder, "--to", target)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["targets"]:
        with tempfile.TemporaryDirectory() as folder:
            {"targets": targets, "others": others, "exports": exports}[name](Path(folder))
