"""This module changes files on each kind of storage, so that a file is there whole or not at all.

pyarrow reads from all of them, but its streams publish half an object when they fail, and it has no create-only put.
"""

import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import pyarrow as pa
from pyarrow import fs

from rlprep.errors import require

DRAFT = r"\.(.+)\.[0-9a-f]{32}\.draft"  # what a killed writer leaves beside the file that it was writing
_MOST_COPY_BYTES = 5 << 30  # S3 refuses to copy a larger object in one request
_SEND_BYTES = 4 << 20
_CONFLICT_WAITS = (0.1, 0.5, 2, 5)
_DELETES_AT_ONCE = 16
# http only where the user's endpoint says so. Retries end after 180 s, so a stalled request must end sooner.
_CLIENT = {"allow_http": True, "timeout": "120s"}


class Writer(Protocol):
    """A writer takes the paths of its storage's `pyarrow.fs` file system, and raises `OSError` when it fails."""

    def write(self, path: str, data: bytes | pa.Buffer) -> None: ...

    def create(self, path: str, data: bytes) -> None: ...

    def copy(self, source: str, path: str, size: int) -> None: ...

    def delete_files(self, paths: list[str]) -> None: ...

    def delete_folder(self, path: str) -> None: ...


def _draft_of(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{name}.{uuid.uuid4().hex}.draft"


class Disk:
    """This writes to a local disk, by filling a draft file and then renaming or linking it."""

    def write(self, path: str, data: bytes | pa.Buffer) -> None:
        self.write_parts(path, [data])

    def write_parts(self, path: str, parts: Iterable[bytes | pa.Buffer]) -> None:
        with self._draft(path) as draft:
            self._fill(draft, parts)
            draft.replace(path)

    def create(self, path: str, data: bytes) -> None:
        with self._draft(path) as draft:
            self._fill(draft, [data])
            try:
                os.link(draft, path)
            except (FileExistsError, FileNotFoundError):
                raise
            except OSError:  # the disk has no hard links, and a rename alone would replace a rival's file
                from rlprep.locks import alone

                with alone(draft.with_name(".lock")):
                    if Path(path).exists():
                        raise FileExistsError(path) from None
                    draft.replace(path)

    def copy(self, source: str, path: str, size: int) -> None:
        with self._draft(path) as draft:
            try:
                os.link(source, draft)
            except OSError:  # the disk has no hard links
                shutil.copyfile(source, draft)
            draft.replace(path)

    def delete_files(self, paths: list[str]) -> None:
        for path in paths:
            Path(path).unlink(missing_ok=True)

    def delete_folder(self, path: str) -> None:
        while Path(path).exists():
            with suppress(FileNotFoundError):  # another build is clearing it too
                shutil.rmtree(path)

    @contextmanager
    def _draft(self, path: str) -> Iterator[Path]:
        draft = Path(_draft_of(path))
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _fill(self, draft: Path, parts: Iterable[bytes | pa.Buffer]) -> None:
        with draft.open("wb") as file:
            sent = 0
            for part in parts:
                file.write(part)
                if hasattr(os, "posix_fadvise") and file.tell() > sent + _SEND_BYTES:
                    # The disk starts on these bytes now, so fsync has little to wait for and their pages are reused.
                    os.posix_fadvise(file.fileno(), 0, sent := file.tell(), os.POSIX_FADV_DONTNEED)
            file.flush()
            os.fsync(file.fileno())


class Bucket:
    """This writes to S3 through obstore, which retries passing failures and aborts an upload that fails."""

    _scheme = "s3"

    def __init__(self, name: str, filesystem: fs.FileSystem) -> None:
        self._name, self._filesystem = name, filesystem
        self._store = self._connect(require("obstore.store", "s3"))

    def _connect(self, stores: ModuleType) -> Any:
        # obstore alone reads no profile, and could then write as someone other than pyarrow reads as.
        provider = require("obstore.auth.boto3", "s3").Boto3CredentialProvider
        from botocore.exceptions import BotoCoreError

        try:
            credentials = provider(ttl=timedelta(minutes=5))  # boto3 may hand out keys with ten minutes left
        except (ValueError, BotoCoreError):
            raise PermissionError("found no AWS credentials in the environment, a profile or a role") from None
        region = self._filesystem.region or credentials.config.get("region", "us-east-1")
        credentials.config = {}  # the bucket's region, not the profile's
        return stores.S3Store(self._name, region=region, credential_provider=credentials, client_options=_CLIENT)

    def write(self, path: str, data: bytes | pa.Buffer) -> None:
        with self._request("write", path) as key:
            self._store.put(key, memoryview(data).cast("B"))

    def create(self, path: str, data: bytes) -> None:
        # S3 also refuses while a rival's request is under way, and that one may yet fail.
        for wait in _CONFLICT_WAITS:
            try:
                with self._request("create", path) as key:
                    self._store.put(key, data, mode="create")
                return
            except FileExistsError:
                if self._filesystem.get_file_info(path).is_file:
                    raise
            time.sleep(wait)
        raise OSError(f"cannot create {self._scheme}://{path}: the store keeps reporting a conflict")

    def copy(self, source: str, path: str, size: int) -> None:
        with self._request("copy to", path) as key:
            if size <= _MOST_COPY_BYTES:
                self._store.copy(self._key(source), key)
            else:
                self._store.put(key, self._parts(source, size), chunk_size=max(5 << 20, size // 5000))

    def delete_files(self, paths: list[str]) -> None:
        if paths:
            with suppress(FileNotFoundError), self._request("delete", paths[0]):
                self._store.delete([self._key(path) for path in paths])

    def delete_folder(self, path: str) -> None:
        found = self._filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        self.delete_files([entry.path for entry in found if entry.is_file])

    def _key(self, path: str) -> str:
        return path.removeprefix(f"{self._name}/")

    def _parts(self, path: str, size: int) -> Iterable[Any]:
        with self._filesystem.open_input_file(path) as file:
            while file.tell() < size:
                yield file.read(64 << 20)

    @contextmanager
    def _request(self, verb: str, path: str) -> Iterator[str]:
        from obstore import exceptions

        try:
            yield self._key(path)
        except (exceptions.BaseError, FileNotFoundError) as error:
            kind: type[OSError] = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
            kind = FileExistsError if isinstance(error, exceptions.AlreadyExistsError) else kind
            raise kind(f"cannot {verb} {self._scheme}://{path}: {_cause(str(error))}") from None


class GoogleBucket(Bucket):
    """This writes to Google Cloud Storage through obstore."""

    _scheme = "gs"

    def _connect(self, stores: ModuleType) -> Any:
        from rlprep.gcs import emulator

        if not (url := emulator()):
            return stores.GCSStore(self._name, client_options=_CLIENT)
        # Even with skip_signature, obstore would ask Google or the machine's metadata server for a real token.
        no_token = {"token": "none", "expires_at": None}
        return stores.GCSStore(self._name, base_url=url, credential_provider=lambda: no_token, client_options=_CLIENT)

    def delete_files(self, paths: list[str]) -> None:
        # Unlike S3, it reports an object that is gone already, and obstore would then leave the rest of the list.
        delete = super().delete_files
        with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
            list(pool.map(lambda path: delete([path]), paths))


def _cause(message: str) -> str:
    """Shorten a store's error. URLs and the answer's body go, since S3 repeats the key id and session token there."""
    if status := re.search(r"status code: (\d{3}[ A-Za-z]*)", message):
        return " ".join([status[1], *(f"({code})" for code in re.findall(r"<Code>(\w+)</Code>", message)[:1])])
    return re.sub(r"https?://\S+", "the endpoint", re.split(r"[<\n]", message)[0])


class Hadoop:
    """This writes to HDFS, by filling a draft file and then moving it."""

    def __init__(self, filesystem: fs.FileSystem) -> None:
        self._filesystem = filesystem

    def write(self, path: str, data: bytes | pa.Buffer) -> None:
        draft = _draft_of(path)
        self._fill(draft, data)
        self._filesystem.move(draft, path)

    def create(self, path: str, data: bytes) -> None:
        # pyarrow lets a file replace a file. Moved into a folder, it meets HDFS's own refusal to replace one.
        draft, (folder, _, name) = _draft_of(path), path.rpartition("/")
        self._fill(f"{draft}/{name}", data)
        try:
            self._filesystem.move(f"{draft}/{name}", folder)
        except OSError:
            if self._filesystem.get_file_info(path).is_file:
                raise FileExistsError(path) from None
            raise
        finally:
            self.delete_folder(draft)

    def copy(self, source: str, path: str, size: int) -> None:
        draft = _draft_of(path)
        self._filesystem.create_dir(path.rpartition("/")[0])
        self._filesystem.copy_file(source, draft)
        self._filesystem.move(draft, path)

    def delete_files(self, paths: list[str]) -> None:
        for path in paths:
            if self._filesystem.get_file_info(path).is_file:
                self._filesystem.delete_file(path)

    def delete_folder(self, path: str) -> None:
        self._filesystem.delete_dir(path)

    def _fill(self, path: str, data: bytes | pa.Buffer) -> None:
        self._filesystem.create_dir(path.rpartition("/")[0])
        with self._filesystem.open_output_stream(path, compression=None) as file:
            file.write(data)
