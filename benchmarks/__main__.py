"""Time whole builds against the baselines, in turn. Usage: python -m benchmarks [PART ...]"""

import argparse
import compileall
import json
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

import rlprep
from benchmarks import loader as loading
from benchmarks import loader_shapes
from benchmarks import nightly as days
from benchmarks.chart import bar_chart
from benchmarks.cliffs import CLIFFS
from benchmarks.measure import Timing, check_agreement, signature, timed
from benchmarks.streams import BY_FLAGS, BY_IDS, write_requests, write_rollout
from benchmarks.workload import SHAPES, write_log

RLPREP = Path(sys.executable).with_name("rlprep")
SHAPE_ROWS = {"10,000 features at 0.5%": 0.05, "100 candidates": 0.1, "1,000 actions": 0.5}  # their rows are wider
SERVING = """
import sys, timeit, rlprep
transform = rlprep.FeatureTransform.load(sys.argv[1])
row = {name: 0.5 for name in transform.inputs}
print(min(timeit.repeat(lambda: transform([row]), number=2000, repeat=3)) / 2000 * 1e6)
"""


class Bench:
    def __init__(self, folder: Path, rows: int, repeats: int, scripts: list[Path]) -> None:
        self.folder, self.rows, self.repeats, self.scripts = folder, rows, repeats, scripts
        self.figures: dict[str, dict[str, float]] = {}

    def log(self, shape: str = "standard", scale: float = 1) -> Path:
        rows = int(self.rows * scale)
        path = self.folder / f"log-{list(SHAPES).index(shape)}-{rows}"
        if not path.exists():
            write_log(rows, draft := self.folder / "draft", SHAPES[shape])
            draft.rename(path)
        return path

    def build(self, log: Path, *flags: str) -> list[object]:
        return [RLPREP, "build", "--input", log, "--output", self.folder / "out", "--set=checks.enabled=false", *flags]

    def dataset(self) -> Path:
        if not (path := self.folder / "dataset").exists():
            timed(self.build(self.log(), "--output", str(path)))
        return path

    def baseline(self, name: str, log: Path, *more: Path) -> list[object]:
        return [sys.executable, "-m", f"benchmarks.baselines.{name}", log, self.folder / "out", *more]

    def race(self, commands: dict[str, list[object]], repeats: int = 1, compared: Collection[str] = ()) -> None:
        """Time these commands in turn. The outputs of those in `compared` must agree."""
        out, expected = self.folder / "out", None
        timings: dict[str, list[Timing]] = {name: [] for name in commands}
        sizes = {}
        for turn in range(repeats):
            for name, command in commands.items():
                shutil.rmtree(out, ignore_errors=True)
                timings[name].append(timed(command))
                sizes[name] = sum({file.stat().st_ino: file.stat().st_size for file in out.rglob("*.parquet")}.values())
                if name in compared and not turn:
                    found = signature(out / "transitions" if command[0] == RLPREP else out)
                    check_agreement(name, found, expected := found if expected is None else expected)
        for name, own in timings.items():
            seconds = statistics.median(each.seconds for each in own)
            self.note(name, seconds=seconds, peak_gb=max(each.peak_gb for each in own), files_gb=sizes[name] / 1e9)

    def note(self, name: str, **figures: float) -> None:
        self.figures[name] = figures
        print(f"{name:48}" + "  ".join(f"{key} {value:.2f}" for key, value in figures.items()), flush=True)


def polars(bench: Bench) -> None:
    log = bench.log()
    own = {
        "rlprep": bench.build(log),
        "Polars": bench.baseline("with_polars", log),
        "rlprep, LZ4": bench.build(log, "--set=output.compression=lz4"),
        "rlprep, checks on": bench.build(log, "--set=checks.enabled=true"),
    }
    scripts = {script.name: [sys.executable, script, log, bench.folder / "out"] for script in bench.scripts}
    bench.race(own | scripts, bench.repeats, compared=own)


def codecs(bench: Bench) -> None:
    for codec in ("zstd", "lz4", "snappy", "none"):
        bench.race(
            {f"written with {codec}": bench.build(bench.log(), f"--set=output.compression={codec}")}, bench.repeats
        )
        bench.note(f"loaded with {codec}", **loading.in_own_process(loading.loader, str(bench.folder / "out")))


def local(bench: Bench) -> None:
    log = bench.log()
    own = {"rlprep, beside the others": bench.build(log)}
    own |= {name: bench.baseline(f"with_{name.lower()}", log) for name in ("NumPy", "DuckDB")}
    bench.race(own | {"rlprep, normalized": bench.build(log, "--set=features.normalize=true")}, bench.repeats, own)
    floors = []
    for _ in range(bench.repeats):
        shutil.rmtree(bench.folder / "out")
        floors.append(float(timed(bench.baseline("floor", log, bench.dataset())).output))
    bench.note("pyarrow alone (the floor)", seconds=statistics.median(floors))


