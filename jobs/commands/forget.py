"""`rlprep forget` erases episodes from a dataset."""

from typing import TYPE_CHECKING, Annotated

import typer

from rlprep.errors import counted, listing
from rlprep.jobs.terminal import show, tell

if TYPE_CHECKING:
    from rlprep.pipelines.erasure.forget import ForgetResult

_BEYOND_REACH = (
    "the raw logs, exports and other copies, a bucket's own object versions and backups, trained models, "
    "fitted statistics such as means and quantiles, and mentions in other episodes' kept columns or open actions"
)


def forget(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="A dataset.")],
    ids: Annotated[str, typer.Option(metavar="FILE", help="One value on each line. - reads the standard input.")],
    column: Annotated[str | None, typer.Option(metavar="NAME", help="A kept column. Default: mdp_id.")] = None,
) -> None:
    """Erase the episodes that have these values, and keep them out of later builds."""
    from rlprep.tuning import defer_pandas, tune_process

    tune_process()

    from rlprep.pipelines.erasure.forget import forget_listed

    defer_pandas()
    result = forget_listed(directory, ids, column)
    for notice in result.notices:
        tell(f"notice: {notice}")
    show(_summary(result))


def _summary(result: "ForgetResult") -> str:
    import textwrap

    from rlprep.jobs.summary import short
    from rlprep.schemas.tables import TABLES

    where = f"{short(result.path)}, version {result.version}"
    title = f"Published {where}, without {counted(result.episodes, 'episode')}"
    unmatched = len(result.unmatched)
    values = f"{result.values:,} given, {result.values - unmatched:,} matched, {unmatched:,} unmatched"
    if unmatched:
        values += f" ({'line' if unmatched == 1 else 'lines'} {listing(result.unmatched, 10)})"
    if result.forgotten_before:
        values += f"; {result.forgotten_before:,} of those forgotten before"
    rows = listing(f"{count:,} {'in ' * (kind in TABLES)}{kind}" for kind, count in result.rows.items() if count)
    lines = {
        "values": values,
        "rows removed": (rows or "none") + f", from {counted(result.files, 'file')}" * bool(result.files),
        "transform": result.unseen and f"{result.unseen:,} of its columns and ids now stand for no value",
        "dropped": result.dropped_versions and f"the older versions ({listing(result.dropped_versions)})",
        "later builds": result.values and "count the rows of these values as filtered",
        "not reached": _BEYOND_REACH,
    }
    wrapped = (
        textwrap.fill(text, 118, initial_indent=f"  {name:13}", subsequent_indent=" " * 15)
        for name, text in lines.items()
        if isinstance(text, str)
    )
    if not result.is_new:
        title = (
            f"{where}: {'an earlier run is now finished' if result.dropped_versions else 'nothing is left to forget'}"
        )
    return "\n".join([title, *wrapped])
