"""A bucket holds all the rows of some episodes, from every log."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.references import without_references
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows, arrays_of
from rlprep.pipelines.kernels.segments import Flags, Hashes, Ints, to_numpy
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.assemble.ids import LoggedIds
from rlprep.pipelines.stages.counts import Remarks
from rlprep.pipelines.stages.digests import digests
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.read.logs import REWARDS

SetAside = tuple[str, str, pa.Table]  # rows for a table that is not published: its name, their kind, and the rows


SEEN_TABLE = "memory"  # the name of the seen rows, in manifests and as a kind of block


@dataclass(frozen=True)
class Episodes:
    """Says what grouping the rows has shown about each of a bucket's ids."""

    logged_ids: pa.Array  # what its rows had as their id, which they get back if they are carried
    has_ended: Flags  # a cut has ended it, though perhaps no row of its own says so
    is_spoiled: Flags  # an unreadable row may be one of its own
    extents: Arrays  # further columns for its entry among the seen rows


@dataclass(frozen=True)
class Bucket:
    ids: pa.Array  # each once; a row's `episode` is a place in here
    rows: EpisodeRows  # of the main log, by id and number
    rewards: EpisodeRows  # of the reward log, as they came
    rejected: list[SetAside]  # rows that the read stage has quarantined already
    tables: dict[str, pa.Table]  # everything that came, by the kind of its blocks
    references: Arrays  # to the packed rows in the blocks, which outlive the copy in `rows`
    packing: Packing
    tokens: Tokens
    episodes: Episodes

    @property
    def size(self) -> int:
        """Count the rows in the columns of `rows`, which may leave some of them to another bucket."""
        return len(self.rows.columns["id"])

    def digests(self, rows: EpisodeRows, seed: int, with_time: bool = False, lasting: bool = False) -> Hashes:
        return digests(self.packing, rows, self.tokens, seed, with_time, lasting)


@dataclass(frozen=True)
class Grouping:
    """Groups a task's rows into episodes. In this class, the rows that share an id are one episode."""

    packing: Packing  # which columns of the decoded steps are packed
    schema: pa.Schema  # of the decoded steps
    ids: LoggedIds

    def buckets(self, parts: Iterable[blocks.Block], growth: float) -> Iterator[Bucket]:
        """Join a task's blocks into at least one bucket. `growth` is how many times their usual size tasks are."""
        return map(self.sorted, self.ids.merge(self.packing, parts))

    def remarks(self, rows: EpisodeRows) -> Remarks:
        """Count the signs in a bucket's distinct rows that they were grouped wrongly."""
        return Remarks()

    def sorted(self, merged: blocks.Merged) -> Bucket:
        return _sorted(self.packing, self.schema, self.ids, merged)


def _sorted(packing: Packing, schema: pa.Schema, ids: LoggedIds, merged: blocks.Merged) -> Bucket:
    tables = {kind: without_references(table) for kind, table in merged.tables.items()}
    steps, rewards, referring = (
        arrays_of(among[kind] if kind in among else own.empty_table())
        for among, kind, own in (
            (tables, "steps", schema),
            (tables, "rewards", REWARDS),
            (merged.tables, "steps", schema),
        )
    )
    encoded = pa.concat_arrays([steps["id"], rewards["id"]]).dictionary_encode()
    of_steps, of_rewards = np.split(to_numpy(encoded.indices).astype(np.int64), [len(steps["id"])])
    order = _by_id_and_number(of_steps, to_numpy(steps["number"]))
    none = np.zeros(len(encoded.dictionary), bool)
    return Bucket(
        ids=encoded.dictionary,
        rows=EpisodeRows(steps, order, of_steps[order]),
        rewards=EpisodeRows(rewards, np.arange(len(of_rewards)), of_rewards),
        rejected=[("quarantine", kind.split()[1], rows) for kind, rows in tables.items() if "rejected" in kind],
        tables=tables,
        references={name: column for name, column in referring.items() if name in packing.spaces},
        packing=packing,
        tokens=merged.tokens,
        episodes=Episodes(ids.as_logged(encoded.dictionary), none, none, {}),
    )


def _by_id_and_number(ids: Ints, numbers: Ints) -> Ints:
    """Return the order of the rows. Where id, number and place fit in one integer, that sorts much faster."""
    low, bits = int(numbers.min(initial=0)), len(ids).bit_length()
    if (span := int(numbers.max(initial=0)) - low + 1) << 2 * bits >= 2**63:
        return np.lexsort((numbers, ids))
    return np.sort((ids * span + (numbers - low)) << bits | np.arange(len(ids))) & (1 << bits) - 1
