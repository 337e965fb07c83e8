"""This module lays out what `rlprep why` has found as text."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pyarrow as pa

from rlprep.errors import counted, listing
from rlprep.jobs.summary import printable, short
from rlprep.pipelines.why import Explanation
from rlprep.schemas.manifest import Manifest

Row = dict[str, Any]
_LONGEST_RUN = 12  # of rows with one outcome and cause; the middle of a longer one is left out


def explanation_text(found: Explanation, manifest: Manifest) -> str:
    is_time = manifest.inferred.get("number_is_time", False)
    reason = f" ({found.reason})" if found.reason else ""
    lines = [f"{printable(found.mdp_id)}: {_balance(found.rows, 'row')}{reason}"]
    lines += _table(found.steps, found.mdp_id, "number", is_time)
    if found.rewards is not None:
        lines += ["", f"Rewards: {_balance(found.rewards, 'row')}"]
        lines += _table(found.reward_rows, found.mdp_id, "step", is_time)
    return "\n".join(lines)


def _balance(counts: dict[str, int], unit: str) -> str:
    terms = " + ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
    return counted(sum(counts.values()), unit) + (f" = {terms}" if terms else "")


def _table(rows: list[Row], asked: str, number: str, is_time: bool) -> list[str]:
    """Return aligned lines, without the columns that are empty."""
    if not rows:
        return []
    header = ["episode", number, "reward", "from", "day", "outcome", "why"]
    lines = [header, *_abridged(rows, asked, is_time)]
    columns = [[printable(line[at]) for line in lines] for at in range(len(header))]
    columns = [cells for cells in columns if any(cells[1:])]
    widths = [max(map(len, cells)) for cells in columns]
    return ["  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in zip(*columns, strict=True)]


def _abridged(rows: list[Row], asked: str, is_time: bool) -> Iterator[list[str]]:
    for _, alike in groupby(rows, lambda row: (row["mdp_id"], row["day"], row["outcome"], row["cause"])):
        run = list(alike)
        if len(run) <= _LONGEST_RUN:
            yield from (_cells(row, asked, is_time) for row in run)
        else:
            yield from (_cells(row, asked, is_time) for row in run[:2])
            yield ["", "", "", f"... {len(run) - 3:,} more, which --json lists", "", "", ""]
            yield _cells(run[-1], asked, is_time)


def _cells(row: Row, asked: str, is_time: bool) -> list[str]:
    number = row["sequence_number"]
    outcome = row["outcome"] + "".join(f" in {each}" for each in [row["split"]] if row["outcome"] == "published")
    return [
        "" if row["mdp_id"] == asked else row["mdp_id"],
        "" if number is None else str(pa.scalar(number, pa.timestamp("us")).cast(pa.string()) if is_time else number),
        "" if row["reward"] is None else f"{row['reward']:.7g}",
        f"{short(row['file'])}, {row['unit']} {row['position']}" if row["file"] else "",
        row["day"] or "",
        listing(filter(None, (outcome, row["reason"]))),
        row["cause"] + (f" ({row['key']})" if row["key"] else ""),
    ]
