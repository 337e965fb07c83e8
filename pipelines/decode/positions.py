"""This decodes rewards and propensities that are logged as a list, with a number for each position of a slate."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rlprep.arrays import keep
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Column, Columns, is_text
from rlprep.pipelines.decode.features import VECTORS, items_of, list_items
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.decode.lists import parsed_lists
from rlprep.pipelines.kernels.hashing import hash_values, salt
from rlprep.pipelines.kernels.segments import (
    Flags,
    Ints,
    is_list,
    is_valid,
    lists,
    matches,
    offsets_of,
    places,
    sums,
    to_numpy,
)
from rlprep.schemas.spec import Spec


@dataclass(frozen=True)
class NumberLists:
    counts: Ints
    items: scalars.Numbers
    valid: Flags

    @classmethod
    def of(cls, column: Column, name: str, decimal: str | None) -> "NumberLists":
        """Read a column of lists. A single value among them, as a closing row may have, is a list of one."""
        column = parsed_lists(column)
        if not isinstance(column, list) and not is_list(column.type):
            column = column.to_pylist()
        if isinstance(column, list):
            column = [cell if cell is None or isinstance(cell, (dict, *VECTORS)) else [_plain(cell)] for cell in column]
        counts, items, valid = list_items(column, name, "Log one number for each item of the slate.")
        with items_of(counts):
            return cls(counts, scalars.numbers(items, name, decimal), valid)

    def to_arrow(self) -> pa.Array:
        return lists(self.items.to_arrow(), self.counts, self.valid)


def _plain(cell: object) -> object:
    return str(cell) if isinstance(cell, str) else cell


def slate_rewards(columns: Columns, layout: Layout, spec: Spec) -> dict[str, pa.Array]:
    """Return the columns `slate_rewards` and `reward`, which is their sum and that of any terms that are no lists."""
    decimal, is_weighted = spec.input.decimal, isinstance(spec.columns.reward, dict)
    null = 0 if is_weighted or spec.rewards.path else np.nan
    terms = {
        name: NumberLists.of(columns.or_nulls(name), name, decimal)
        for name in sorted(layout.reward)
        if name in layout.by_position
    }
    singles = {
        name: scalars.numbers(columns.or_nulls(name), name, decimal) for name in sorted(layout.reward.keys() - terms)
    }
    counts = np.maximum.reduce([term.counts for term in terms.values()])
    valid = np.logical_or.reduce([term.valid for term in terms.values()])
    starts, items = offsets_of(counts), np.zeros(counts.sum())
    with np.errstate(all="ignore"):
        for name, term in terms.items():
            at = starts[:-1].repeat(term.counts) + places(term.counts)
            items[at] += layout.reward[name] * np.where(term.items.null, null, term.items.values)
            # Terms of two lengths cannot both fit the slate. NaN makes that a bad reward.
            items[(term.valid & (term.counts != counts)).repeat(counts)] = np.nan
        total = sums(items, counts)
        for name, single in singles.items():
            total += layout.reward[name] * np.where(single.null, 0, single.values)
    steps = {"reward": pa.array(total, mask=None if is_weighted else ~valid)}
    if is_weighted:  # rows whose terms differ are in conflict, even if their sums agree
        steps["terms"] = pa.array(
            sum(hash_values(term.to_arrow(), salt(name)) for name, term in (terms | singles).items())
        )
    return steps | {"slate_rewards": lists(pa.array(items), counts, valid)}


def holds_lists(column: Column) -> bool:
    """Return whether any value of a column is a list."""
    if not isinstance(column, list) and is_text(column.type):
        column = keep(column, matches(column, r"[\[{(]")).slice(0, 100)
    column = parsed_lists(column)
    if isinstance(column, list):
        return any(isinstance(cell, VECTORS) for cell in column)
    return is_list(column.type)


def lengths_differ(numbers: pa.Array, slate_lengths: Ints) -> Flags:
    """Mark the rows that have a list of numbers, and a slate of another length."""
    return is_valid(numbers) & (to_numpy(numbers.value_lengths(), 0) != slate_lengths)
