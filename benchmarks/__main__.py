"""Time whole builds against the baselines, in turn. Usage: python -m benchmarks [PART ...]"""

import argparse
import compileall
import json
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import rlprep
from benchmarks.chart import bar_chart
from benchmarks.measure import Timing, check_agreement, signature, timed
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
    def __init__(self, folder: Path, rows: int, repeats: int) -> None:
        self.folder, self.rows, self.repeats = folder, rows, repeats
        self.figures: dict[str, dict[str, float]] = {}

    def log(self, shape: str = "standard", scale: float = 1) -> Path:
        rows = int(self.rows * scale)
        path = self.folder / f"log-{list(SHAPES).index(shape)}-{rows}"
        if not path.exists():
            write_log(rows, draft := self.folder / "draft", SHAPES[shape])
            draft.rename(path)
        return path

    def build(self, log: Path, *flags: str) -> list[object]:
        return [
            RLPREP,
            "build",
            "--input",
            log,
            "--output",
            self.folder / "out",
            "--set",
            "checks.enabled=false",
            *flags,
        ]

    def baseline(self, name: str, log: Path, *more: Path) -> list[object]:
        return [sys.executable, "-m", f"benchmarks.baselines.{name}", log, self.folder / "out", *more]

    def race(self, commands: dict[str, list[object]], repeats: int = 1, compare: bool = False) -> None:
        """With `compare`, each output must agree with the first command's."""
        out, expected = self.folder / "out", None
        timings: dict[str, list[Timing]] = {name: [] for name in commands}
        for turn in range(repeats):
            for name, command in commands.items():
                shutil.rmtree(out, ignore_errors=True)
                timings[name].append(timed(command))
                if compare and not turn:
                    found = signature(out / "transitions" if command[0] == RLPREP else out)
                    check_agreement(name, found, expected := found if expected is None else expected)
        for name, own in timings.items():
            self.note(
                name, seconds=statistics.median(each.seconds for each in own), peak_gb=max(each.peak_gb for each in own)
            )

    def note(self, name: str, **figures: float) -> None:
        self.figures[name] = figures
        print(f"{name:44}" + "  ".join(f"{key} {value:.2f}" for key, value in figures.items()), flush=True)


def local(bench: Bench) -> None:
    log = bench.log()
    others = {name: bench.baseline(f"with_{name.lower()}", log) for name in ("Polars", "NumPy", "DuckDB")}
    bench.race({"rlprep": bench.build(log), **others}, bench.repeats, compare=True)


def options(bench: Bench) -> None:
    log, dataset = bench.log(), bench.folder / "dataset"
    commands = {
        "rlprep, normalized": bench.build(log, "--set", "features.normalize=true"),
        "rlprep, checks on": bench.build(log, "--set", "checks.enabled=true"),
        "rlprep, beside those two": bench.build(log),
    }
    bench.race(commands, bench.repeats)
    shutil.rmtree(dataset, ignore_errors=True)
    (bench.folder / "out").rename(dataset)
    bench.note("pyarrow alone (the floor)", seconds=float(timed(bench.baseline("floor", log, dataset)).output))
    shutil.rmtree(bench.folder / "out")
    timed(bench.build(min(log.iterdir()), "--set", "features.normalize=true"))
    bench.note(
        "serving one row", microseconds=float(timed([sys.executable, "-c", SERVING, bench.folder / "out"]).output)
    )
    bench.race({"rlprep --help": [RLPREP, "--help"]}, 5)


def engines(bench: Bench) -> None:
    log = bench.log()
    commands = {
        "rlprep, one worker": bench.build(log, "--workers", "1"),
        "rlprep on Beam, one worker": bench.build(log, "--engine", "beam"),
        "rlprep on Spark": bench.build(log, "--engine", "spark"),
        "Spark SQL": bench.baseline("with_spark_sql", log),
    }
    bench.race(commands, compare=True)


def json_lines(bench: Bench) -> None:
    log = bench.log("json")
    bench.race(
        {"rlprep, JSON lines": bench.build(log), "DuckDB, JSON lines": bench.baseline("with_duckdb", log)}, compare=True
    )


def scale(bench: Bench) -> None:
    log = bench.log(scale=10)
    checked = bench.build(log, "--set", "checks.enabled=true")
    bench.race({"rlprep, ten times the rows": bench.build(log), "rlprep, ten times the rows, checks on": checked})


def shapes(bench: Bench) -> None:
    for shape in list(SHAPES)[2:]:
        share = SHAPE_ROWS.get(shape, 1)
        bench.race({f"{shape}, {int(bench.rows * share):,} rows": bench.build(bench.log(shape, share))})


PARTS = {part.__name__: part for part in (local, options, engines, json_lines, scale, shapes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="of the parts local and options")
    parser.add_argument("--folder", type=Path, help="keeps the logs and figures.json between runs")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the main comparison in")
    given = parser.parse_args()
    compileall.compile_dir(Path(rlprep.__file__).parents[1], quiet=2, maxlevels=4, rx=re.compile(r"/\."))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(given.folder or Path(scratch), given.rows, given.repeats)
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
