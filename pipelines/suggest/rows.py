"""This module samples the rows that init goes by, and notes where in the input each of them stands."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from rlprep.errors import InputError
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import ORDER_COLUMNS, CellError, Columns
from rlprep.pipelines.kernels.segments import Flags, Ints, Segments, to_numpy
from rlprep.pipelines.planning.preparation import plan_preparation
from rlprep.pipelines.planning.sample import Sample
from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.fields import Field, combined, fields_of
from rlprep.schemas.spec import Spec, listed

_MOST_ROWS, _MOST_CELLS, _MOST_VALUES = 20_000, 400_000, 2_000_000  # a list is one cell of several values
_FEWEST_ROWS = 500  # however many cells they have
_ENOUGH_ENDS = 20
_MOST_CHUNKS = 32  # that are searched for more ends
_AROUND = 3  # steps on each side of such an end


@dataclass(frozen=True)
class SampledRows:
    fields: list[Field]
    order: dict[
        str, Field
    ]  # `_file`, `_row` and perhaps `_env` and `_group`; `_row` orders the rows, and may be too small
    run: Ints  # between the rows of one stream in one run, none was passed over
    record: Ints  # equal for rows that were unnested from one record
    record_size: Ints  # how many rows that record has, sampled or not; 0 if it is all of its file, -1 if unknown
    is_head: Flags  # the row was taken for its place, and not for lying near an end flag
    opens_file: Flags  # the row's run begins with its file
    closes_file: Flags  # the row is its file's last
    files: int  # in the whole input
    unreadable: int
    of_records: set[str] | None = None  # if records were unnested, the fields that repeat on each of their rows

    def __len__(self) -> int:
        return len(self.run)


@dataclass(frozen=True)
class _Part:
    rows: LoggedRows
    places: Ints  # of the sampled ones
    runs: Ints
    is_head: bool

    @property
    def columns(self) -> Columns:
        return self.rows.columns.where(np.isin(np.arange(len(self.rows.positions)), self.places))


def sample_rows(source: Source, spec: Spec, seeks_ends: bool = False) -> SampledRows:
    """Take the first rows of some input splits. With `seeks_ends`, read on if those hold too few episodes' ends."""
    sample = Sample(source.input_splits, lambda _: True, plan_preparation(spec, source))
    if not any(part.columns.names for part in sample.parts):
        cause = (
            "holds no rows"
            if sample.is_empty or sample.parts
            else "has no row that passes input.where and input.filter"
        )
        raise InputError(f"{listed(spec.input.path)[0]} {cause}.\nGive a file, a folder or a glob of logs.")
    first = sample.parts[0].columns
    glimpse = [each for top in fields_of([first.head(min(len(first), 20))], spec) for each in top.walk()]
    values = sum(_size(field.cells[0]) for field in glimpse if not field.members)
    most = min(_MOST_ROWS, max(_MOST_CELLS // max(len(glimpse), 1), _FEWEST_ROWS), _MOST_VALUES // max(values, 1))
    heads = (np.arange(min(max(most // len(sample.parts), 5), len(rows.positions))) for rows in sample.parts)
    parts = [_Part(rows, head, head * 0, True) for rows, head in zip(sample.parts, heads, strict=True)]
    if seeks_ends:
        parts += _near_ends(source, sample, parts, glimpse, spec, most)
    return _described(parts, source, spec)


def _size(cell: Any) -> int:
    return len(cell) * _size(cell[0]) if isinstance(cell, list | tuple) and cell else 1


def _described(parts: list[_Part], source: Source, spec: Spec) -> SampledRows:
    counts = [len(part.places) for part in parts]
    owner, openers = np.arange(len(parts)).repeat(counts), {each.path: each for each in source.input_splits[::-1]}
    files = {path: number for number, path in enumerate(openers)}
    fields = fields_of([part.columns for part in parts], spec)
    order = {
        "_file": Field.of_integers("_file", np.repeat([files[part.rows.input_split.path] for part in parts], counts)),
        "_row": Field.of_integers("_row", np.concatenate([part.places for part in parts]) + (owner << 24)),
    }
    opens = [part.is_head and part.rows.input_split is openers[part.rows.input_split.path] for part in parts]
    return SampledRows(
        [field for field in fields if field.path not in ORDER_COLUMNS],
        order | {field.path: field for field in fields if field.path in ("_env", "_group")},
        combined(owner, np.concatenate([part.runs for part in parts])),
        combined(owner, np.concatenate([part.rows.positions[part.places] for part in parts])),
        np.concatenate([_record_sizes(part, own, source) for part, own in zip(parts, opens, strict=True)]),
        np.repeat([part.is_head for part in parts], counts),
        np.repeat(opens, counts),
        np.concatenate([(part.places == len(part.rows.positions) - 1) & _is_last(part, source) for part in parts]),
        len(files),
        sum(len(part.rows.chunk.unreadable) for part in parts),
    )


def _record_sizes(part: _Part, opens_file: bool, source: Source) -> Ints:
    records = Segments(part.rows.positions)
    fills_file = opens_file and len(records.lengths) == 1 and _is_last(part, source)
    sizes = records.lengths * (not fills_file)
    if part.rows.chunk.share < 1:  # the last record may go on in the next chunk
        sizes[-1:] = -1
    return records.spread(sizes)[part.places]


def _is_last(part: _Part, source: Source) -> bool:
    """Say whether a part's chunk is the last of its file."""
    own = part.rows.input_split
    return part.rows.chunk.share >= 1 and own is [each for each in source.input_splits if each.path == own.path][-1]


def _near_ends(
    source: Source, sample: Sample, heads: list[_Part], glimpse: list[Field], spec: Spec, most_rows: int
) -> Iterator[_Part]:
    """Yield the rows around further end flags. The first rows of many long episodes would show none."""
    given = [*listed(spec.columns.terminated), *listed(spec.columns.truncated)]
    wanted = (*names.TERMINATED, *names.DONE, *names.TRUNCATED, *names.SHORT_FLAGS)
    flags = [each.path for each in glimpse if (each.is_named(wanted) or each.path in given) and each.flags is not None]
    envs = [each.path for each in glimpse if each.is_named(names.ENVIRONMENT) and each.kind in names.IDS]
    missing = min(_ENOUGH_ENDS, max(most_rows // (2 * _AROUND + 1), 2))
    missing -= sum(_flagged(part.rows.columns, flags)[part.places].sum() for part in heads)
    if not flags or missing <= 0:
        return
    seen = {id(part.rows.input_split): part.rows.positions[part.places[-1]] for part in heads}
    chunks = (rows for each in source.input_splits for rows in sample.preparation.rows(each, lambda _: True))
    for rows in islice(chunks, _MOST_CHUNKS):
        is_end = _flagged(rows.columns, flags) & (rows.positions > seen.get(id(rows.input_split), 0))
        if not is_end.any():
            continue
        with rows.located():
            texts = [scalars.texts(rows.columns.or_nulls(name), name) for name in envs]
        stream = combined(is_end * 0, *(to_numpy(each.dictionary_encode().indices, -1) for each in texts))
        order = np.argsort(stream, kind="stable")
        ends = np.flatnonzero(is_end[order])[:missing]
        near = np.unique(np.clip(ends[:, None] + np.arange(-_AROUND, _AROUND + 1), 0, len(order) - 1))
        runs, in_file_order = np.cumsum(Segments(near - np.arange(len(near))).first), np.argsort(order[near])
        yield _Part(rows, order[near][in_file_order], runs[in_file_order], False)
        if (missing := missing - len(ends)) <= 0:
            return


def _flagged(columns: Columns, flags: list[str]) -> Flags:
    try:
        return np.any([np.zeros(len(columns), bool), *(scalars.flags(columns.or_nulls(n), n) for n in flags)], axis=0)
    except CellError:  # it was no flag after all
        return np.zeros(len(columns), bool)
