"""Give this file to spark-submit. It takes the flags of `rlprep build`, and sets no master."""

from contextlib import ExitStack, closing
from typing import Annotated, Any

import typer

from rlprep.errors import InputError
from rlprep.jobs.cli import run
from rlprep.jobs.commands.build import build_and_report

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def build(
    spec: Annotated[str | None, typer.Argument(help="A YAML, TOML or JSON file. Every key has a default.")] = None,
    logs: Annotated[list[str] | None, typer.Option("--input", metavar="PATH", help="A file, folder or glob.")] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="A catalog table, in place of files.")] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="Which of the table's rows to read.")] = None,
    output: Annotated[str | None, typer.Option(metavar="DIR", help="The dataset's folder.")] = None,
    date: Annotated[str | None, typer.Option(metavar="DAY|FIRST..LAST", help="Build by the day.")] = None,
    overrides: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=YAML", help="Set a spec key.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Cores to plan for. Default: Spark's.")
    ] = None,
    submission: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Build a dataset from logs on Spark, and publish it."""
    from rlprep.jobs.submission import Submission
    from rlprep.pipelines.engines import open_engine

    if table and logs:
        raise InputError("both --table and --input are given.\nLeave one out.")
    if where and not table:
        raise InputError("--where filters a table, and there is none.\nGive --table, or set input.where for files.")
    if table and date and not where:
        raise InputError("--date would take the whole table for one day's rows.\nChoose them with --where.")
    sent = Submission.decoded(submission) if submission else None
    with ExitStack() as stack:
        if sent:
            stack.enter_context(sent.noting_failure())
        engine: Any = stack.enter_context(closing(open_engine("spark", workers)))
        stack.enter_context(engine.explaining())
        engine.start()  # YARN gives a driver 100 s to start Spark, and listing the logs may take longer
        frame = engine.table(table, where) if table else None
        build_and_report(sent.spec if sent and not spec else spec, logs, output, engine, date, overrides, data=frame)


if __name__ == "__main__":
    run(app)
