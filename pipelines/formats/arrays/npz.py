"""This module reads the arrays of an .npz file, which is a zip archive of .npy files. It never unpickles."""

import math
import struct
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np
import pyarrow as pa

from rlprep.pipelines.codecs.damage import DamageError, check_size, library_decoding, reading
from rlprep.pipelines.formats.arrays.stored import StoredArray
from rlprep.pipelines.sources.episodic.trees import Path
from rlprep.storage import open_file

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field that follow it
_COPY_BYTES = 8 << 20


@contextmanager
def open_arrays(path: str) -> Iterator[dict[Path, StoredArray]]:
    with ExitStack() as resources:
        file = resources.enter_context(open_file(path))
        with reading(path, f"{file.size():,} bytes long,"):
            with library_decoding():
                archive = zipfile.ZipFile(file)
            members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
            arrays: dict[Path, StoredArray] = {
                (each.filename.removesuffix(".npy"),): _Member(file, archive, each, resources) for each in members
            }
        yield arrays


def array_names(path: str) -> set[str]:
    with open_file(path) as file, reading(path, f"{file.size():,} bytes long,"), library_decoding():
        return {name.removesuffix(".npy") for name in zipfile.ZipFile(file).namelist()}


class _Member(StoredArray):
    def __init__(
        self, file: pa.NativeFile, archive: zipfile.ZipFile, info: zipfile.ZipInfo, resources: ExitStack
    ) -> None:
        self._file, self._info, self._resources = file, info, resources
        with library_decoding():
            self._stream: IO[bytes] = archive.open(info)
            major, _ = np.lib.format.read_magic(self._stream)
            read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            self.shape, self._is_fortran, self.dtype = read_header(self._stream)
        self._header_bytes = self._stream.tell()
        self._copy: IO[bytes] | None = None
        self.is_pickled = self.dtype.hasobject
        self.can_skip = info.compress_type == zipfile.ZIP_STORED and not self._is_fortran
        size = self._header_bytes + math.prod(self.shape) * self.dtype.itemsize
        if not self.is_pickled and (min(self.shape, default=0) < 0 or size != info.file_size):
            raise DamageError(f"{info.filename} has {info.file_size:,} bytes for an array of shape {list(self.shape)}")

    def read(self, start: int, stop: int) -> np.ndarray:
        assert not self.is_pickled
        shape = (stop - start, *self.shape[1:])
        check_size(shape, self.dtype.itemsize)
        offset, size = self._header_bytes + start * self.entry_bytes, (stop - start) * self.entry_bytes
        if not size:
            return np.empty(shape, self.dtype)
        if self._is_fortran:
            return np.ascontiguousarray(np.memmap(self._on_disk(), self.dtype, "r", 0, self.shape, "F")[start:stop])
        with library_decoding():
            if self._stream.tell() == offset:  # zipfile verifies the checksum of a member that is read from its start
                data = self._stream.read(size)
            else:
                assert self.can_skip
                header = self._info.header_offset
                skipped = sum(_LOCAL_HEADER.unpack(self._read_at(header, _LOCAL_HEADER.size)))
                data = self._read_at(header + _LOCAL_HEADER.size + skipped + offset, size)
            return np.frombuffer(data, self.dtype).reshape(shape)

    def _read_at(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def _on_disk(self) -> IO[bytes]:
        """Return a temporary copy of the values. In Fortran order, each entry is spread over all of them."""
        if self._copy is None:
            self._copy = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            while block := self._next_block():
                self._copy.write(block)
            self._copy.flush()
            if self._stream.tell() != self._info.file_size:
                raise DamageError(f"{self._info.filename} ends early")
        return self._copy

    def _next_block(self) -> bytes:
        with library_decoding():
            return self._stream.read(_COPY_BYTES)
