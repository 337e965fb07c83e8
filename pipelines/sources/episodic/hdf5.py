"""Reads arrays from an HDF5 file on any storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import require
from rlprep.pipelines.sources.episodic.damage import reading
from rlprep.pipelines.sources.episodic.trees import Leaf, as_leaf, check_size, nest
from rlprep.schemas.limits import MAX_NESTING
from rlprep.storage import open_file

h5py = require("h5py", "hdf5")
_memory_type = cache(h5py.h5t.py_create)


@contextmanager
def open_hdf5(path: str) -> Iterator[Any]:
    with open_file(path) as stream:
        with reading(path, f"{stream.size():,} bytes long,"):
            file = h5py.File(stream, "r")
        with file:
            yield file


def datasets(group: Any, depth: int = 0) -> dict[str, Any]:
    """A tree of the datasets in a group. These are h5py's low-level ids, which open several times faster."""
    if depth > MAX_NESTING:
        raise ValueError("its groups nest too deeply")
    tree = {}
    for name in group:
        child = h5py.h5o.open(group, name)
        if isinstance(child, h5py.h5g.GroupID):
            tree[name.decode()] = datasets(child, depth + 1)
        elif isinstance(child, h5py.h5d.DatasetID):
            properties = child.get_create_plist()
            if properties.get_external_count() or properties.get_layout() == h5py.h5d.VIRTUAL:
                raise ValueError(f"{name.decode()} takes its values from other files")
            tree[name.decode()] = child
    return tree


def attributes(group: Any, leave_out: frozenset[str]) -> dict[str, Any]:
    names: list[bytes] = []
    h5py.h5a.iterate(group.id, names.append)
    return {name: group.attrs[name] for name in map(bytes.decode, names) if name not in leave_out}


def read_array(dataset: Any, rows: range | None = None) -> np.ndarray:
    shape, dtype = dataset.shape, dataset.dtype
    check_size(shape if rows is None else (len(rows), *shape[1:]), dtype.itemsize)
    if rows is not None:
        return h5py.Dataset(dataset)[rows.start : rows.stop]
    array = np.empty(shape, dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, array, _memory_type(dtype) if dtype.kind in "biuf" else None)
    return array


def read_leaf(dataset: Any, rows: range | None = None) -> Leaf:
    array = read_array(dataset, rows)
    if h5py.check_string_dtype(array.dtype):
        return nest(pa.array(array.ravel().tolist(), pa.binary()).cast(pa.string()), array.shape)
    return as_leaf(array)
