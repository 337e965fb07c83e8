"""Run this file to build on Beam. It takes the flags of `rlprep build`, and passes others on as pipeline options."""

from typing import Annotated

import typer

from rlprep.errors import InputError, listing
from rlprep.jobs.cli import run
from rlprep.jobs.commands.build import build_and_report

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(context_settings={"ignore_unknown_options": True})
def build(
    words: Annotated[list[str] | None, typer.Argument(metavar="[SPEC] [--BEAM_OPTION=VALUE]...")] = None,
    logs: Annotated[list[str] | None, typer.Option("--input", metavar="PATH", help="A file, folder or glob.")] = None,
    output: Annotated[str | None, typer.Option(metavar="DIR", help="The dataset's folder.")] = None,
    date: Annotated[str | None, typer.Option(metavar="DAY|FIRST..LAST", help="Build by the day.")] = None,
    overrides: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=YAML", help="Set a spec key.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, metavar="N", help="Cores to plan for.")] = None,
) -> None:
    """Build a dataset from logs on Beam, and publish it."""
    from rlprep.pipelines.engines.beam import BeamEngine

    options = [word for word in words or () if word.startswith("-")]
    specs = [word for word in words or () if not word.startswith("-")]
    if len(specs) > 1:
        raise InputError(f"there is more than one spec: {listing(specs)}.\nWrite Beam's options as --name=value.")
    engine = BeamEngine(options, workers=workers)
    build_and_report(specs[0] if specs else None, logs, output, engine, date, overrides)


if __name__ == "__main__":
    run(app)
