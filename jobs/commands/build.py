from typing import Annotated, Any

import typer

from rlprep.jobs.terminal import tell


def build(
    spec: Annotated[str | None, typer.Argument(help="A YAML, TOML or JSON file. Every key has a default.")] = None,
    logs: Annotated[list[str] | None, typer.Option("--input", metavar="PATH", help="A file, folder or glob.")] = None,
    output: Annotated[str | None, typer.Option(metavar="DIR", help="The dataset's folder.")] = None,
    engine: Annotated[str, typer.Option(metavar="local|spark|beam", help="What runs the tasks.")] = "local",
    date: Annotated[str | None, typer.Option(metavar="DAY|FIRST..LAST", help="Build by the day.")] = None,
    overrides: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=YAML", help="Set a spec key.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Tasks at once. Default: every core.")] = None,
) -> None:
    """Build a dataset from logs, and publish it."""
    build_and_report(spec, logs, output, engine, date, overrides, workers)


def build_and_report(
    spec: str | dict[str, Any] | None,
    logs: list[str] | None,
    output: str | None,
    engine: Any,
    date: str | None,
    overrides: list[str] | None,
    workers: int | None = None,
    data: Any = None,
) -> None:
    """Build what the command line describes, and print each day's summary. `engine` is a name or an `Engine`."""
    import time

    from rlprep.tuning import defer_pandas, tune_process

    tune_process()

    from rlprep.pipelines.planning.specs import load_spec, parse_override
    from rlprep.pipelines.quality import prepare_checks

    paths = {"input.path": logs[0] if logs and len(logs) == 1 else logs, "output.path": output}
    loaded = load_spec(
        spec, [*map(parse_override, overrides or ()), *((key, path) for key, path in paths.items() if path)]
    )
    prepare_checks(loaded)  # This comes before the slow imports, during which the other cores would be idle.

    from rlprep.jobs.progress import show_progress
    from rlprep.jobs.summary import summary
    from rlprep.pipelines.build import build_each
    from rlprep.schemas.manifest import list_versions
    from rlprep.storage import Folder

    defer_pandas()
    started = time.monotonic()
    newest = max(list_versions(Folder(loaded.output.path)), default=0) if date and loaded.output.path else 0
    with show_progress() as progress:
        for manifest, run in build_each(loaded, data, engine, date, workers, progress):
            progress.clear()
            seconds, is_new = time.monotonic() - started, manifest.version > newest
            tell(summary(manifest, run, loaded.output.path or "", seconds, is_new))
            started, newest = time.monotonic(), manifest.version
