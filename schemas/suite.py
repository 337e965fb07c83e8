"""This module defines the Great Expectations suite that every build and `rlprep check` run.

The suite holds measures of the whole dataset against bounds. The measures are the minima and maxima of columns, the
numbers of steps in the files, and the numbers of rows or files that break each of the other invariants.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

TERMINAL_DISCOUNT = "discount at a termination"
_OUR_FAULT = "No log should cause this. If the files are as they were built, please report it as a fault in rlprep."
_RESTORE = "Restore the files from a backup, or build again."


@dataclass(frozen=True)
class Invariant:
    """An invariant is something that is true of every sound dataset."""

    holds: str
    unit: str  # what breaks it: a row, a file or a day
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
    "discount_range": Invariant(
        "Each discount lies from 0 to 1, and is 0 where the episode terminated.", "row", _OUR_FAULT
    ),
    "propensity_range": Invariant(
        "Each propensity is above 0, and at most 1 unless it is a density.", "row", _OUR_FAULT
    ),
    "step_range": Invariant(
        "Each row covers 1 to n_step steps, no step_index is negative and no episode is empty.", "row", _OUR_FAULT
    ),
    "ledger": Invariant("Each table holds as many steps as the ledger counts.", "row", _RESTORE),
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


class Measure(NamedTuple):
    """A measure is one number that describes the dataset, along with the bounds that the suite expects of it."""

    check: str  # a key of `INVARIANTS`
    name: str
    statistic: str  # min, max or sum
    value: float
    low: float | None
    high: float | None


def column_ranges(n_step: int, has_densities: bool) -> dict[str, tuple[str, float, float | None]]:
    """For each column whose minimum and maximum are measured, return its invariant and the range that it must keep."""
    least_float32 = 2.0**-149
    return {
        "discount": ("discount_range", 0, 1),
        TERMINAL_DISCOUNT: ("discount_range", 0, 0),
        "action_probability": ("propensity_range", least_float32, None if has_densities else 1),
        "slate_probabilities": ("propensity_range", least_float32, 1),
        "step": ("step_range", 1, n_step),
        "step_index": ("step_range", 0, None),
        "length": ("step_range", 1, None),
    }


def expectation_suite(measures: Iterable[Measure]) -> Any:
    """Return the `ExpectationSuite` for a table that has a column for each of these measures."""
    import great_expectations as gx  # This takes seconds, and the rest of the module is needed without it.

    return gx.ExpectationSuite(
        "rlprep",
        [
            getattr(gx.expectations, f"ExpectColumn{each.statistic.title()}ToBeBetween")(
                column=each.name, min_value=each.low, max_value=each.high, description=INVARIANTS[each.check].holds
            )
            for each in measures
        ],
    )
