"""A quarantined row stores no kept column, only hashes of their values, by which `forget --column` finds it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.pipelines.decode.columns import is_text
from rlprep.pipelines.decode.layout import passed
from rlprep.pipelines.decode.scalars import nulled, texts
from rlprep.pipelines.kernels.hashing import hash_values, salt
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Hashes, Ints, is_valid, lists, owners, plain, to_numpy, unlist

KEPT_HASHES = pa.field("kept_hashes", pa.list_(pa.uint64()))  # older files of the quarantine lack it


def hashes_of(values: pa.Array, column: str) -> Hashes:
    return hash_values(values, salt(passed(column)))


def kept_hashes(columns: Arrays, index: Ints) -> pa.Array:
    """Return a list for each of these decoded rows, which covers the columns that could hold an id."""
    rows, hashes = [np.zeros(0, np.int64)], [np.zeros(0, np.uint64)]
    for name in sorted(columns) if len(index) else ():
        if name.startswith(passed("")) and _may_hold_ids(columns[name].type):
            items, own = plain(take(columns[name], index)), np.arange(len(index))
            if pa.types.is_nested(items.type):
                counts, items = unlist(items)
                own = owners(counts)
            if pa.types.is_floating(items.type):  # pandas stores a column of integers that has gaps so
                items = items.cast(pa.float64())
                items = nulled(items, to_numpy(pc.greater_equal(pc.abs(items), 2.0**53), False))
            valid = is_valid(values := texts(items, name))
            rows.append(own[valid])
            hashes.append(hashes_of(values, name.removeprefix(passed("")))[valid])
    row = np.concatenate(rows)
    return lists(pa.array(np.concatenate(hashes)[row.argsort(kind="stable")]), np.bincount(row, minlength=len(index)))


def _may_hold_ids(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return is_text(kind.value_type) or pa.types.is_integer(kind.value_type)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return is_text(kind) or is_number or kind == pa.binary(16)
