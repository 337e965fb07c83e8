"""Reading each format against iterating it with its own library, and the memory that 2 GB of images need.

bash .ci/install-formats.sh
python -m benchmarks.formats [speed] [memory]
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import timed
from rlprep.pipelines.sources.episodic import OPENERS
from rlprep.pipelines.sources.files import find_files
from rlprep.schemas.spec import Spec
from tests.formats import peers, samples

REPEATS = 5
IMAGE_SET_BYTES = 2 * 10**9


def read_seconds(name: str, path: Path) -> float:
    """CPU time to open the input, check it, and decode all of it into rows."""
    start = time.process_time()
    source = OPENERS[name](find_files(str(path)), Spec())
    assert source is not None
    for input_split in source.input_splits:
        for _ in input_split.chunks(lambda column: True):
            pass
    return time.process_time() - start


@dataclass(frozen=True)
class Case:
    label: str
    format: str
    peer: str
    episodes: list[dict[str, Any]]
    write: tuple[Any, ...]  # the peer's function, and its arguments after the path
    iterate: str = "iterate"


def cases() -> Iterator[Case]:
    for kind, episodes, feature in (
        ("vectors", samples.episodes(250, (100, 300)), samples.tensor(np.float32, 8)),
        ("images", samples.episodes(40, (50, 150), samples.images), ("Image", {"shape": (64, 64, 3)})),
    ):
        write: tuple[Any, ...] = ("write_envlogger", episodes)
        yield Case(f"envlogger, {kind}", "envlogger", "tfds", episodes, write, "iterate_envlogger")
        write = ("write_rlds", samples.rlds_features(feature), {"train": list(map(samples.rlds_record, episodes))})
        yield Case(f"RLDS, {kind}", "rlds", "tfds", episodes, write, "iterate_rlds")
        few = episodes[:4] if kind == "images" else episodes  # imitation makes a Python object of each pixel
        yield Case(f"imitation, {kind}", "imitation", "imitation", few, ("write", few))
        for storage in ("hdf5", "arrow", "parquet"):
            yield Case(f"Minari {storage}, {kind}", "minari", "minari", episodes, ("write", episodes, storage, True))


def speed(scratch: Path) -> None:
    print(f"{f'CPU seconds, best of {REPEATS}':34}{'steps':>8}{'library':>9}{'rlprep':>8}{'ratio':>7}")
    for number, case in enumerate(sorted(cases(), key=lambda case: case.label)):
        path = scratch / f"case{number}-v0"
        runs = dict.fromkeys(range(REPEATS), ("cpu_seconds", case.iterate, path))
        results = peers.call(case.peer, {"write": (case.write[0], path, *case.write[1:])} | runs)
        theirs, ours = min(results[run] for run in runs), min(read_seconds(case.format, path) for _ in runs)
        steps = sum(len(episode["rews"]) for episode in case.episodes)
        print(f"{case.label:34}{steps:8,}{theirs:9.2f}{ours:8.2f}{theirs / ours:6.1f}x", flush=True)


def write_images(folder: Path) -> int:
    """A Minari dataset of raw 84 x 84 RGB frames. Returns its steps."""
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
    return count * steps


def measure(label: str, *arguments: Any) -> None:
    timing = timed([Path(sys.executable).with_name("rlprep"), *arguments])
    print(f"{label:34}{timing.seconds:7.0f} s{timing.peak_gb:7.2f} GB", flush=True)


def memory(scratch: Path) -> None:
    print(f"{IMAGE_SET_BYTES / 1e9:.0f} GB of images, {write_images(scratch / 'images'):,} steps")
    tables = "output.tables=[transitions, episodes]"
    measure(
        "build, both tables", "build", "--input", scratch / "images", "--output", scratch / "built", "--set", tables
    )
    for target in ("imitation", "rlds", "minari"):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            measure(f"export to {target}", "export", scratch / "built", folder, "--to", target)


if __name__ == "__main__":
    for part in (speed, memory):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
