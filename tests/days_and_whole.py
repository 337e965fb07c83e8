"""Builds one log day by day and as a whole, to compare the two."""

from tests.incremental.project import at, ds
from tests.support import build, write_lines

BOTH_TABLES = {"tables": ["transitions", "episodes"]}


def by_key(rows):
    return sorted(rows, key=lambda row: (row["mdp_id"], row["sequence_number"]))


def assert_days_equal_the_whole(folder, rows, **spec):
    """Spread the episodes over three days, some across midnight. Return the dated dataset."""
    starts = {name: 16 + 3.5 * (place % 12) for place, name in enumerate(dict.fromkeys(row["mdp_id"] for row in rows))}
    hours = [starts[row["mdp_id"]] + row["sequence_number"] for row in rows]
    for day in (1, 2, 3):
        own = [row | {"timestamp": at(hour)} for row, hour in zip(rows, hours, strict=True) if hour // 24 + 1 == day]
        write_lines(folder / "log" / f"ds={ds(day)}" / "log.jsonl", own)
    spec |= {"input": {"path": folder / "log"}, "output": BOTH_TABLES, "episodes": {"idle_timeout": "2h"}}
    spec["checks"] = {"enabled": False}
    days = build(folder / "days", date=f"{ds(1)}..{ds(3)}", workers=1, **spec)
    whole = build(folder / "whole", workers=1, **spec | {"features": spec.get("features", {}) | {"from": days.path}})
    assert days.manifest.runs[0].ledger["carried_out"] and not days.result.ledger["carried_out"]
    for table in BOTH_TABLES["tables"]:
        assert by_key(days.table(table)) == by_key(whole.table(table)) != []
    return days
