"""This module uploads a dataset's newest version to the Hugging Face Hub, in one commit that replaces the last."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xxhash
import yaml

from rlprep.errors import InputError, RlprepError, RunError, listing, require
from rlprep.pipelines.publishing.card import TAG, hub_card
from rlprep.pipelines.publishing.clearing import ATTEMPT, FAILED, STAGING
from rlprep.pipelines.publishing.mirror import mirror_name
from rlprep.schemas.manifest import VERSIONS, Manifest, Shard, read_manifest
from rlprep.schemas.tables import TABLES
from rlprep.storage import Folder

_CARD, _TRANSFORM = "README.md", "features.json"
# Every file that a card's patterns can match, so every file that `load_dataset` would take for rows.
_SHARD = rf"({'|'.join(TABLES)})/split=[^/]+/(.*/)?part-[^/]*\.parquet"
# What an upload of the whole folder left in the repository, the quarantine among it.
_INTERNAL = rf"({VERSIONS}|{STAGING})/({ATTEMPT}(/.+|\.lock)|\d{{8}}\.json)|{FAILED}/report\.html"
_CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class Pushed:
    version: int
    url: str
    is_private: bool
    is_new: bool  # false: the repository held this version already
    rows: dict[str, int]  # by table
    notices: list[str]


def push(folder: Folder, repo: str, public: bool = False, overwrite: bool = False) -> Pushed:
    """Make the repository hold the newest version's tables, transform and card. Its other files stay."""
    hub = require("huggingface_hub", "hf")
    manifest = read_manifest(folder)
    shards = {mirror_name(shard): shard for shard in manifest.shards if shard.table in TABLES}
    if not shards:
        raise InputError(
            f"version {manifest.version} of {folder} has no rows.\nPush it once a build has published some."
        )
    with TemporaryDirectory(prefix="rlprep-push-") as scratch:
        repository = _Repository(hub, repo, public, Path(scratch))
        small = {_CARD: hub_card(manifest, repo).encode(), _TRANSFORM: folder.read(manifest.transform)}
        replaced = [name for name in repository.sizes if re.fullmatch(f"{_SHARD}|{_INTERNAL}", name)]
        if not overwrite:
            _refuse_foreign(repository, replaced)
        # A shard's name holds its build's id, so one of that name and size is the right one.
        missing = [name for name, shard in shards.items() if repository.sizes.get(name) != shard.bytes]
        added: dict[str, bytes | Path] = {name: _checked(folder, shards[name], Path(scratch)) for name in missing}
        added |= {name: data for name, data in small.items() if repository.read(name) != data}
        removed = [name for name in replaced if name not in shards]
        if added or removed:
            repository.commit(added, removed, f"Publish version {manifest.version} (rlprep build {manifest.build_id})")
    notices = _notices(repository, public, removed)
    return Pushed(
        manifest.version, repository.url, repository.is_private, bool(added or removed), _rows(manifest), notices
    )


def _rows(manifest: Manifest) -> dict[str, int]:
    return {table: sum(shard.rows for shard in manifest.shards_of(table)) for table in manifest.schemas}


def _notices(repository: "_Repository", public: bool, removed: list[str]) -> list[str]:
    notices = []
    if internal := sum(bool(re.fullmatch(_INTERNAL, name)) for name in removed):
        notices.append(
            f"removed {internal:,} internal files of an earlier upload of the whole folder. They may hold quarantined "
            "rows, and stay in the repository's history until you squash it."
        )
    if public and repository.is_private:
        notices.append("the repository was private already, and stays so. Its settings on the Hub can make it public.")
    return notices


def _refuse_foreign(repository: "_Repository", replaced: list[str]) -> None:
    """Raise `InputError` if the push would replace files that rlprep did not upload.

    The card's tag shows whose files they are. A card that holds only a licence may be replaced.
    """
    card = (repository.read(_CARD) or b"").decode(errors="replace")
    parts = re.fullmatch(r"(?s)\s*---\r?\n(.*?)\n---(.*)", card)
    try:
        header = dict(yaml.safe_load(parts[1]) or {}) if parts else {}
    except (yaml.YAMLError, TypeError, ValueError):
        header, parts = {}, None
    if isinstance(header.get("tags"), list) and TAG in header["tags"]:
        return
    has_content = (parts[2] if parts else card).strip() or header.keys() - {"license"}
    foreign = [*([_CARD] if has_content else []), *(repository.sizes.keys() & {_TRANSFORM}), *replaced]
    if foreign:
        raise InputError(
            f"{repository.name} holds files that rlprep did not put there and would replace: {listing(foreign, 5)}.\n"
            "Push to another repository, or pass --overwrite."
        )


