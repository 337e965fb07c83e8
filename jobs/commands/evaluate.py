"""`rlprep evaluate` estimates what a policy would have earned, and says whether the logs can tell."""

from typing import Annotated

import typer

from rlprep.jobs.terminal import show, tell


def evaluate(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="A dataset with propensities.")],
    policy: Annotated[
        str, typer.Option(metavar="uniform|logged|MODULE:FUNCTION", help="Maps a batch to probabilities.")
    ],
    q: Annotated[
        str | None, typer.Option("--q", metavar="MODULE:FUNCTION", help="Maps a batch to values; adds dm, dr and wdr.")
    ] = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="The split to evaluate on.")] = "train",
    date: Annotated[str | None, typer.Option(metavar="DAY|FIRST..LAST", help="Read only these days.")] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Fixes the intervals.")] = 0,
    ignore_gaps: Annotated[
        bool, typer.Option("--ignore-gaps", help="The rows that a filter took from inside episodes were no steps.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Estimate a policy's return from the logs. Exit 1 if they cannot judge it."""
    import sys
    from contextlib import redirect_stdout
    from dataclasses import asdict

    import orjson

    import rlprep

    with redirect_stdout(sys.stderr):  # what the user's code prints must not spoil the JSON
        data = rlprep.load(directory, split, days=date)
        found = rlprep.evaluate(data, policy, q, seed=seed, ignore_gaps=ignore_gaps)
    for notice in found.notices:
        tell(f"notice: {notice}")
    show(orjson.dumps(asdict(found), option=orjson.OPT_INDENT_2).decode() if as_json else str(found))
    if not found.reliable:
        raise typer.Exit(1)
