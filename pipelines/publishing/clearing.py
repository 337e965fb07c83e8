"""This module deletes old versions and failed attempts, but nothing that a running build or a kept version needs.

An attempt is one build's try at publishing, and its folders are named for the version that it would become. Once that
version exists, every other attempt at it has lost, so its folders can go even if its build still runs.
"""

import re
from contextlib import suppress
from pathlib import PurePosixPath

from filelock import BaseFileLock, FileLock, Timeout

from rlprep.errors import InputError
from rlprep.locks import has_locks
from rlprep.schemas.manifest import VERSIONS, list_versions, manifest_path, read_manifest
from rlprep.storage import Folder
from rlprep.writers import DRAFT

STAGING = "_staging"
FAILED = "_failed"
ATTEMPT = r"\d{8}-[0-9a-f]+"


def shows_running_builds(folder: Folder) -> bool:
    """Tell whether a running build can be told from a killed one, which takes a disk with file locks."""
    return folder.is_local and has_locks(folder.path(STAGING))


def attempt_lock(folder: Folder, attempt: str) -> BaseFileLock:
    """Return the lock that a build on a local disk holds while it runs. The system releases it if the build dies."""
    return FileLock(folder.path(f"{STAGING}/{attempt}.lock"), timeout=0, thread_local=False)


def clear_killed(folder: Folder) -> None:
    """Delete the folders of killed builds, which could otherwise fill the disk before any build publishes again."""
    names = {name for parent in (VERSIONS, STAGING) for name in folder.entries(parent) if re.fullmatch(ATTEMPT, name)}
    newest = max(list_versions(folder), default=0)
    for attempt in sorted(name for name in names if int(name[:8]) > newest):
        with suppress(Timeout):
            with attempt_lock(folder, attempt):
                if int(attempt[:8]) > max(list_versions(folder), default=0):  # or it has just published, and ended
                    folder.delete(f"{VERSIONS}/{attempt}")
                    folder.delete(f"{STAGING}/{attempt}")
            folder.delete(f"{STAGING}/{attempt}.lock")


def clear_old(folder: Folder, keep_versions: int) -> None:
    """Delete all but the newest versions, along with the folders that no kept version names."""
    versions = list_versions(folder)
    _clear(folder, versions[:-keep_versions], versions[-keep_versions:])


def clear_before(folder: Folder, version: int) -> None:
    """Delete the versions before this one, and each single file that was written up to it and is no longer named."""
    versions = list_versions(folder)
    old, kept = [each for each in versions if each < version], [each for each in versions if each >= version]
    needed = {path for each in kept for path in read_manifest(folder, each).paths()}
    if old:
        _clear(folder, old, kept)
    if set(old).intersection(list_versions(folder)):
        raise OSError("a build was clearing the older versions at the same time")
    for name in folder.entries(STAGING):
        if _is_up_to(name, version):
            folder.delete(f"{STAGING}/{name}")
    unneeded = [path for path in folder.files(VERSIONS).keys() - needed if _is_up_to(path.split("/")[1], version)]
    folder.delete_files(unneeded)
    parents = {str(parent) for path in unneeded for parent in PurePosixPath(path).parents[:-2]}
    for emptied in sorted(parents, reverse=True):
        folder.delete_if_empty(emptied)


def rival_attempts(folder: Folder, own: str, version: int) -> list[str]:
    """Return the other attempts at this version or an earlier one that may still run. Only a disk can tell for sure."""
    names = {name.removesuffix(".lock") for name in folder.entries(STAGING) if _is_up_to(name, version)} - {own}
    return [name for name in sorted(names) if not shows_running_builds(folder) or _is_held(attempt_lock(folder, name))]


def _is_held(lock: BaseFileLock) -> bool:
    with suppress(Timeout), lock:
        return False
    return True


def _is_up_to(name: str, version: int) -> bool:
    """Tell whether this is an attempt's folder or lock, or a manifest's draft, for this version or an earlier one."""
    is_ours = re.fullmatch(rf"{ATTEMPT}(\.lock)?|(?=\.\d{{8}}){DRAFT}", name)
    return bool(is_ours) and int(name.lstrip(".")[:8]) <= version


def _clear(folder: Folder, old: list[int], kept: list[int]) -> None:
    try:
        needed = {path for version in kept for path in _folders_of(folder, version)}
    except (FileNotFoundError, InputError):
        return  # a later build has cleared it, or it is damaged, and then nobody knows what it needs
    retired: set[str] = set()
    for version in old:
        with suppress(FileNotFoundError, InputError):
            retired |= _folders_of(folder, version) - needed
    settled = {
        f"{parent}/{name}"
        for parent in (VERSIONS, STAGING)
        for name in folder.entries(parent)
        if _is_up_to(name, kept[-1])
    }
    # Losers go before a number is freed, which tells a stalled build that it lost. A manifest goes before its files.
    for name in (*sorted(settled - needed - retired), *map(manifest_path, old), *sorted(retired), FAILED):
        folder.delete(name)


def _folders_of(folder: Folder, version: int) -> set[str]:
    folders = {"/".join(path.split("/")[:2]) for path in read_manifest(folder, version).paths()}
    return {name for name in folders if re.fullmatch(f"{VERSIONS}/{ATTEMPT}", name)}
