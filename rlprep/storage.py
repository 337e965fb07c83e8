"""A folder on a disk or an object store."""

import os
import uuid
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from rlprep.errors import InputError


def absolute(location: str | os.PathLike[str], base: str | os.PathLike[str] = ".") -> str:
    """A URI as it is, or a local path made absolute."""
    text = os.fspath(location).removeprefix("file://")
    return text if "://" in text else os.path.normpath(Path(base, Path(text).expanduser()).absolute())


def resolve(location: str) -> tuple[fs.FileSystem, str]:
    """The file system that holds an absolute location, and the path within it."""
    if "://" not in location:
        return fs.LocalFileSystem(), location
    try:
        filesystem, path = fs.FileSystem.from_uri(location)
    except pa.ArrowInvalid:
        scheme = location.partition("://")[0]
        raise InputError(f"cannot open a {scheme}:// location.\nUse a local path, s3://, gs:// or hdfs://.") from None
    return filesystem, path


def open_file(location: str) -> pa.NativeFile:
    filesystem, path = resolve(location)
    return filesystem.open_input_file(path)


class Folder:
    """Files named by their path below one root, with "/" between the parts."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = absolute(location).rstrip("/") or "/"

    def __str__(self) -> str:
        return self.location

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Folder, (self.location,)

    @cached_property
    def _root(self) -> tuple[fs.FileSystem, str]:
        return resolve(self.location)

    @property
    def filesystem(self) -> fs.FileSystem:
        return self._root[0]

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    def path(self, name: str = "") -> str:
        """Where `filesystem` finds this file."""
        return f"{self._root[1]}/{name}".rstrip("/")

    def locate(self, name: str) -> str:
        """Where any process finds this file."""
        return f"{self.location}/{name}"

    def info(self, name: str = "") -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path(name))

    def entries(self, name: str = "") -> list[str]:
        """The files and folders directly in a folder; none if it is absent."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path(name), allow_not_found=True))
        return sorted(entry.base_name for entry in found)

    def files(self, name: str = "") -> dict[str, int]:
        """The size of each file at any depth in a folder."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path(name), allow_not_found=True, recursive=True))
        skip = len(self.path()) + 1
        return dict(sorted((entry.path[skip:], entry.size) for entry in found if entry.is_file))

    def open(self, name: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        """Replace a file in one step, so that neither a reader nor a retried task meets half of it."""
        if self.is_local:
            self._draft(name, data).replace(self.path(name))
        else:
            with self.filesystem.open_output_stream(self.path(name), compression=None) as file:
                file.write(data)

    def create(self, name: str, data: bytes) -> None:
        """Write a whole file, or raise FileExistsError if another writer was first."""
        draft = self._draft(name, data)
        try:
            Path(self.path(name)).hardlink_to(draft)
        finally:
            draft.unlink()

    def link(self, source: str, name: str) -> None:
        """Give a file a second name."""
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.hardlink_to(self.path(source))

    def delete(self, name: str) -> None:
        """Remove a file or a folder, if it is there."""
        kind = self.info(name).type
        if kind == fs.FileType.Directory:
            self.filesystem.delete_dir(self.path(name))
        elif kind == fs.FileType.File:
            self.filesystem.delete_file(self.path(name))

    def _draft(self, name: str, data: bytes | pa.Buffer) -> Path:
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".draft-{uuid.uuid4().hex}")
        draft.write_bytes(data)
        return draft
