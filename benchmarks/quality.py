"""The seconds that the checks add to a build. Usage: python -m benchmarks.quality LOGS [--runs N] [--set KEY=YAML]"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

RLPREP = Path(sys.executable).with_name("rlprep")


def timed(*arguments: object) -> tuple[float, float]:
    """The wall and CPU seconds of a whole process, with its workers."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    run = subprocess.run([RLPREP, *map(str, arguments)], capture_output=True, text=True, check=False)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if run.returncode:
        sys.exit(run.stderr)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(logs: Path, runs: int = 3, settings: tuple[str, ...] = ()) -> dict[str, float]:
    """Medians, in seconds. Builds with and without the checks take turns."""
    seconds: dict[str, list[tuple[float, float]]] = {"without": [], "with": [], "check": []}
    for _ in range(runs):
        for name in ("without", "with"):
            with tempfile.TemporaryDirectory() as output:
                flags = [f"--set={each}" for each in (*settings, f"checks.enabled={name == 'with'}")]
                seconds[name].append(timed("build", "--input", logs, "--output", output, *flags))
                if name == "with":
                    seconds["check"].append(timed("check", output))
    wall, cpu = ({name: median(run[clock] for run in own) for name, own in seconds.items()} for clock in (0, 1))
    return {
        "build without checks": wall["without"],
        "build with checks": wall["with"],
        "added": wall["with"] - wall["without"],
        "added CPU": cpu["with"] - cpu["without"],
        "rlprep check": wall["check"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], dest="settings")
    options = parser.parse_args()
    for figure, value in measure(options.logs, options.runs, tuple(options.settings)).items():
        print(f"{figure:22}{value:6.1f} s")
