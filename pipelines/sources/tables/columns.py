"""This finds a table's current columns in a file that was written under older names and types."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import decoded

_FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class Column:
    """This describes a column of a table, or a field within one."""

    name: str
    kind: pa.DataType | Literal["struct", "list", "map"]
    children: tuple["Column", ...] = ()
    field_id: int | None = None  # finds it in a file whose fields have ids
    stored_as: tuple[str, ...] = ()  # find it in any other file
    default: Any = None  # its value in a file that lacks it

    @cached_property
    def type(self) -> pa.DataType:
        if not isinstance(self.kind, str):
            return self.kind
        if self.kind == "struct":
            return pa.struct([(child.name, child.type) for child in self.children])
        return (pa.list_ if self.kind == "list" else pa.map_)(*(child.type for child in self.children))

    def place_in(self, fields: Sequence[pa.Field]) -> int | None:
        """Return which of a file's or a struct's fields holds this column, or None if none does."""
        if self.field_id is not None and has_ids(fields):
            ids = [int((field.metadata or {}).get(_FIELD_ID, -1)) for field in fields]
            return ids.index(self.field_id) if self.field_id in ids else None
        for spell in (str, str.lower):
            for place, field in enumerate(fields):
                if spell(field.name) in map(spell, self.stored_as):
                    return place
        return None

    def repeated(self, value: Any, rows: int) -> pa.Array:
        return pa.nulls(rows, self.type) if value is None else pa.repeat(pa.scalar(value, self.type), rows)

    def conform(self, array: pa.Array) -> pa.Array:
        """Give stored values the names and the types that the table has now."""
        if pa.types.is_null(array.type):
            return self.repeated(None, len(array))
        if not isinstance(self.kind, str):
            plain = decoded(array)
            return (
                _uuid_texts(plain) if (plain.type, self.kind) == (pa.binary(16), pa.string()) else plain.cast(self.kind)
            )
        mask = array.is_null() if array.null_count else None
        if self.kind == "struct":
            fields, stored = list(array.type), array.flatten()
            members = [
                child.repeated(child.default, len(array)) if place is None else child.conform(stored[place])
                for child in self.children
                for place in [child.place_in(fields)]
            ]
            return pa.StructArray.from_arrays(members, fields=list(self.type), mask=mask)
        if self.kind == "map":
            keys, items = self.children[0].conform(array.keys), self.children[1].conform(array.items)
            return pa.MapArray.from_arrays(pa.array(np.asarray(array.offsets)), keys, items, mask=mask)
        ends = np.cumsum(np.asarray(pc.list_value_length(array).fill_null(0)))
        return pa.ListArray.from_arrays(np.append(0, ends), self.children[0].conform(array.flatten()), mask=mask)


def _uuid_texts(array: pa.Array) -> pa.Array:
    """Spell out Iceberg's 16-byte UUIDs, as Spark and other logs write them."""
    digits = np.frombuffer(array.buffers()[1][array.offset * 16 :][: len(array) * 16].hex().lower(), np.uint8)
    spelled = np.insert(digits.reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    texts = np.ascontiguousarray(spelled).view("S36").ravel()
    return pa.array(texts, mask=np.asarray(array.is_null())).cast(pa.string())


def has_ids(fields: Sequence[pa.Field]) -> bool:
    return any(_FIELD_ID in (field.metadata or {}) for field in fields)
