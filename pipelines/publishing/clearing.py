"""This module deletes old versions and failed attempts, but nothing that a running build or a kept version needs.

An attempt is one build's try at publishing, and its folders are named for the version that it would become. Once that
version exists, every other attempt at it has lost, so its folders can go even if its build still runs.
"""

import re
from contextlib import suppress

from filelock import BaseFileLock, FileLock, Timeout

from rlprep.errors import InputError
from rlprep.schemas.manifest import VERSIONS, list_versions, manifest_path, read_manifest
from rlprep.storage import Folder
from rlprep.writers import DRAFT

STAGING = "_staging"
FAILED = "_failed"
ATTEMPT = r"\d{8}-[0-9a-f]+"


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
    old, kept = versions[:-keep_versions], versions[-keep_versions:]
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
        if re.fullmatch(rf"{ATTEMPT}(\.lock)?|(?=\.\d{{8}}){DRAFT}", name) and int(name.lstrip(".")[:8]) <= versions[-1]
    }
    # Losers go before a number is freed, which tells a stalled build that it lost. A manifest goes before its files.
    for name in (*sorted(settled - needed - retired), *map(manifest_path, old), *sorted(retired), FAILED):
        folder.delete(name)


def _folders_of(folder: Folder, version: int) -> set[str]:
    folders = {"/".join(path.split("/")[:2]) for path in read_manifest(folder, version).paths()}
    return {name for name in folders if re.fullmatch(f"{VERSIONS}/{ATTEMPT}", name)}
