"""This lists what a path, a folder or a glob names on the storage, whether or not a table holds it."""

import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from pyarrow import fs

from rlprep.errors import InputError
from rlprep.pipelines.sources.base import File
from rlprep.storage import info_at, resolve

Pattern = tuple[str, ...]  # the parts of a path, each of which may be a glob
Answer = TypeVar("Answer")
_REQUESTS_AT_ONCE = 32


@dataclass
class Listing:
    """A listing holds the files of one location."""

    base: str  # the deepest folder that holds the location, before any glob
    exists: bool = False
    files: list[File] = field(default_factory=list)
    met: set[str] = field(default_factory=set)  # the paths passed on the way that have one of the sought names


def list_location(location: str, sought: Iterable[str] = ()) -> Listing:
    """List the files that a location names. Also note any file or folder with a `sought` name, hidden or not."""
    base, pattern = location.rstrip("/"), list[str]()
    filesystem, path = resolve(base)
    info = info_at(filesystem, path)
    if info.is_file:
        folder = base.rpartition("/")[0]
        return Listing(folder, True, [File(base, info.size, folder, info.mtime_ns or 0)])
    if info.type == fs.FileType.Unknown:
        raise InputError(f"{location} is a pipe or a device, which can be read only once.\nSave the log as a file.")
    while info.type == fs.FileType.NotFound and is_glob(base):
        base, _, last = base.rpartition("/")
        pattern.insert(0, last)
        filesystem, path = resolve(base)
        info = info_at(filesystem, path)
    if info.type != fs.FileType.Directory:
        return Listing(base)
    walk, files = _Walk(filesystem, frozenset(sought)), []
    for entry in walk.files(path, pattern):
        name = base + entry.path[len(path) :]
        if not entry.is_file:
            raise InputError(f"{name} is a broken link, a pipe or a device.\nFix it, or remove it from the input.")
        files.append(File(name, entry.size, base, entry.mtime_ns or 0))
    return Listing(base, bool(files or not pattern), files, {base + each[len(path) :] for each in walk.met})


def is_glob(location: str) -> bool:
    return bool(re.search(r"[*?\[]", location))


def is_visible(name: str) -> bool:
    """Return whether a file or folder can hold logs. As in Spark, `_col=1` is a partition and `_col` is hidden."""
    return not name.startswith((".", "~$")) and (not name.startswith("_") or "=" in name)


def parts_of(location: str) -> Pattern:
    return tuple(location.rstrip("/").split("/"))


def remainders(pattern: Pattern, parts: Pattern) -> set[Pattern]:
    """Return what is left of a pattern after it matches a path, for each way in which it can match."""
    if not pattern or not parts:
        return {pattern}
    if pattern[0] == "**":
        return remainders(pattern[1:], parts) | remainders(pattern, parts[1:])
    return remainders(pattern[1:], parts[1:]) if is_match(parts[0], pattern[0]) else set()


def covers(pattern: Pattern, parts: Pattern) -> bool:
    """Return whether a pattern names a path or a folder above it."""
    return bool(remainders(pattern, parts) & {(), ("**",)})


def is_match(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def info_of(location: str) -> fs.FileInfo:
    return info_at(*resolve(location))


def ask_each(ask: Callable[[str], Answer], locations: Sequence[str]) -> list[Answer]:
    """Ask the storage about many files. A remote one takes long to answer, so it is asked about several at once."""
    if not any("://" in location for location in locations):
        return list(map(ask, locations))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(ask, locations))


class _Walk:
    def __init__(self, filesystem: fs.FileSystem, sought: frozenset[str]) -> None:
        self._filesystem, self._sought = filesystem, sought
        self.met: set[str] = set()

    def files(self, folder: str, pattern: list[str]) -> list[fs.FileInfo]:
        """List only the folders that can match, so that a glob for one day does not list every day."""
        if not pattern:
            entries = (each for each in self._entries(folder, recursive=True) if self._is_reached(folder, each))
            return [each for each in entries if each.type != fs.FileType.Directory]
        found = self.files(folder, pattern[1:]) if pattern[0] == "**" else []
        for entry in self._entries(folder, recursive=False):
            is_open = self._is_reached(folder, entry) or pattern[0].startswith((".", "_"))
            if not is_open or not is_match(entry.base_name, pattern[0]):
                continue
            if entry.type == fs.FileType.Directory:
                found += self.files(entry.path, pattern if pattern[0] == "**" else pattern[1:])
            elif len(pattern) == 1:
                found.append(entry)
        return found

    def _is_reached(self, folder: str, entry: fs.FileInfo) -> bool:
        """Return whether nothing on the way to an entry is hidden, and note the sought names on that way."""
        parts = entry.path[len(folder) :].split("/")
        for depth, name in enumerate(parts, 1):
            if name in self._sought:
                self.met.add(folder + "/".join(parts[:depth]))
            if not is_visible(name):
                return False
        return True

    def _entries(self, folder: str, recursive: bool) -> list[fs.FileInfo]:
        """List a folder, with the broken links that Arrow passes over, since each is a log that would go unread."""
        entries: list[fs.FileInfo] = self._filesystem.get_file_info(fs.FileSelector(folder, recursive=recursive))
        if not isinstance(self._filesystem, fs.LocalFileSystem):
            return entries
        known = {entry.path for entry in entries}
        folders = [folder, *(entry.path for entry in entries if recursive and entry.type == fs.FileType.Directory)]
        others = (path for each in folders for path in Path(each).iterdir() if str(path) not in known)
        return entries + [fs.FileInfo(str(path), fs.FileType.NotFound) for path in others if path.is_symlink()]
