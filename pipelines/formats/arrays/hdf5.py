"""This module reads the arrays of an HDF5 file, at any depth of its groups."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rlprep.errors import InputError
from rlprep.pipelines.codecs.damage import DamageError, library_decoding, reading
from rlprep.pipelines.formats.arrays.stored import StoredArray
from rlprep.pipelines.formats.hdf5 import Stored, datasets, h5py, open_hdf5, read_array
from rlprep.pipelines.sources.episodic.trees import Path, leaves
from rlprep.schemas.limits import MAX_EPISODE_BYTES

_READ_AHEAD_BYTES = 128 << 20


@contextmanager
def open_arrays(path: str) -> Iterator[dict[Path, StoredArray]]:
    with open_hdf5(path) as file:
        with reading(path):
            tree = datasets(file.id)
            with library_decoding():
                groups = (file[name] for name, branch in tree.items() if isinstance(branch, dict))
                is_from_pandas = any("pandas_type" in group.attrs for group in groups)
            arrays: dict[Path, StoredArray] = {name: _Dataset(stored) for name, stored in leaves(tree)}
        if is_from_pandas:
            raise InputError(
                f"{path} was written by pandas, which stores blocks of columns and may pickle them.\n"
                "Load it with pandas.read_hdf, and save it with to_parquet."
            )
        yield arrays


class _Dataset(StoredArray):
    def __init__(self, stored: Stored) -> None:
        self._stored = stored
        self.shape, self.dtype = (*stored.shape, *stored.dtype.shape) if stored.shape else (), stored.dtype.base
        self._rows, self._entries = range(0), np.empty(0)

    def read(self, start: int, stop: int) -> np.ndarray:
        """HDF5 inflates a stored chunk whole for each read of a part, so this reads on to the end of the chunk."""
        if (start, stop) == (0, self.shape[0]) and self._stored.dtype.kind in "biuf":
            return read_array(self._stored)  # several times faster for the small arrays of one episode
        if not self._rows.start <= start < stop <= self._rows.stop:
            chunk = self._chunk_rows()
            self._rows = range(start, min(-(-stop // chunk) * chunk, self.shape[0]))
            self._entries = read_array(self._stored, self._rows)
        entries = self._entries[start - self._rows.start : stop - self._rows.start]
        return entries if len(entries) == len(self._rows) else entries.copy()

    def _chunk_rows(self) -> int:
        with library_decoding():
            dataset = h5py.Dataset(self._stored.id)
            rows, is_written = dataset.chunks[0] if dataset.chunks else 1, self._stored.id.get_storage_size()
        if not is_written and self.shape[0] * self.entry_bytes > MAX_EPISODE_BYTES:
            raise DamageError(f"it claims an array of shape {list(self.shape)}, and stores none of it")
        return max(min(rows, _READ_AHEAD_BYTES // max(self.entry_bytes, 1)), 1)