def engines(bench: Bench) -> None:
    log = bench.log()
    commands = {
        "rlprep, one worker": bench.build(log, "--workers", "1"),
        "rlprep on Beam, one worker": bench.build(log, "--engine", "beam"),
        "rlprep on Spark": bench.build(log, "--engine", "spark"),
        "Spark SQL": bench.baseline("with_spark_sql", log),
    }
    bench.race(commands, bench.repeats, compared=commands)


def json_lines(bench: Bench) -> None:
    log = bench.log("json")
    commands = {"rlprep, JSON lines": bench.build(log), "DuckDB, JSON lines": bench.baseline("with_duckdb", log)}
    bench.race(commands, bench.repeats, compared=commands)


def scale(bench: Bench) -> None:
    log = bench.log(scale=10)
    commands = {
        "rlprep, beside ten times the rows": bench.build(bench.log()),
        "rlprep, ten times the rows": bench.build(log),
    }
    bench.race(commands, bench.repeats)


def shapes(bench: Bench) -> None:
    shares = {shape: SHAPE_ROWS.get(shape, 1) for shape in SHAPES if shape != "json"}
    logs = {f"{shape}, {int(bench.rows * share):,} rows": bench.log(shape, share) for shape, share in shares.items()}
    bench.race({name: bench.build(log) for name, log in logs.items()}, bench.repeats)


def cliffs(bench: Bench) -> None:
    for name, write in CLIFFS.items():
        with tempfile.TemporaryDirectory(dir=bench.folder) as log:
            flags = write(Path(log))
            bench.race({name: bench.build(Path(log), *flags)}, bench.repeats)


def streams(bench: Bench) -> None:
    for name in ("rollout.csv", "rollout.parquet"):
        log = write_rollout(bench.folder / name, bench.rows)
        commands = {f"{name} by ids": bench.build(log, *BY_IDS), f"{name} by flags": bench.build(log, *BY_FLAGS)}
        bench.race(commands, bench.repeats)


def long_stream(bench: Bench) -> None:
    """With a sequence number of its own, the stream goes to one task, which sorts it on disk."""
    log = write_rollout(bench.folder / "long.parquet", bench.rows * 25)
    commands = {
        "a long stream by _row": bench.build(log, *BY_FLAGS),
        "a long stream by its own numbers": bench.build(log, *BY_FLAGS, "--set=columns.sequence_number=t"),
    }
    bench.race(commands)


def reward_keys(bench: Bench) -> None:
    with tempfile.TemporaryDirectory(dir=bench.folder) as home:
        log, rewards = write_requests(bench.log(), Path(home))
        by_id = bench.build(log, f"--set=rewards.path={rewards}")
        bench.race({"rewards by id": by_id, "rewards by key": [*by_id, "--set=rewards.key=request"]}, bench.repeats)


def loader_cliffs(bench: Bench) -> None:
    with tempfile.TemporaryDirectory(dir=bench.folder) as home:
        for name, figures in loader_shapes.measure(Path(home)):
            bench.note(f"loading {name}", **figures)


def use(bench: Bench) -> None:
    for name, figures in loading.measure(bench.dataset(), bench.repeats).items():
        bench.note(f"an epoch: {name}", **figures)
    bench.note("rlprep check", seconds=timed([RLPREP, "check", bench.dataset()]).seconds)
    bench.race({"rlprep --help": [RLPREP, "--help"]}, bench.repeats)
    timed(bench.build(min(bench.log().iterdir()), "--set=features.normalize=true"))
    serving = timed([sys.executable, "-c", SERVING, bench.folder / "out"])
    bench.note("serving one row", microseconds=float(serving.output))


def nightly(bench: Bench) -> None:
    for log in days.LOGS:
        with tempfile.TemporaryDirectory(dir=bench.folder) as home:
            bench.note(f"days {days.EARLY} and {days.LATE}, {log}", **days.measure(log, bench.rows // 10, Path(home)))


PARTS = {
    part.__name__: part
    for part in (polars, codecs, local, engines, json_lines, scale, shapes, cliffs, use, loader_cliffs, nightly)
} | {part.__name__: part for part in (streams, long_stream, reward_keys)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--script", type=Path, action="append", default=[], help="also time: SCRIPT LOG_DIR OUT_DIR")
    parser.add_argument("--folder", type=Path, help="keeps the logs and figures.json between runs")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the main comparison in")
    given = parser.parse_args()
    compileall.compile_dir(Path(rlprep.__file__).parents[1], quiet=2, maxlevels=4, rx=re.compile(r"/\."))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(given.folder or Path(scratch), given.rows, given.repeats, given.script)
        bench.folder.mkdir(parents=True, exist_ok=True)
        kept = bench.folder / "figures.json"
        bench.figures = json.loads(kept.read_text()) if kept.exists() else {}
        for part in given.parts:
            PARTS[part](bench)
            kept.write_text(json.dumps(bench.figures, indent=1))
    if given.chart:
        given.chart.write_text(bar_chart(bench.figures, given.rows))


if __name__ == "__main__":
    main()
