"""Turns the entries of lists into rows, for logs with one record for each episode or request."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.errors import listing
from rlprep.pipelines.decode.columns import Column, Columns, is_text
from rlprep.pipelines.decode.entries import lists_with_named_fields
from rlprep.pipelines.kernels.segments import Flags, Ints, is_valid, matches, offsets_of
from rlprep.pipelines.sources.base import CHUNK_BYTES, Chunk, InputSplit, Wanted
from rlprep.pipelines.sources.chunking import MOST_ROWS
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.read.records import Records, Rows, records_of
from rlprep.schemas.spec import Spec, listed
from rlprep.transform.values import fold

LAST = "_last"  # a column that is true on the last row of each record


@dataclass(frozen=True)
class Unnesting:
    """Makes a row of each place in the named lists, which run in step. A record's other columns repeat."""

    names: tuple[str, ...]
    spread: tuple[str, ...] = ()  # the lists whose fields are columns too
    ids: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    rewards: tuple[str, ...] = ()
    end_flags: tuple[str, ...] = ()  # those that nothing but their role reads
    marks_last: bool = False

    @classmethod
    def of(cls, spec: Spec) -> "Unnesting":
        roles, names = spec.columns, tuple(spec.input.unnest)
        flags = [*listed(roles.terminated), *listed(roles.truncated)]
        others = roles.model_dump(exclude={"terminated", "truncated", "types"}).values()
        read = repr([*others, spec.input.where, spec.input.derive, spec.input.filter]).lower()
        return cls(
            names,
            lists_with_named_fields(spec),
            tuple(listed(roles.mdp_id)),
            tuple(listed(roles.action)),
            tuple(listed(roles.reward)),
            tuple(name for name in flags if not re.search(rf"(?<!\w){re.escape(name.lower())}\b", read)),
            bool(re.search(rf"(?<!\w){LAST}\b", repr(spec).lower())),
        )

    def reads(self) -> list[str]:
        return list(self.names)

    def chunks(self, input_split: InputSplit, wanted: Wanted) -> Iterator[Chunk]:
        """Yield the input split's rows. A list that lies within another's entries is unnested after that one."""
        chunks, folded = input_split.chunks(wanted), list(map(fold, self.names))
        depths = [sum(name.startswith(f"{outer}.") for outer in folded) for name in folded]
        for depth in sorted(set(depths)):
            names = [name for name, own in zip(self.names, depths, strict=True) if own == depth]
            chunks = self._unnested(chunks, names, input_split, wanted)
        return chunks

    def _unnested(
        self, chunks: Iterable[Chunk], names: list[str], input_split: InputSplit, wanted: Wanted
    ) -> Iterator[Chunk]:
        share = 0.0
        for chunk in chunks:
            if len(chunk.positions):
                with LoggedRows.of(input_split, chunk).located():
                    yield from self._parts(chunk, records_of(chunk, names, self.spread, wanted), share)
            else:
                yield chunk
            share = chunk.share

    def _parts(self, chunk: Chunk, records: Records, share_before: float) -> Iterator[Chunk]:
        """Yield a chunk's rows in parts of bounded size, since one record can fill many."""
        longest = np.max([np.zeros(len(chunk.positions), np.int64), *(each.counts for each in records.lists)], axis=0)
        counts = np.maximum(longest, 1)  # a record with no entry stays as one row, so that it is counted
        is_bad, outer = self._ragged(records, counts), Columns(records.outer)
        flags, notices = self._of_whole_records(outer, longest)
        rows_before, bytes_before = offsets_of(counts), offsets_of(records.sizes(counts) + counts)
        total, earlier = int(rows_before[-1]), sorted(chunk.unreadable)
        for start, stop in pairwise(_bounds(rows_before, bytes_before)):
            every = np.arange(start, stop)
            owners = np.searchsorted(rows_before, every, "right") - 1
            broken, owners, every = owners[is_bad[owners]], owners[~is_bad[owners]], every[~is_bad[owners]]
            rows = records.rows(owners, every - rows_before[owners])
            is_last = every + 1 == rows_before[owners + 1]
            for name, values in flags.items():
                rows = records.put(rows, [name], _on_last_rows(values, owners, is_last))
            if self.marks_last:
                rows = records.put(rows, [LAST], is_last.tolist())

            texts = {record: _lengths(records, record) for record in np.unique(broken).tolist()}
            unreadable = [(int(chunk.positions[record]), texts[record]) for record in broken.tolist()]
            following = chunk.positions[np.searchsorted(rows_before, stop, "right") - 1] if stop < total else np.inf
            due = sum(position < following for position, _ in earlier)
            unreadable, earlier = sorted(unreadable + earlier[:due]), earlier[due:]
            yield replace(
                chunk,
                rows=rows,
                positions=chunk.positions[owners],
                share=chunk.share - (chunk.share - share_before) * (total - stop) / total,
                unreadable=unreadable,
                notices=[*chunk.notices, *notices],
                filler=0 if start else chunk.filler,
                skipped=0 if start else chunk.skipped,
                size=int(np.diff(np.interp([start, stop], rows_before, bytes_before))[0]),
            )

    def _ragged(self, records: Records, counts: Ints) -> Flags:
        """Mark the records whose lists do not run in step. They may differ by one entry, if that is no step."""
        is_bad, is_uneven = np.zeros(len(counts), bool), np.zeros(len(counts), bool)
        for each in records.lists:
            is_bad |= each.is_broken | (each.is_list & (each.counts < counts - 1))
            is_uneven |= each.is_list & (each.counts < counts)
        uneven = np.flatnonzero(is_uneven & ~is_bad & np.any([each.counts for each in records.lists], axis=0))
        if len(uneven):
            is_bad[uneven] = _has_value(records.rows(uneven, counts[uneven] - 1), self.actions)
        return is_bad

    def _of_whole_records(self, outer: Columns, longest: Ints) -> tuple[dict[str, Column], list[str]]:
        """Return the end flags that describe a whole record and so belong on its last row, and some notices."""
        lists = [f"{fold(name)}." for name in self.names]

        def own(name: str) -> Column | None:
            return None if f"{fold(name)}.".startswith(tuple(lists)) else outer.get(name)

        empty = f"some records have no entry in {listing(self.names)}; each is read as one row with nulls there"
        notices = [] if longest.all() else [empty]
        if not self.ids or any(name != "_file" and own(name) is None for name in self.ids):
            return {}, notices  # a record's rows may then lie in different episodes
        notices += [
            f'the reward "{name}" is logged once for each record, and each of its rows gets it in full; '
            f"to pay it once, derive: case when {LAST} then {name} else 0 end"
            for name in self.rewards
            if own(name) is not None and longest.max() > 1
        ]
        return {name: values for name in self.end_flags if (values := own(name)) is not None}, notices


