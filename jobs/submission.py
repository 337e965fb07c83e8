"""This is what a scheduler sends to a Spark driver, which may run on another machine and whose output may be lost."""

import base64
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

from rlprep.errors import RlprepError
from rlprep.pipelines.publishing.clearing import STAGING
from rlprep.schemas.manifest import list_versions
from rlprep.schemas.spec import Spec
from rlprep.storage import Folder


@dataclass(frozen=True)
class Submission:
    spec: dict[str, Any]  # with absolute paths
    scratch: str  # named as a build's own is, so that a later build or erasure clears it if nobody else does

    @classmethod
    def of(cls, spec: Spec) -> "Submission":
        version = max(list_versions(Folder(spec.output.path or "")), default=0) + 1
        keys = spec.model_dump(mode="json", exclude_unset=True, by_alias=True)
        return cls(keys, f"{STAGING}/{version:08d}-{uuid.uuid4().hex[:12]}")

    @classmethod
    def decoded(cls, text: str) -> "Submission":
        return cls(**json.loads(base64.urlsafe_b64decode(text)))

    def encoded(self) -> str:
        """Return one word for a command line. YARN would rewrite the braces of plain JSON."""
        return base64.urlsafe_b64encode(json.dumps(asdict(self)).encode()).decode()

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """On the driver, leave an error of rlprep's in the dataset's folder."""
        try:
            yield
        except RlprepError as error:
            with suppress(OSError):
                self._folder.write(self._note, json.dumps([error.exit_code, str(error)]).encode())
            raise

    def take_failure(self) -> tuple[int, str] | None:
        """Return the exit status and the message that the driver left, and delete them."""
        if not self._folder.info(self._note).is_file:
            return None
        status, message = json.loads(self._folder.read(self._note))
        self._folder.delete(self.scratch)
        return status, message

    @property
    def _folder(self) -> Folder:
        return Folder(self.spec["output"]["path"])

    @property
    def _note(self) -> str:
        return f"{self.scratch}/failure.json"
