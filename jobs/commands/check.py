from typing import Annotated

import typer

from rlprep.jobs.terminal import show


def check(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="A dataset.")],
    date: Annotated[str | None, typer.Option(metavar="DAY|FIRST..LAST", help="Check only these days.")] = None,
) -> None:
    """Run the quality gates on a published dataset's files."""
    from rlprep.errors import GateError, counted, listing
    from rlprep.jobs.summary import printable, short
    from rlprep.pipelines.incremental.days import stale_days, stale_message
    from rlprep.pipelines.quality.audit import audit, runs_on
    from rlprep.schemas.manifest import read_manifest
    from rlprep.storage import Folder

    folder = Folder(directory)
    manifest = read_manifest(folder)
    runs = runs_on(folder, manifest, date)
    verdicts = audit(folder, manifest, runs)
    title = f"{short(str(folder))}, version {manifest.version}{f', {date}' if date else ''}"
    if failed := [verdict.explain() for verdict in verdicts if verdict.failure]:
        raise GateError("\n".join([f"{title} fails {counted(len(failed), 'check')}.", *failed]))

    show(f"{title} passes {counted(len(verdicts), 'check')}.")
    lines = [f"{'ok':9}{verdict.check:21}{verdict.holds}" for verdict in verdicts]
    lines += [f"{'warning':9}{warning['check']}: {warning['message']}" for warning in runs[-1].warnings]
    if warned := [run.day for run in runs[:-1] if run.warnings]:
        lines.append(f"{'notice':9}earlier days have warnings, which --date shows: {listing(warned[::-1], 5)}")
    if stale := stale_days(manifest):
        lines.append(f"{'notice':9}{stale_message(stale)}")
    for line in lines:
        show(f"  {printable(line)}")