def _bounds(rows_before: Ints, bytes_before: Ints) -> list[int]:
    """Return the rows at which parts begin, and then their total."""
    total, parts = int(rows_before[-1]), max(round(bytes_before[-1] / CHUNK_BYTES), 1)
    by_size = np.interp(np.linspace(0, bytes_before[-1], parts + 1)[:-1], bytes_before, rows_before).astype(int)
    runs = pairwise([*np.unique(by_size).tolist(), total])
    return [*(start for first, stop in runs for start in range(first, stop, MOST_ROWS)), total]


def _on_last_rows(values: Column, owners: Ints, is_last: Flags) -> Column:
    if isinstance(values, list):
        return [values[owner] if last else None for owner, last in zip(owners.tolist(), is_last.tolist(), strict=True)]
    return take(values, pa.array(owners, mask=~is_last))


def _has_value(rows: Rows, names: Sequence[str]) -> Flags:
    columns, found = Columns(rows), np.zeros(len(rows), bool)
    for column in (columns.or_nulls(each) for name in names for each in columns.matching(name) or [name]):
        if isinstance(column, list):
            found |= [cell is not None and not (isinstance(cell, str) and not cell) for cell in column]
        else:
            found |= matches(column, "(?s).") if is_text(column.type) else is_valid(column)
    return found


def _lengths(records: Records, record: int) -> str:
    """Say why a record cannot be unnested, in place of its text."""
    if broken := [each.name for each in records.lists if each.is_broken[record]]:
        return f"no list in {listing(broken)}"
    return "uneven lists: " + listing(f"{each.counts[record]} {each.name}" for each in records.lists)
