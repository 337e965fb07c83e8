"""This module presents a table of image keys as the table of pixels that it stands for.

Rows are pooled and shuffled as keys, and only the images that a batch picks are read and decoded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.images.index import as_pixels
from rlprep.loader.clip_store import ClipStore
from rlprep.loader.columns import Columns, Ragged, take
from rlprep.loader.compressed import Lazy
from rlprep.loader.table import Group, Table
from rlprep.schemas.images import CLIPS, ImageKind, replaced_in_table, with_pixels
from rlprep.schemas.manifest import Shard


@dataclass(frozen=True, eq=False)
class Images(Lazy):
    keys: Any  # a column of integers
    kind: ImageKind
    store: ClipStore

    def __len__(self) -> int:
        return len(self.keys)

    def ranges(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        rows = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        return self.store.images(self.kind, take(self.keys, rows))


@dataclass(frozen=True, eq=False)
class ImageTable(Table):
    keyed: Table  # the same rows, as they are stored
    store: ClipStore

    def __reduce__(self) -> tuple[Any, ...]:
        return _over, (self.keyed, self.store)

    def with_rows(self, choose: Callable[[Table], Table]) -> Table:
        return _over(choose(self.keyed), self.store)

    def fingerprint(self) -> str:
        return self.keyed.fingerprint()

    def sliced(self, chosen: slice) -> Table:
        return _over(self.keyed.sliced(chosen), self.store)

    @cached_property
    def in_any_order(self) -> Table:
        return _over(self.keyed.in_any_order, self.store)

    def read(self, numbers: Sequence[int], names: list[str]) -> Columns:
        return self._lazy(self.keyed.read(numbers, names))

    def map(self, use: Callable[[Columns], Any], names: list[str]) -> list[Any]:
        return self.keyed.map(lambda group: use(self._decoded(group, names)), names)

    def take(self, rows: np.ndarray, names: list[str]) -> Columns:
        return self._decoded(self.keyed.take(rows, names), names)

    def _read_arrow(self, group: Group, names: list[str]) -> pa.Table:
        stored, change = self.keyed._read_arrow(group, names), partial(as_pixels, images=self.store.images)
        schema = pa.schema(map(self.schema.field, names))
        return pa.table([replaced_in_table(stored[name].combine_chunks(), change) for name in names], schema=schema)

    def _decoded(self, rows: Columns, names: list[str]) -> Columns:
        return {name: self._lazy(rows[name], is_due=True) for name in names}

    def _lazy(self, column: Any, is_due: bool = False) -> Any:
        """Put images in the place of their keys. They are decoded only when they are taken, unless `is_due`."""
        if isinstance(column, Ragged):
            return replace(column, values=self._lazy(column.values, is_due))
        if not isinstance(column, dict):
            return column
        if len(column) == 1 and (kind := ImageKind.named(next(iter(column)))):
            images = Images(column[kind.key_name], kind, self.store)
            return take(images, np.arange(len(images))) if is_due else images
        return {name: self._lazy(child, is_due) for name, child in column.items()}


def with_images(stored: Table, episodes: list[Shard]) -> Table:
    """Return a stored table with pixels in place of its keys, which these shards hold the clips of."""
    store = ClipStore(stored.folder, stored.version, episodes)
    if CLIPS in stored.schema.names:  # they are never pooled, so they do not count toward a pool's size
        clips = store.clip_bytes()
        groups = [replace(each, bytes=max(each.bytes - clips[each.shard][each.number], 1)) for each in stored.groups]
        stored = replace(stored, groups=groups)
    return _over(stored, store)


def _over(keyed: Table, store: ClipStore) -> Table:
    return ImageTable(keyed.folder, keyed.version, with_pixels(keyed.schema), keyed.groups, keyed, store)
