"""Publishing: a build writes to a folder of its own, and creating the next manifest makes that the dataset."""

import re
import uuid
from contextlib import suppress

from rlprep.errors import InputError, RunError, listing
from rlprep.pipelines.mirror import refresh_mirror
from rlprep.schemas.manifest import VERSIONS, Manifest, list_versions, manifest_path, read_manifest
from rlprep.storage import Folder

STAGING = "_staging"
FAILED = "_failed"
_BUILD_FOLDER = r"(\d{8})-[0-9a-f]+"


class Publication:
    """One attempt at the next version.

    Its folders are named for that version. Once the version exists, every other attempt at it has lost, so their
    folders can be cleared without asking whether their builds still run.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.previous = read_manifest(folder) if list_versions(folder) else None
        if self.previous is None:
            _refuse_foreign(folder)
        self.version = self.previous.version + 1 if self.previous else 1
        self.build_id = uuid.uuid4().hex[:12]
        self.directory = f"{VERSIONS}/{self.version:08d}-{self.build_id}"
        self.scratch = f"{STAGING}/{self.version:08d}-{self.build_id}"

    def commit(self, manifest: Manifest, keep_versions: int) -> None:
        # A number that has been pruned is free again, so being free is not enough.
        self.check_race()
        try:
            self.folder.create(manifest_path(self.version), manifest.to_json())
        except FileExistsError:
            raise self._lost() from None
        refresh_mirror(self.folder)
        _prune(self.folder, keep_versions)

    def check_race(self) -> None:
        if max(list_versions(self.folder), default=0) >= self.version and not self._is_committed():
            raise self._lost()

    def abandon(self) -> None:
        """Remove what this attempt wrote, unless it was published."""
        with suppress(OSError):
            self.folder.delete(self.scratch)
            if not self._is_committed():
                self.folder.delete(self.directory)

    def _is_committed(self) -> bool:
        newer = [version for version in list_versions(self.folder) if version >= self.version]
        return any(
            run.build_id == self.build_id for version in newer for run in read_manifest(self.folder, version).runs
        )

    def _lost(self) -> RunError:
        return RunError(
            f"another build published to {self.folder} while this one ran, so this one published nothing.\n"
            "Run it again if it is still needed."
        )


def _refuse_foreign(folder: Folder) -> None:
    if folder.info().is_file:
        raise InputError(f"the output {folder} is a file.\nGive a new or empty folder.")
    foreign = [
        name for name in folder.entries() if name not in (VERSIONS, STAGING, FAILED) and not name.startswith(".")
    ]
    foreign += [name for name in folder.entries(VERSIONS) if not re.fullmatch(rf"{_BUILD_FOLDER}|\..*", name)]
    if foreign and not list_versions(folder):
        raise InputError(
            f"{folder} holds files that are not an rlprep dataset: {listing(foreign, 5)}.\nGive a new or empty folder."
        )


def _prune(folder: Folder, keep_versions: int) -> None:
    """Clear old versions and dead attempts. What a racing build clears first is no loss."""
    versions = list_versions(folder)
    with suppress(FileNotFoundError, InputError):
        kept = [read_manifest(folder, version) for version in versions[-keep_versions:]]
        needed = {"/".join(path.split("/")[:2]) for manifest in kept for path in manifest.paths()}
        for version in versions[:-keep_versions]:
            folder.delete(manifest_path(version))
        for parent in (VERSIONS, STAGING):
            for name in folder.entries(parent):
                attempt = re.fullmatch(_BUILD_FOLDER, name)
                if attempt and int(attempt[1]) <= versions[-1] and f"{parent}/{name}" not in needed:
                    folder.delete(f"{parent}/{name}")
        folder.delete(FAILED)
