"""`rlprep export` writes a dataset in another library's format."""

from typing import Annotated

import typer

from rlprep.errors import InputError
from rlprep.jobs.terminal import show, tell


def export(
    dataset: Annotated[str, typer.Argument(metavar="DIR", help="A dataset that has an episodes table.")],
    destination: Annotated[str, typer.Argument(metavar="DEST", help="A new or empty folder.")],
    to: Annotated[
        str, typer.Option(metavar="FORMAT", help="imitation, rlds, minari, lerobot, lerobot-v2.1, d3rlpy or rllib.")
    ],
    observation: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH...", help="Parts of a dict observation, to be joined into one array."),
    ] = None,
    date: Annotated[str | None, typer.Option(metavar="DAY|FIRST..LAST", help="Export only these days.")] = None,
    # An option takes one value, so the paths after the first arrive here.
    more_paths: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="PATH")] = None,
) -> None:
    """Write a dataset's episodes for imitation, RLDS, Minari, LeRobot, d3rlpy or RLlib."""
    from rlprep.pipelines import exports

    if more_paths and len(observation or ()) != 1:
        raise InputError(f'"{more_paths[0]}" is one argument too many.\nList all parts after a single --observation.')
    report = exports.export(dataset, destination, to.lower(), [*(observation or ()), *(more_paths or ())], date)
    for notice in report.notices:
        tell(f"notice: {notice}")
    for split, episodes in report.episodes.items():
        show(f"{split}: {episodes:,} episodes, {report.steps[split]:,} steps")
    show(f"Exported to {destination}")
