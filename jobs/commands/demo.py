"""`rlprep demo` writes a simulated log and builds a dataset from it."""

from pathlib import Path
from typing import Annotated

import typer

from rlprep.errors import InputError
from rlprep.jobs.commands.build import build_and_report
from rlprep.jobs.terminal import tell

_EPISODES_PER_DAY = 1000
_SPEC = """\
# Written by rlprep demo.
input: {path: logs}
output: {path: dataset, tables: [transitions, episodes]}
episodes: {idle_timeout: 2h, grace: 15m}  # only with --date
returns: {gamma: 0.95}
splits: {fractions: {train: 0.9, valid: 0.1}}
"""


def demo(
    directory: Annotated[Path, typer.Argument(metavar="[DIR]", help="Gets the logs, a spec and the dataset.")] = Path(
        "rlprep-demo"
    ),
    days: Annotated[int, typer.Option(min=1, max=366, help="Days of logs, from 2026-03-01 on.")] = 3,
    logs_only: Annotated[
        bool, typer.Option("--logs-only", help="Write the logs and the spec, but do not build.")
    ] = False,
) -> None:
    """Simulate a messy log of a courier's trips, and build it."""
    import shutil

    from rlprep.jobs.demo.logs import write_logs

    spec = directory / "spec.yaml"
    is_earlier_demo = spec.is_file() and spec.read_bytes().startswith(_SPEC.splitlines()[0].encode())
    if not is_earlier_demo and (directory.is_file() or any(directory.glob("*"))):
        raise InputError(f"{directory} holds other files.\nGive a new or empty folder.")
    shutil.rmtree(directory / "logs", ignore_errors=True)
    directory.mkdir(parents=True, exist_ok=True)
    spec.write_text(_SPEC)
    write_logs(directory / "logs", _EPISODES_PER_DAY * days, days)
    tell(f"Wrote {_EPISODES_PER_DAY * days:,} trips to {directory / 'logs'}, and {spec}.")
    if not logs_only:
        build_and_report(str(spec), None, None, "local", None, None)
