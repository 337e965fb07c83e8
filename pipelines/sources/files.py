"""Finding the files that a path, a folder or a glob names."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from pyarrow import fs

from rlprep.errors import InputError
from rlprep.pipelines.sources.base import File
from rlprep.schemas.manifest import VERSIONS
from rlprep.storage import Folder, resolve


def find_files(locations: str | Sequence[str], leave_out: Sequence[str | None] = ()) -> list[File]:
    """Each file once, in name order. Hidden files, `_*` files and whatever lies in `leave_out` are passed over."""
    found: dict[str, File] = {}
    for location in [locations] if isinstance(locations, str) else locations:
        files = matching_files(location)
        if files is None:
            raise InputError(f"{location} does not exist.\nGive a file, a folder or a glob of logs.")
        found |= {file.path: file for file in files}
    folders = tuple(f"{place.rstrip('/')}/" for place in leave_out if place)
    paths = [path for path in sorted(found) if not f"{path}/".startswith(folders)]
    for folder in (path.removesuffix("/features.json") for path in paths if path.endswith("/features.json")):
        if Folder(folder).entries(VERSIONS):
            raise InputError(f"the input takes in {folder}, which is a published dataset.\nName only the logs.")
    return [found[path] for path in paths]


def matching_files(location: str) -> list[File] | None:
    """None if nothing is there, which differs from an empty folder."""
    if "\0" in location:
        return None
    base = location.rstrip("/")
    pattern: list[str] = []
    filesystem, path = resolve(base)
    info = filesystem.get_file_info(path)
    if info.is_file:
        return [File(base, info.size, base.rpartition("/")[0], info.mtime_ns or 0)]
    if info.type == fs.FileType.Unknown:
        raise InputError(f"{location} is a pipe or a device, which can be read only once.\nSave the log as a file.")
    while info.type == fs.FileType.NotFound and re.search(r"[*?\[]", base):
        base, _, last = base.rpartition("/")
        pattern.insert(0, last)
        filesystem, path = resolve(base)
        info = filesystem.get_file_info(path)
    if info.type != fs.FileType.Directory:
        return None
    files = []
    for entry in _walk(filesystem, path, pattern):
        name = base + entry.path[len(path) :]
        if not entry.is_file:
            raise InputError(f"{name} is a broken link, a pipe or a device.\nMend it, or remove it from the input.")
        files.append(File(name, entry.size, base, entry.mtime_ns or 0))
    return files if files or not pattern else None


def hive_columns(file: File) -> dict[str, str]:
    """The columns that folders such as ds=2026-03-01 stand for."""
    pairs = (folder.partition("=") for folder in file.path.split("/")[:-1])
    return {
        unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, equals, value in pairs
        if equals and name
    }


def _walk(filesystem: fs.FileSystem, folder: str, pattern: list[str]) -> list[fs.FileInfo]:
    """Lists only the folders that can match, so that a glob for one day does not list every day."""
    if not pattern:
        entries = _listing(filesystem, folder, recursive=True)
        visible = (each for each in entries if all(map(_is_data, each.path[len(folder) :].split("/"))))
        return [each for each in visible if each.type != fs.FileType.Directory]
    found = _walk(filesystem, folder, pattern[1:]) if pattern[0] == "**" else []
    for entry in _listing(filesystem, folder, recursive=False):
        if not (_is_data(entry.base_name) or pattern[0][0] in "._") or not fnmatchcase(entry.base_name, pattern[0]):
            continue
        if entry.type == fs.FileType.Directory:
            found += _walk(filesystem, entry.path, pattern if pattern[0] == "**" else pattern[1:])
        elif len(pattern) == 1:
            found.append(entry)
    return found


def _listing(filesystem: fs.FileSystem, folder: str, recursive: bool) -> list[fs.FileInfo]:
    """With the broken links that Arrow passes over, since each stands for a log that would go unread."""
    entries: list[fs.FileInfo] = filesystem.get_file_info(fs.FileSelector(folder, recursive=recursive))
    if not isinstance(filesystem, fs.LocalFileSystem):
        return entries
    known = {entry.path for entry in entries}
    folders = [folder, *(entry.path for entry in entries if recursive and entry.type == fs.FileType.Directory)]
    others = (path for each in folders for path in Path(each).iterdir() if str(path) not in known)
    return entries + [fs.FileInfo(str(path), fs.FileType.NotFound) for path in others if path.is_symlink()]


def _is_data(name: str) -> bool:
    return not name.startswith((".", "_", "~$"))
