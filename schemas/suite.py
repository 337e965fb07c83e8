"""The Great Expectations suite that every build and `rlprep check` run.

It validates one row of measures: for each invariant, how many rows or files of the whole dataset break it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_OUR_FAULT = "No log should cause this. If the files are as they were built, please report it as a fault in rlprep."
_RESTORE = "Restore the files from a backup, or build again."


@dataclass(frozen=True)
class Invariant:
    holds: str  # what is true of a sound dataset
    unit: str  # what its measure counts
    remedy: str


INVARIANTS = {
    "not_finite": Invariant(
        "Every feature, reward, discount and value is a finite number.",
        "row",
        "A float32 ends at 3.4e38, and so must sums of rewards. Fix the log, or scale it with columns.reward: "
        "{NAME: WEIGHT}.",
    ),
    "action_outside_mask": Invariant("Each discrete action is one that its mask allows.", "row", _OUR_FAULT),
    "no_next_action": Invariant("Each discrete row that is not terminal allows a next action.", "row", _OUR_FAULT),
    "discount_recurrence": Invariant(
        "Each episode_value is reward + discount * the next step's episode_value.", "row", _OUR_FAULT
    ),
    "repeated_key": Invariant("No two rows share an mdp_id and a sequence_number.", "row", _OUR_FAULT),
    "schema": Invariant("Each shard has the manifest's columns and types.", "file", _RESTORE),
    "row_count": Invariant("Each shard has the manifest's number of rows, and all were checked.", "file", _RESTORE),
    "missing_file": Invariant("Each file that the manifest names exists.", "file", _RESTORE),
    "checksum": Invariant("Each shard has the bytes that were written.", "file", _RESTORE),
    "mirror": Invariant(
        "The files that other tools read are those of the newest version.",
        "file",
        "Delete any that differs or does not belong. The next build restores what is missing.",
    ),
    "stale_days": Invariant(
        "Each day was built on what the day before hands on.",
        "day",
        "Until they are rebuilt, episodes that cross midnight may be lost, repeated or have wrong values.",
    ),
}


def expectation_suite(checks: Iterable[str] = INVARIANTS) -> Any:
    """The `ExpectationSuite` for these invariants. Each expects its column to hold 0, and a null is no 0."""
    import great_expectations as gx  # takes seconds, and the names above are needed without it

    return gx.ExpectationSuite(
        "rlprep",
        [
            gx.expectations.ExpectColumnDistinctValuesToEqualSet(
                column=check, value_set=[0], description=INVARIANTS[check].holds
            )
            for check in checks
        ],
    )
