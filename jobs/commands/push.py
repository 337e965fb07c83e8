"""`rlprep push` uploads a dataset to the Hugging Face Hub."""

from typing import Annotated

import typer

from rlprep.jobs.terminal import show, tell


def push(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="A dataset.")],
    repo: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="A dataset repository. It is created if need be.")],
    public: Annotated[bool, typer.Option("--public", help="Create it as public, or push to one that is.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a card or shards that rlprep did not put there.")
    ] = False,
) -> None:
    """Upload the newest version to the Hugging Face Hub, in place of the one before."""
    from rlprep.errors import listing
    from rlprep.pipelines.publishing import hub
    from rlprep.storage import Folder

    pushed = hub.push(Folder(directory), repo, public, overwrite)
    for notice in pushed.notices:
        tell(f"notice: {notice}")
    where = f"{pushed.url} ({'private' if pushed.is_private else 'public'})"
    rows = listing(f"{count:,} {table}" for table, count in pushed.rows.items())
    if pushed.is_new:
        show(f"Pushed version {pushed.version} to {where}: {rows}")
    else:
        show(f"{where} holds version {pushed.version} already: {rows}")