def _checked(folder: Folder, shard: Shard, scratch: Path) -> Path:
    """Return a local file with the shard's bytes, which are first compared with the manifest's checksum."""
    path = Path(folder.path(shard.path)) if folder.is_local else scratch / shard.path
    digest = xxhash.xxh3_128()
    try:
        if not folder.is_local:
            path.parent.mkdir(parents=True, exist_ok=True)
            with folder.open(shard.path) as source, path.open("wb") as copy:
                while chunk := source.read(_CHUNK_BYTES):
                    copy.write(chunk)
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
    except FileNotFoundError:
        pass  # no shard is empty, so the checksums differ
    if digest.hexdigest() != shard.checksum:
        raise InputError(
            f"{folder.locate(shard.path)} is missing or damaged, so nothing was pushed.\n"
            "If later builds cleared that version, push again. If not, build again."
        )
    return path


class _Repository:
    """This is a dataset repository on the Hub, as it was at one commit. The first commit creates it if need be."""

    def __init__(self, hub: Any, name: str, public: bool, scratch: Path) -> None:
        self._hub, self._api, self._scratch, self._public = hub, hub.HfApi(), scratch, public
        self._where = {"repo_id": name, "repo_type": "dataset"}
        self._head: str | None = None
        self.name, self.url = name, f"{self._api.endpoint}/datasets/{name}"
        self.is_private = not public
        self.sizes: dict[str, int] = {}
        if not re.fullmatch(r"\w([\w.-]*\w)?/\w([\w.-]{0,94}\w)?", name, re.ASCII) or re.search(
            r"--|\.\.|\.git$", name
        ):
            raise InputError("that is not the name of a repository.\nWrite OWNER/NAME, such as my-team/courier.")
        if hub.constants.HF_HUB_OFFLINE:
            raise InputError("HF_HUB_OFFLINE is set, so the Hub cannot be reached.\nUnset it.")
        if not hub.get_token():
            raise InputError("found no token for the Hugging Face Hub.\nSet HF_TOKEN, or run: hf auth login")
        with self._request():
            if self._api.repo_exists(**self._where):
                self._look()

    def read(self, name: str) -> bytes | None:
        if name not in self.sizes:
            return None
        with self._request():
            path = self._api.hf_hub_download(**self._where, filename=name, revision=self._head, cache_dir=self._scratch)
        return Path(path).read_bytes()

    def commit(self, added: dict[str, bytes | Path], removed: list[str], message: str) -> None:
        """Add and remove these files in one commit, which the Hub refuses if another commit came first."""
        with self._request():
            if self._head is None:
                self._api.create_repo(**self._where, private=not self._public)
                self._look()
                if self.sizes.keys() - {".gitattributes"}:
                    raise self._overtaken()
            additions = [self._hub.CommitOperationAdd(name, content) for name, content in added.items()]
            # The client would silently leave out the shards that the repository's own .gitignore matches.
            self._api.preupload_lfs_files(**self._where, additions=additions, gitignore_content="# nothing\n")
            operations = [*additions, *map(self._hub.CommitOperationDelete, removed)]
            self._api.create_commit(
                **self._where, operations=operations, commit_message=message, parent_commit=self._head
            )

    def _look(self) -> None:
        info = self._api.repo_info(**self._where)
        self._head, self.is_private = info.sha, bool(info.private)
        if not (self.is_private or self._public):
            raise InputError(
                f"{self.name} is public, so anyone could read these rows.\nPass --public if that is meant."
            )
        tree = self._api.list_repo_tree(**self._where, revision=self._head, recursive=True)
        self.sizes = {entry.path: entry.size for entry in tree if hasattr(entry, "size")}

    def _overtaken(self) -> RunError:
        return RunError(f"{self.name} changed during the upload, so nothing was pushed.\nPush again.")

    @contextmanager
    def _request(self) -> Iterator[None]:
        try:
            yield
        except RlprepError:
            raise
        except Exception as error:  # the client has no one base class: it also raises its HTTP library's, and Xet's
            response = getattr(error, "response", None)
            status = getattr(response, "status_code", None)
            cause = " ".join(str(getattr(error, "server_message", None) or error).split()).rstrip(".")
            cause = re.sub(r"\?\S+", "", cause)  # an upload's URL is signed
            if status in (409, 412):
                raise self._overtaken() from None
            if status in (401, 403, 404):
                raise InputError(
                    f"the Hub refuses access to {self.name} ({status}: {cause}).\n"
                    "Check the owner's name, and use a token that may write there: set HF_TOKEN, or run: hf auth login"
                ) from None
            if cause.startswith("Invalid metadata"):
                raise InputError(
                    f"the Hub refuses the card. {cause[:300]}.\n"
                    "Set about.license to one of the Hub's ids, such as mit, cc-by-4.0 or other, and build again."
                ) from None
            raise RunError(
                f"the upload to {self.name} failed: {cause or type(error).__name__}.\n"
                "The repository holds one whole version, the earlier one or this. Push again."
            ) from None
