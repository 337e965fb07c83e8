"""`rlprep inspect` shows what a dataset holds."""

from typing import Annotated

import typer

from rlprep.jobs.terminal import show


def inspect(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="A dataset.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    episode: Annotated[str | None, typer.Option(metavar="ID", help="Print this episode's steps and values.")] = None,
) -> None:
    """Show a dataset's ledger and quarantine, or one episode."""
    import json

    from rlprep.jobs import inspection
    from rlprep.schemas.manifest import read_manifest
    from rlprep.storage import Folder

    folder = Folder(directory)
    manifest = read_manifest(folder)
    if episode is None:
        facts = inspection.dataset_facts(folder, manifest)
        show(json.dumps(facts, indent=1) if as_json else inspection.dataset_text(folder, manifest, facts))
    else:
        facts = inspection.episode_facts(folder, manifest, episode)
        show(json.dumps(facts, indent=1, default=str) if as_json else inspection.episode_text(manifest, facts))
