"""This module reads and writes the files of a folder, on a disk or on an object store."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from rlprep.errors import InputError
from rlprep.writers import Bucket, Disk, GoogleBucket, Hadoop, Writer

_HOSTS = {"s3": r"[\w.-]+", "gs": r"[\w.-]+", "hdfs": r"([\w.-]+(:\d+)?)?"}
_OTHER_SCHEMES = {
    "dbfs": "Use a local path such as /Volumes/... or /dbfs/..., which Databricks mounts, or the bucket's own URI.",
    **dict.fromkeys(("s3a", "s3n"), "Use a local path, or write s3:// for the same bucket."),
    "gcs": "Use a local path, or write gs:// for the same bucket.",
}


def absolute(location: str | os.PathLike[str], base: str | os.PathLike[str] = ".") -> str:
    """Return a URI as it is, or a local path made absolute."""
    text = re.sub(r"^file:(//(localhost)?)?(?=/)|^file://", "", os.fspath(location))
    text = re.sub(r"^hdfs:/(?!/)", "hdfs:///", text)  # Hadoop prints it so
    if found := re.match(r"([A-Za-z][\w+]{1,11}):/(?!/)", text):  # one letter is a drive on Windows
        if found[1] in _HOSTS:
            raise InputError(
                f"a location begins with {found[0]}, with one slash.\n"
                f"Write {found[0]}/BUCKET/PATH. In Python give a string, since Path drops the second slash."
            )
        raise _unknown_scheme(found[1], found[0])
    if "://" in text:
        _parts(text)
        return text
    return os.path.normpath(Path(base, Path(text).expanduser()).absolute())


def resolve(location: str) -> tuple[fs.FileSystem, str]:
    """Return the file system that holds an absolute location, and the path within it."""
    if "://" not in location:
        return fs.LocalFileSystem(), location
    scheme, host, rest = _parts(location)
    return _filesystem(scheme, host, os.getpid()), f"/{rest}" if scheme == "hdfs" else f"{host}/{rest}".rstrip("/")


def open_file(location: str) -> pa.NativeFile:
    filesystem, path = resolve(location)
    return filesystem.open_input_file(path)


def info_at(filesystem: fs.FileSystem, path: str) -> fs.FileInfo:
    """Say what lies at a path, also under an S3 policy that allows nothing but the keys below a prefix.

    Such a policy refuses a question about the prefix itself, and Amazon refuses one about a key that is not there.
    """
    try:
        return filesystem.get_file_info(path)
    except OSError as error:
        if not _is_denied(error):
            raise
        below = _listed_if_allowed(filesystem, path)
        if below:
            return fs.FileInfo(path, fs.FileType.Directory)
        beside = below is not None and "/" in path and _listed_if_allowed(filesystem, path.rpartition("/")[0])
        if below is None or any(entry.path == path and entry.is_file for entry in beside or ()):
            raise PermissionError(f"{error} Either no AWS keys are set, or their policy does not reach it.") from None
        return fs.FileInfo(path, fs.FileType.NotFound)


def _listed_if_allowed(filesystem: fs.FileSystem, path: str) -> list[fs.FileInfo] | None:
    try:
        return list(filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True)))
    except OSError as error:
        if not _is_denied(error):
            raise
        return None


def _is_denied(error: OSError) -> bool:
    return "AWS Error ACCESS_DENIED" in str(error)


def is_outage(error: BaseException) -> bool:
    """Say whether the storage failed, rather than the bytes being wrong. Arrow raises OSError for both."""
    return isinstance(error, OSError) and bool(error.errno or re.search("AWS Error|google::cloud::Status", str(error)))


def _parts(uri: str) -> tuple[str, str, str]:
    """Split a URI into scheme, bucket or host, and path. No error repeats the URI, which may hold a secret."""
    scheme, _, rest = uri.partition("://")
    host, _, path = rest.partition("/")
    if scheme not in _HOSTS:
        raise _unknown_scheme(scheme, f"{scheme}://" if re.fullmatch(r"[\w+]{1,12}", scheme) else "such")
    if not re.fullmatch(_HOSTS[scheme], host) or re.search(r"\?[\w-]+=", path):
        raise InputError(
            f"a location must be a plain {scheme}://{'HOST' if scheme == 'hdfs' else 'BUCKET'}/PATH, with no "
            "credentials or options, since it is stored with the dataset.\n"
            "Set those in the environment, as docs/storage.md shows."
        )
    return scheme, host, path


def _unknown_scheme(scheme: str, shown: str) -> InputError:
    remedy = _OTHER_SCHEMES.get(scheme.lower(), "Use a local path, s3://, gs:// or hdfs://.")
    return InputError(f"cannot open {shown} locations.\n{remedy}")


@cache
def _filesystem(scheme: str, host: str, process: int) -> fs.FileSystem:
    """Connect once in each process. A forked one, such as a DataLoader's worker, must not share its parent's."""
    if scheme == "gs":
        from rlprep.gcs import GoogleStorage

        return GoogleStorage()
    if scheme == "hdfs" and not host:
        return fs.HadoopFileSystem("default", 0)  # the name node that Hadoop's own configuration names
    return fs.FileSystem.from_uri(f"{scheme}://{host}/")[0]


@cache
def _remote_writer(scheme: str, host: str, process: int) -> Writer:
    filesystem = _filesystem(scheme, host, process)
    if scheme == "hdfs":
        return Hadoop(filesystem)
    return GoogleBucket(host, filesystem) if scheme == "gs" else Bucket(host, filesystem)


class Folder:
    """A folder names its files by their path below its root, with "/" between the parts."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = absolute(location).rstrip("/") or "/"

    def __str__(self) -> str:
        return self.location

    @property
    def filesystem(self) -> fs.FileSystem:
        return resolve(self.location)[0]

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    def path(self, name: str = "") -> str:
        """Return the path under which `filesystem` finds this file."""
        return f"{resolve(self.location)[1]}/{name}".rstrip("/")

    def locate(self, name: str) -> str:
        """Return the absolute path or URI of this file, which any process can open."""
        return f"{self.location}/{name}"

    def info(self, name: str = "") -> fs.FileInfo:
        return info_at(self.filesystem, self.path(name))

    def entries(self, name: str = "") -> list[str]:
        """Name the files and folders that lie directly in a folder. An absent folder has none."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path(name), allow_not_found=True))
        return sorted({entry.base_name for entry in found})

    def files(self, name: str = "") -> dict[str, int]:
        """Return the path and the size of each file at any depth in a folder."""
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
        self._writer.write(self.path(name), data)

    def write_parts(self, name: str, parts: Iterable[bytes | pa.Buffer]) -> None:
        """Do the same for a file that is made part by part. On a local disk, it is never whole in memory."""
        if isinstance(self._writer, Disk):
            self._writer.write_parts(self.path(name), parts)
        else:
            sink = pa.BufferOutputStream()
            sink.writelines(parts)
            self.write(name, sink.getvalue())

    def create(self, name: str, data: bytes) -> None:
        """Write a whole file, or raise FileExistsError if another writer was first with other bytes."""
        try:
            self._writer.create(self.path(name), data)
        except OSError:
            # A request whose answer was lost is sent again, and then meets the file that it made itself.
            if not self.info(name).is_file or self.read(name) != data:
                raise

    def copy(self, source: str, name: str, size: int) -> None:
        """Copy a file in one step, and without moving its bytes where the storage can do that."""
        self._writer.copy(self.path(source), self.path(name), size)

    def delete(self, name: str) -> None:
        """Remove a file or a folder, if it is there."""
        kind = self.info(name).type
        if kind == fs.FileType.Directory:
            self._writer.delete_folder(self.path(name))
        elif kind == fs.FileType.File:
            self.delete_files([name])

    def delete_files(self, names: Iterable[str]) -> None:
        self._writer.delete_files([self.path(name) for name in names])

    def delete_if_empty(self, name: str = "") -> bool:
        """Remove an empty folder from a disk, and say whether it is gone. An object store has no folders."""
        if self.is_local:
            with suppress(OSError):
                Path(self.path(name)).rmdir()
        return self.is_local and not Path(self.path(name)).exists()

    def sync(self, names: Iterable[str]) -> None:
        """Make these files' names survive a power cut. `write` and `create` see to their bytes."""
        for parent in sorted({str(parent) for name in names if self.is_local for parent in Path(name).parents}):
            with suppress(OSError):  # not every file system can
                descriptor = os.open(self.path(parent), os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    @property
    def _writer(self) -> Writer:
        return Disk() if self.is_local else _remote_writer(*_parts(self.location)[:2], os.getpid())
