"""Each row gets one outcome, such as published or duplicate, and the ledgers are counts of the outcomes."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Flags, Ints
from rlprep.pipelines.stages.counts import Ledger
from rlprep.pipelines.stages.quarantine import SOUND, rejects
from rlprep.pipelines.stages.stats import Stats


class Outcome(IntEnum):
    """The names are those of the ledgers' fields. The last three are for rewards alone."""

    PUBLISHED = 0
    CLOSING = 1
    DUPLICATE = 2
    NO_NEXT_STATE = 3
    QUARANTINED = 4
    FILTERED = 5
    CARRIED_OUT = 6
    JOINED = 7
    LATE = 8
    UNMATCHED = 9


def count_outcomes(outcomes: np.ndarray) -> dict[str, int]:
    """Count the rows by outcome. A row without one is left out, and the ledger then fails to balance."""
    counts = np.bincount(outcomes[outcomes >= 0])
    return {Outcome(outcome).name.lower(): int(count) for outcome, count in enumerate(counts) if count}


@dataclass(frozen=True)
class Decided:
    """Records the outcome that one step of `assemble` gives to the rows at `index` in the bucket."""

    index: Ints
    outcome: Outcome | Ints
    reason: int | Ints = SOUND  # a place in REASONS, for quarantined rows
    at_fault: bool | Flags = False  # as opposed to taken along with its episode


@dataclass(frozen=True)
class Outcomes:
    """Holds the outcome of every row of a bucket, in the order in which the rows came."""

    outcome: np.ndarray
    reason: Ints
    at_fault: Flags

    @classmethod
    def of(cls, rows: int, *decisions: Decided) -> "Outcomes":
        """A later decision overrules an earlier one, as when a duplicate is quarantined with its episode."""
        outcome, reason, at_fault = np.full(rows, -1, np.int8), np.full(rows, SOUND), np.zeros(rows, bool)
        for each in decisions:
            outcome[each.index], reason[each.index], at_fault[each.index] = each.outcome, each.reason, each.at_fault
        return cls(outcome, reason, at_fault)

    def quarantined(self, columns: Arrays) -> tuple[pa.Table, Stats]:
        """Return the quarantine's rows, and statistics that hold the whole ledger."""
        index = np.flatnonzero(self.outcome == Outcome.QUARANTINED)
        table, stats = rejects(columns, index, self.reason[index], self.at_fault[index], "steps")
        return table, stats.add(Stats(ledger=Ledger(**count_outcomes(self.outcome))))
