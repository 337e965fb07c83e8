"""This module lists Google Cloud Storage the way that a disk is listed.

A bucket holds only objects, and most writers add no marker object for a folder. pyarrow's listing of one level leaves
out every folder that has none, and with it all the files below.
"""

import errno
import os
import re
from datetime import timedelta
from typing import Any

import pyarrow as pa
from pyarrow import fs

from rlprep.errors import InputError

_RETRY_LIMIT = timedelta(seconds=180)  # as for writes; pyarrow's own is a quarter of an hour


def emulator() -> str | None:
    """Return the URL that the environment names in place of Google's. Reads and writes both go there."""
    url = os.environ.get("CLOUD_STORAGE_EMULATOR_ENDPOINT") or os.environ.get("STORAGE_EMULATOR_HOST")
    return url and (url if "://" in url else f"http://{url}").rstrip("/")


def _openable(path: str) -> str:
    if "//" in path:
        raise InputError(f"gs://{path} has two slashes in a row, so it cannot be opened.\nRename it with one.")
    return path


class GoogleStorage(fs.GcsFileSystem):
    """This extends pyarrow's file system, so that a folder also exists wherever an object's name implies one."""

    def __init__(self) -> None:
        scheme, _, host = (emulator() or "").partition("://")
        endpoint = {"scheme": scheme, "endpoint_override": host} if host else {}
        # deltalake and obstore read this variable too.
        is_public = os.environ.get("GOOGLE_SKIP_SIGNATURE", "").lower() in ("true", "1")
        super().__init__(retry_time_limit=_RETRY_LIMIT, anonymous=is_public or bool(host), **endpoint)

    def __reduce__(self) -> tuple[Any, ...]:
        return GoogleStorage, ()

    def get_file_info(self, paths_or_selector: Any) -> Any:
        if isinstance(paths_or_selector, fs.FileSelector):
            return self._list(paths_or_selector)
        if isinstance(paths_or_selector, list | tuple):
            return list(map(self.get_file_info, paths_or_selector))
        info = super().get_file_info(_openable(paths_or_selector))
        if info.is_file and not info.size and self._objects_below(info.path, allow_not_found=True):
            return fs.FileInfo(info.path, fs.FileType.Directory)
        return info

    def open_input_file(self, path: str) -> pa.NativeFile:
        file = super().open_input_file(_openable(path))
        if file.closed:  # pyarrow's only sign that the download did not start
            raise OSError(errno.EIO, f"gs://{path} exists, but the store refused or failed to send it")
        # The store unpacks such an object as it sends it, but gives the packed size, so a reader would stop early.
        if file.metadata().get("Content-Encoding") == b"gzip":
            file.close()
            raise InputError(
                f"gs://{path} is stored with Content-Encoding: gzip, so it cannot be read in parts.\n"
                "Upload it again without that header: as it is, or compressed under a name that ends in .gz."
            )
        return file

    def _objects_below(self, folder: str, allow_not_found: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(_openable(folder), allow_not_found=allow_not_found, recursive=True)
        return super().get_file_info(selector)

    def _list(self, selector: fs.FileSelector) -> list[fs.FileInfo]:
        base = selector.base_dir.rstrip("/")
        files, folders = {}, set[str]()
        for entry in self._objects_below(base, selector.allow_not_found):
            # A doubled slash, as in logs//a.csv, opens no folder of its own.
            ends = [len(base) + part.end() for part in re.finditer("[^/]+", entry.path[len(base) :])]
            if entry.is_file and (selector.recursive or len(ends) == 1):
                files[entry.path] = entry
            parents = ends[:-1] if entry.is_file else ends
            folders.update(entry.path[:end] for end in (parents if selector.recursive else parents[:1]))
        # Some tools mark a folder with an empty object of the same name.
        found = [file for path, file in files.items() if file.size or path not in folders]
        return found + [fs.FileInfo(path, fs.FileType.Directory) for path in sorted(folders)]
