"""Sets rows aside for the quarantine, and finds the file and position that each came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, sorted_by, take
from rlprep.errors import excerpt
from rlprep.pipelines.kernels.rows import Arrays, conformed
from rlprep.pipelines.kernels.segments import Flags, Ints, pick, to_numpy
from rlprep.pipelines.stages.kept_hashes import KEPT_HASHES, kept_hashes
from rlprep.pipelines.stages.stats import EXAMPLES_PER_REASON, Stats
from rlprep.schemas.tables import QUARANTINE, REASONS

SOUND = len(REASONS)  # in place of a reason's place in REASONS
CARRIED_IN = -1  # in place of an input split's number; such a row names its own file
REJECTED = pa.schema(
    {
        "reason": pa.string(), "at_fault": pa.bool_(), "id": pa.string(), "number": pa.int64(), "text": pa.string(),
        "piece": pa.int32(), "position": pa.int64(), "file": pa.string(), "unit": pa.string(),
    }
).append(KEPT_HASHES)  # fmt: skip


@dataclass(frozen=True)
class Origins:
    """For each input split: its file, what a position counts, and how many came before it in that file."""

    files: list[str]
    units: list[str]
    before: Ints

    def resolve(self, table: pa.Table) -> pa.Table:
        input_split = to_numpy(table["piece"].combine_chunks()).astype(np.int64)
        resolved = {
            "file": pc.coalesce(pick(pa.array(self.files, pa.string()), input_split), table["file"]),
            "unit": pc.coalesce(pick(pa.array(self.units, pa.string()), input_split), table["unit"]),
            "position": pc.add(table["position"], np.append(self.before, 0)[input_split]),
            "piece": pa.array(np.full(len(table), CARRIED_IN, np.int32)),
        }
        return pa.table({name: resolved.get(name, table[name]) for name in table.column_names})

    def published(self, rejected: pa.Table) -> pa.Table:
        table = self.resolve(rejected).rename_columns({"id": "mdp_id", "number": "sequence_number"})
        return sorted_by(table.select([*QUARANTINE.names, KEPT_HASHES.name]), "file", "position")


def rejects(
    columns: Arrays, index: Ints, reason: str | Ints, at_fault: bool | Flags, log: str
) -> tuple[pa.Table, Stats]:
    """Return the quarantine's rows for these rows of a log, with their count by reason and a few examples."""
    codes = np.full(len(index), REASONS.index(reason)) if isinstance(reason, str) else reason
    at_fault, stats = np.broadcast_to(at_fault, len(index)).copy(), Stats()
    given = {"reason": take(pa.array(REASONS), codes), "at_fault": pa.array(at_fault)}
    given |= {name: take(columns[name], index) for name in REJECTED.names if name in columns}
    table = conformed(pa.table(given | {KEPT_HASHES.name: kept_hashes(columns, index)}), REJECTED)
    for code in np.unique(codes):
        if log == "steps":
            stats.quarantine[REASONS[code]] += int((codes == code).sum())
        culprits = sorted_by(
            keep(table, (codes == code) & at_fault).drop_columns(KEPT_HASHES.name), "piece", "position"
        )
        stats.examples += [row | {"log": log} for row in culprits.slice(0, EXAMPLES_PER_REASON).to_pylist()]
    return table, stats


def locate_examples(stats: Stats, origins: Origins) -> list[dict[str, Any]]:
    """Return the first rows at fault for each reason, as rows of the quarantine."""
    return origins.published(pa.Table.from_pylist(stats.examples, REJECTED)).select(QUARANTINE.names).to_pylist()


def describe(row: dict[str, Any]) -> str:
    """Describe a row of the quarantine on one line."""
    what = excerpt(row["text"]) if row["text"] else f"episode {excerpt(row['mdp_id'])}, number {row['sequence_number']}"
    return f"{row['reason']}: {row['file']}, {row['unit']} {row['position']} ({what})"
