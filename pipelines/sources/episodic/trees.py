"""This module works on trees, which are nested dicts of arrays with one first axis, such as dict observations."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.codecs.damage import DamageError, RaggedError, library_decoding

Leaf: TypeAlias = Any  # a NumPy array of numbers or flags, an Arrow array of anything else, or `Deferred`
Tree: TypeAlias = Any  # a leaf, or a dict of trees
Path: TypeAlias = tuple[str, ...]


class Deferred:
    """A deferred leaf has a known length, and is decoded only if the spec uses it. Its slices are deferred too."""

    def __init__(self, entries: int, decode: Callable[..., Tree], *arguments: Any) -> None:
        self._entries, self._decode, self._arguments = entries, decode, arguments
        self._value: Tree = None

    def __len__(self) -> int:
        return self._entries

    def __getitem__(self, rows: slice) -> "Deferred":
        return Deferred(len(range(self._entries)[rows]), lambda: cut(self.decode(), rows.start, rows.stop))

    def decode(self) -> Tree:
        if self._value is None:
            self._value = self._decode(*self._arguments)
        return self._value

    def encoded(self) -> Tree:
        """Return what `decode` does, except that images keep their encoding, in the form of `codecs.clips`."""
        return self.decode()


def decoded(tree: Tree) -> Tree:
    """Return a tree with all of its deferred leaves decoded."""
    if isinstance(tree, dict):
        return {name: decoded(branch) for name, branch in tree.items()}
    return decoded(tree.decode()) if isinstance(tree, Deferred) else tree


def leaves(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    if isinstance(tree, dict):
        for name, branch in tree.items():
            yield from leaves(branch, (*path, name))
    else:
        yield path, tree


def grow(flat: Mapping[Path, Leaf]) -> Tree:
    """Return the tree that has these leaves at these paths. This undoes `leaves`."""
    if () in flat:
        return flat[()]
    tree: dict[str, Tree] = {}
    for (*parents, name), leaf in flat.items():
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = leaf
    return tree


def cut(tree: Tree, start: int | None, stop: int | None) -> Tree:
    if isinstance(tree, dict):
        return {name: cut(branch, start, stop) for name, branch in tree.items()}
    return tree[start:stop]


def length(tree: Tree) -> int:
    return next((len(leaf) for _, leaf in leaves(tree)), 0)


def squeezed(tree: Tree) -> Tree:
    """Return an array that holds one number for each step as one-dimensional, and anything else as it is."""
    return tree.reshape(-1) if isinstance(tree, np.ndarray) and tree.size == len(tree) else tree


def reshaped(array: Tree, *shape: int) -> np.ndarray:
    """Return an array that was read from a file in the shape that the file gives it. One size may be -1."""
    if not isinstance(array, np.ndarray):
        raise DamageError("it has text or a group in place of an array of numbers")
    try:
        return array.reshape(shape)
    except ValueError:
        raise DamageError(f"it has {array.size:,} values for an array of shape {list(shape)}") from None


def as_leaf(array: np.ndarray) -> Leaf:
    if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    with library_decoding():
        values = pa.array(array.ravel().tolist())
    if array.dtype.kind not in "OSU" or values.null_count or values.type not in (pa.string(), pa.binary()):
        raise DamageError("it has an array that is neither all numbers nor all text")
    return nest(values, array.shape)


def stack(values: Sequence[Any]) -> Tree:
    """Return one tree of arrays from the value of each step. A tuple's parts are named by their position."""
    first = values[0]
    if isinstance(first, tuple | Mapping):
        parts = [dict(enumerate(value)) if isinstance(value, tuple) else value for value in values]
        for part in parts:
            if not isinstance(part, Mapping) or part.keys() != parts[0].keys():
                raise RaggedError(f"one step has the parts {list(parts[0])}, and another has not")
        return {str(name): stack([part[name] for part in parts]) for name in parts[0]}
    try:
        # NumPy's own string types drop trailing zero bytes.
        with library_decoding():
            array = np.array(values, object if isinstance(first, str | bytes) else None)
        return as_leaf(array)
    except DamageError:
        with library_decoding():
            found = [None if value is None else np.shape(value) for value in values]
        shapes = ["none" if shape is None else str(list(shape)) for shape in dict.fromkeys(found)]
        if len(shapes) > 1:
            raise RaggedError(f"one step has the shape {shapes[0]}, and another {shapes[1]}") from None
        raise


def nest(values: pa.Array, shape: Sequence[int]) -> pa.Array:
    """Group flat values into `shape[0]` nested fixed-size lists."""
    for axis in range(len(shape) - 1, 0, -1):
        if shape[axis]:
            values = pa.FixedSizeListArray.from_arrays(values, shape[axis])
        else:
            values = pa.ListArray.from_arrays(np.zeros(math.prod(shape[:axis]) + 1, np.int32), values)
    return values


def to_arrow(tree: Tree) -> pa.Array:
    if isinstance(tree, dict):
        return pa.StructArray.from_arrays([to_arrow(branch) for branch in tree.values()], list(tree))
    return nest(pa.array(tree.ravel()), tree.shape) if isinstance(tree, np.ndarray) else tree


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def to_numpy(array: pa.Array) -> np.ndarray:
    """Return nested lists of one shape as a NumPy array, in which text is held as objects."""
    shape = [len(array)]
    while not array.null_count and is_list(array.type):
        if isinstance(array.type, pa.FixedSizeListType):
            shape.append(array.type.list_size)
        else:
            sizes = pc.list_value_length(array).to_numpy()
            shape.append(int(sizes.max(initial=0)))
            if (sizes != shape[-1]).any():
                raise RaggedError(f"one list has {sizes.min()} values, and another {shape[-1]}")
        array = array.flatten()
    if array.null_count:
        raise RaggedError("some values are null")
    return array.to_numpy(zero_copy_only=False).reshape(shape)


def children(array: pa.StructArray) -> dict[str, pa.Array]:
    with library_decoding():  # a name may not be UTF-8
        return dict(zip(array.type.names, array.flatten(), strict=True))


def from_arrow(array: pa.Array) -> Tree:
    """Return an Arrow array as a tree of deferred leaves."""
    if isinstance(array.type, pa.StructType):
        return {name: from_arrow(child) for name, child in children(array).items()}
    return Deferred(len(array), lambda: as_leaf(to_numpy(array)))
