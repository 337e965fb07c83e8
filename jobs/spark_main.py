"""The file to give to spark-submit. It takes the flags of `rlprep build`, and sets no master."""

from contextlib import closing
from typing import Annotated

import typer

from rlprep.jobs.cli import run
from rlprep.jobs.commands.build import build_and_report

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def build(
    spec: Annotated[str | None, typer.Argument(help="A YAML, TOML or JSON file. Every key has a default.")] = None,
    logs: Annotated[list[str] | None, typer.Option("--input", metavar="PATH", help="A file, folder or glob.")] = None,
    output: Annotated[str | None, typer.Option(metavar="DIR", help="The dataset's folder.")] = None,
    date: Annotated[str | None, typer.Option(metavar="DAY|FIRST..LAST", help="Build by the day.")] = None,
    overrides: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=YAML", help="Set a spec key.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Cores to plan for. Default: Spark's.")
    ] = None,
) -> None:
    """Build a dataset from logs on Spark, and publish it."""
    from rlprep.pipelines.engines.spark import SparkEngine

    with closing(SparkEngine(workers)) as engine:
        build_and_report(spec, logs, output, engine, date, overrides)


if __name__ == "__main__":
    run(app)
