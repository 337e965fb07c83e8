from pathlib import Path
from typing import Annotated

import typer

from rlprep.jobs.terminal import tell


def report(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="A dataset.")],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where the page goes.")] = Path("report.html"),
    date: Annotated[str | None, typer.Option(metavar="DAY", help="Default: the day that was built last.")] = None,
) -> None:
    """Write a build's quality report, as one HTML page."""
    from rlprep.errors import InputError
    from rlprep.pipelines.quality.audit import runs_on
    from rlprep.pipelines.quality.measures import read_measures
    from rlprep.pipelines.quality.report import render_report
    from rlprep.schemas.manifest import read_manifest
    from rlprep.storage import Folder

    folder = Folder(directory)
    manifest = read_manifest(folder)
    run = runs_on(folder, manifest, date)[-1] if date else manifest.latest
    page = render_report(folder, manifest.spec, manifest.version, run, manifest.runs, read_measures(folder, run))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(page)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}.\nGive --output the name of a file.") from None
    tell(f"Wrote {output}")
