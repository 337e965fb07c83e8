"""A build writes to a folder of its own, and publishes it by creating the next numbered manifest."""

import logging
import re
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

from rlprep.errors import InputError, RlprepError, RunError, listing
from rlprep.pipelines.publishing.clearing import (
    ATTEMPT,
    FAILED,
    STAGING,
    attempt_lock,
    clear_before,
    clear_killed,
    clear_old,
    shows_running_builds,
)
from rlprep.pipelines.publishing.mirror import refresh_mirror
from rlprep.schemas.manifest import VERSIONS, Manifest, list_versions, manifest_path, read_manifest
from rlprep.storage import Folder
from rlprep.text import escape_controls
from rlprep.writers import DRAFT

_log = logging.getLogger("rlprep")
_FAILED_REPORT = rf"report\.html|{DRAFT}"


class LostRaceError(RunError):
    """Another build or erasure has published the version that this one was to become."""


class Publication:
    """This is one build's attempt to publish the next version.

    Call `begin`, write the files below `directory`, and call `commit`. Call `abandon` at the end in any case.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.previous = read_manifest(folder) if list_versions(folder) else None
        if self.previous is None:
            _refuse_foreign(folder)
        self.version = self.previous.version + 1 if self.previous else 1
        self.build_id = uuid.uuid4().hex[:12]
        self.attempt = f"{self.version:08d}-{self.build_id}"
        self.directory = f"{VERSIONS}/{self.attempt}"
        self.scratch = f"{STAGING}/{self.attempt}"
        self._has_begun = self._may_be_published = False
        self._lock = ExitStack()
        root = Path(folder.location)
        self._new_folders = [each for each in (root, *root.parents) if folder.is_local and not each.exists()]

    def begin(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        if shows_running_builds(self.folder):
            clear_killed(self.folder)
            self._lock.enter_context(attempt_lock(self.folder, self.attempt))
        else:
            self.folder.write(f"{self.scratch}/started", b"")  # a refusal comes now, not after hours of work

    def commit(self, manifest: Manifest, keep_versions: int) -> None:
        """Publish the manifest. An error means that nothing was published, unless its message says otherwise."""
        own = self._check_arrived(manifest)
        if self._is_overtaken():  # a number that has been cleared is free again, so being free is not enough
            raise self._lost()
        self._create(manifest)
        try:
            self._check_number_was_new(own[0])
            self.folder.sync([manifest_path(self.version)])
            refresh_mirror(self.folder)
        except BaseException as error:
            if not self._may_be_published:
                raise
            self._warn("the copies for other tools may be stale", error)
            if not isinstance(error, OSError | RlprepError):
                raise
        try:
            if list_versions(self.folder)[0] < manifest.erased_in < self.version:  # an erasure was killed
                clear_before(self.folder, manifest.erased_in)
            clear_old(self.folder, keep_versions)
        except (OSError, InputError) as error:
            self._warn("old files were not cleared", error)

    def check_race(self) -> None:
        """After a failure, raise `RunError` if another build has published, since it may have deleted our files."""
        with suppress(OSError):
            if not self._may_be_published and self._is_overtaken():
                with suppress(OSError):
                    self.folder.delete(FAILED)  # this build's report may quote rows that the winner has erased
                raise self._lost()

    def abandon(self) -> None:
        """Delete what this attempt wrote, unless it was published. A later build deletes whatever is left."""
        if not self._has_begun:
            return
        with suppress(OSError), self._lock:
            self.folder.delete(self.scratch)
            if not self._may_be_published:
                self.folder.delete(self.directory)
        with suppress(OSError):
            if self.folder.is_local:
                self.folder.delete(f"{self.scratch}.lock")
            if not (self.previous or self._may_be_published) and self.folder.delete_if_empty(STAGING):
                self.folder.delete_if_empty(VERSIONS)
                for each in self._new_folders:
                    each.rmdir()

    def _check_arrived(self, manifest: Manifest) -> list[str]:
        """Return the files that this attempt adds, of which there is at least one."""
        found = self.folder.files(self.directory)
        sizes = {shard.path: shard.bytes for shard in manifest.shards}
        own = [path for path in sorted(manifest.paths()) if path.startswith(self.directory)]
        if absent := [path for path in own if path not in found or found[path] != sizes.get(path, found[path])]:
            raise RunError(
                f"{self.folder.locate(absent[0])} was written, but is missing or incomplete, so nothing was published."
                "\nGive an output that every machine of the build shares, and that nothing else clears."
            )
        self.folder.sync(own)
        return own

    def _create(self, manifest: Manifest) -> None:
        name, text = manifest_path(self.version), manifest.to_json()
        self._may_be_published = True
        try:
            self.folder.create(name, text)
        except FileExistsError:
            self._may_be_published = False
            raise self._lost() from None
        except OSError as error:
            # A store may still act on a request that it has not answered, so there the files must stay.
            if self.folder.is_local and not self._holds(name, text):
                self._may_be_published = False
                raise
            raise RunError(
                f"the storage failed while version {self.version} was being published: {error}\n"
                f"The dataset is whole, with or without that version. See which with: rlprep inspect {self.folder}"
            ) from None

    def _holds(self, name: str, text: bytes) -> bool:
        """Return whether the file holds this text. If the disk cannot tell, assume that it does."""
        try:
            return self.folder.read(name) == text
        except OSError as error:
            return not isinstance(error, FileNotFoundError)

    def _check_number_was_new(self, own_file: str) -> None:
        """Withdraw the manifest if this build stalled while its version number was used, cleared and freed again."""
        if not self.folder.info(own_file).is_file and list_versions(self.folder)[-1] > self.version:
            self._may_be_published = False
            self.folder.delete(manifest_path(self.version))
            raise self._lost()

    def _is_overtaken(self) -> bool:
        return max(list_versions(self.folder), default=0) >= self.version

    def _lost(self) -> LostRaceError:
        return LostRaceError(
            f"another build published to {self.folder} while this one ran, or rlprep forget did, "
            "so this one published nothing.\nRun it again if it is still needed."
        )

    def _warn(self, what: str, error: BaseException) -> None:
        _log.warning(
            "warning: version %d is published, but %s (%s).\n         The next build sees to that.",
            self.version,
            what,
            escape_controls(str(error).partition("\n")[0]) or type(error).__name__,
        )


def _refuse_foreign(folder: Folder) -> None:
    if folder.info().is_file:
        raise InputError(f"the output {folder} is a file.\nGive a new or empty folder.")
    harmless = (VERSIONS, STAGING, FAILED, "lost+found")
    foreign = [name for name in folder.entries() if name not in harmless and not name.startswith(".")]
    foreign += [name for name in folder.entries(VERSIONS) if not re.fullmatch(rf"{ATTEMPT}|\..*", name)]
    foreign += [f"{FAILED}/{name}" for name in folder.entries(FAILED) if not re.fullmatch(_FAILED_REPORT, name)]
    if foreign and not list_versions(folder):
        raise InputError(
            f"{folder} holds files that are not an rlprep dataset: {listing(foreign, 5)}.\nGive a new or empty folder."
        )
