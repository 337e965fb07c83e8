"""This module reads arrays from an HDF5 file on any storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rlprep.errors import require
from rlprep.pipelines.codecs.damage import DamageError, check_size, entry, library_decoding, reading
from rlprep.pipelines.sources.base import File
from rlprep.pipelines.sources.episodic import HDF5_FILE
from rlprep.pipelines.sources.episodic.trees import Deferred, Leaf, Tree, as_leaf, nest, reshaped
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


def names_by_file(files: list[File]) -> dict[File, set[str]]:
    """Return the names at the top of each HDF5 file, which are enough to tell most layouts apart."""
    names = {}
    for file in (file for file in files if HDF5_FILE.search(file.path)):
        with open_hdf5(file.path) as opened, reading(file.path), library_decoding():
            names[file] = set(opened)
    return names


def datasets(group: Any, depth: int = 0) -> dict[str, Any]:
    """Return the arrays in a group, as a tree of `Stored`."""
    if depth > MAX_NESTING:
        raise DamageError("its groups nest too deeply")
    with library_decoding():
        children = {name.decode(): h5py.h5o.open(group, name) for name in group}
    return {name: tree for name, child in children.items() if (tree := _tree_of(name, child, depth)) is not None}


def member(group: Any, name: str) -> Any:
    """Return what a group holds under a name or path: a `Stored`, a tree of them, or None."""
    with library_decoding():
        child = h5py.h5o.open(group, name.encode()) if name.encode() in group else None
    return _tree_of(name, child, 0)


def _tree_of(name: str, child: Any, depth: int) -> Any:
    if isinstance(child, h5py.h5g.GroupID):
        return datasets(child, depth + 1)
    if not isinstance(child, h5py.h5d.DatasetID):
        return None
    with library_decoding():
        properties = child.get_create_plist()
        if properties.get_external_count() or properties.get_layout() == h5py.h5d.VIRTUAL:
            raise DamageError(f"{name} takes its values from other files")
        return Stored(child, child.shape or (), child.dtype)


def deferred(tree: Any) -> Tree:
    """Return a tree of `Stored` as one whose leaves are read when they are used."""
    if isinstance(tree, dict):
        return {name: deferred(branch) for name, branch in tree.items()}
    if not tree.shape:
        raise DamageError("it has a single value in place of an array with an entry for each step")
    return Deferred(tree.shape[0], read_leaf, tree)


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
