"""Each table format describes one version of a table through the classes here."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rlprep.errors import InputError
from rlprep.pipelines.codecs.damage import DamageError, library_decoding
from rlprep.pipelines.sources.tables.rows import LiveRows


@dataclass(frozen=True)
class DataFile:
    path: str
    partition: dict[str, str]  # as the names of folders spell it; a null is the empty text
    entry: Any = field(default=None, compare=False)  # the format's own record of the file


class Snapshot(ABC):
    """A snapshot lists the files that hold a table's rows at one version."""

    files: list[DataFile]
    notices: list[str]
    version: int | None = None  # what `input.version` would be to read it again

    @abstractmethod
    def live_rows(self, files: Sequence[DataFile]) -> Sequence[LiveRows | None]:
        """Return how to read each of these files. None stands for a plain log, which is read whole."""


def location_of(uri: str) -> str:
    """Respell a path that Hadoop or a table's writer recorded in the way that rlprep writes it."""
    return re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:(//(localhost)?)?(?=/)", "", uri))


@contextmanager
def reading_metadata(table: str, version: int | None = None) -> Iterator[None]:
    """Report a table whose metadata cannot be decoded as bad input, and a request that failed as the storage's."""
    try:
        with library_decoding():
            yield
    except DamageError as damage:
        error = damage.__context__ or damage  # with the library's whole message
        cause = " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(error)).split())[:400] or type(error).__name__
        if re.search(r"Generic \w+ error", cause):  # how `deltalake` words a request that failed
            raise OSError(re.sub(r"https?://\S+", "the endpoint", cause)) from None
        remedy = "Check input.version, or repair" if version is not None else "Repair"
        raise InputError(
            f"cannot read {table}{'' if version is None else f' at version {version}'}: {cause}\n"
            f"{remedy} the table with its own tools, or export its rows to Parquet."
        ) from None
