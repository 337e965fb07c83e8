"""This module reads arrays from an HDF5 file on any storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rlprep.errors import require
from rlprep.pipelines.codecs.damage import DamageError, check_size, entry, library_decoding, reading
from rlprep.pipelines.sources.episodic.trees import Leaf, as_leaf, nest, reshaped
from rlprep.schemas.limits import MAX_NESTING
from rlprep.storage import open_file

h5py = require("h5py", "hdf5")
_memory_type = cache(h5py.h5t.py_create)


class Stored(NamedTuple):
    """A stored array is one in an open file whose values have not been read yet."""

    id: Any  # h5py's low-level id, which opens several times faster than its Dataset
    shape: tuple[int, ...]
    dtype: np.dtype


@contextmanager
def open_hdf5(path: str) -> Iterator[Any]:
    with open_file(path) as stream:
        with reading(path, f"{stream.size():,} bytes long,"), library_decoding():
            file = h5py.File(stream, "r")
        with file:
            yield file


def top_names(path: str) -> set[str]:
    """Return the names at the top of a file, which is enough to tell most layouts apart."""
    with open_hdf5(path) as file, reading(path), library_decoding():
        return set(file)


def datasets(group: Any, depth: int = 0) -> dict[str, Any]:
    """Return the arrays in a group, as a tree of `Stored`."""
    if depth > MAX_NESTING:
        raise DamageError("its groups nest too deeply")
    tree: dict[str, Any] = {}
    with library_decoding():
        children = {name.decode(): h5py.h5o.open(group, name) for name in group}
    for name, child in children.items():
        if isinstance(child, h5py.h5g.GroupID):
            tree[name] = datasets(child, depth + 1)
        elif isinstance(child, h5py.h5d.DatasetID):
            with library_decoding():
                properties = child.get_create_plist()
                is_elsewhere = properties.get_external_count() or properties.get_layout() == h5py.h5d.VIRTUAL
                tree[name] = Stored(child, child.shape or (), child.dtype)
            if is_elsewhere:
                raise DamageError(f"{name} takes its values from other files")
    return tree


def attributes(group: Any, leave_out: frozenset[str]) -> dict[str, Any]:
    names: list[bytes] = []
    with library_decoding():
        h5py.h5a.iterate(group.id, names.append)
        return {name: group.attrs[name] for name in map(bytes.decode, names) if name not in leave_out}


def read_array(dataset: Stored, rows: range | None = None) -> np.ndarray:
    shape, dtype = dataset.shape, dataset.dtype
    check_size(shape if rows is None else (len(rows), *shape[1:]), dtype.itemsize)
    with library_decoding():
        if rows is not None:
            return h5py.Dataset(dataset.id)[rows.start : rows.stop]
        array = np.empty(shape, dtype)
        dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, array, _memory_type(dtype) if dtype.kind in "biuf" else None)
    return array


def read_flags(arrays: dict[str, Any], name: str) -> np.ndarray:
    return reshaped(read_leaf(entry(arrays, name, Stored)), -1) != 0


def read_leaf(dataset: Stored, rows: range | None = None) -> Leaf:
    array = read_array(dataset, rows)
    if h5py.check_string_dtype(array.dtype):
        with library_decoding():
            texts = pa.array(array.ravel().tolist(), pa.binary()).cast(pa.string())
        return nest(texts, array.shape)
    return as_leaf(array)
