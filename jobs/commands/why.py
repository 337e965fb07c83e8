"""`rlprep why` tells what became of an episode's rows."""

from typing import Annotated

import typer

from rlprep.jobs.terminal import show, tell


def why(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="A dataset.")],
    mdp_id: Annotated[str, typer.Argument(metavar="ID", help="An episode's id, or a stream's.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    spec: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A spec with the build's transform, or with logs that have moved."),
    ] = None,
    date: Annotated[str | None, typer.Option(metavar="DAY|FIRST..LAST", help="Read only these days.")] = None,
) -> None:
    """Tell what became of each row of an episode, and which key of the spec decided it."""
    from rlprep.tuning import defer_pandas, tune_process

    tune_process()
    defer_pandas()
    import json

    import rlprep
    from rlprep.jobs.explanation import explanation_text
    from rlprep.schemas.manifest import read_manifest
    from rlprep.storage import Folder

    found = rlprep.why(directory, mdp_id, spec=spec, date=date)
    for notice in found.notices:
        tell(f"notice: {notice}")
    show(json.dumps(vars(found), indent=1) if as_json else explanation_text(found, read_manifest(Folder(directory))))
