"""What every source gives to the stages: pieces of work, each of which decodes into chunks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlprep.schemas.spec import Spec

PIECE_BYTES = 48 << 20  # of a file, for one task
CHUNK_BYTES = 8 << 20  # decoded at a time, roughly

Wanted = Callable[[str], bool]


@dataclass
class Chunk:
    """Logged steps, under the log's own column names."""

    rows: pa.Table | list[dict[str, Any]]
    positions: NDArray[np.int64]  # of each row in its piece, from 1
    share: float = 1.0  # how much of the piece has been read by now; sizes the exchanges
    unreadable: list[tuple[int, str]] = field(default_factory=list)  # position and text
    extent: int = 0  # the last position used so far, where the next piece `continues`
    untyped: bool = False  # every cell is text, as in CSV
    split: str | None = None  # one of `Source.splits`
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Python has nanoseconds only through pandas. This makes pyarrow load it, which `spare_pandas` put off.
        if isinstance(self.rows, pa.Table) and any("[ns" in str(kind) for kind in self.rows.schema.types):
            pa.nulls(0).to_pandas()


@dataclass(frozen=True)
class Piece(ABC):
    """A part of the input that one task can read alone. It is pickled, so it holds no open file."""

    unit: ClassVar[str] = "row"  # what a position counts

    path: str
    size: int  # in bytes, as stored
    continues: bool = field(default=False, kw_only=True)  # positions go on from those of the piece before
    constants: dict[str, str] = field(default_factory=dict, kw_only=True)  # columns given by folders: ds=...

    @abstractmethod
    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        """Decode the piece. Columns that are not `wanted` may be left out."""

    def place(self, position: int) -> str:
        """Where a row is, for an error message."""
        return f"{self.path}, {self.unit} {position}"


@dataclass(frozen=True)
class Source:
    format: str
    pieces: Sequence[Piece]
    defaults: dict[str, Any] = field(default_factory=dict)  # spec keys that the format implies; the user's win
    splits: tuple[str, ...] = ()  # the source's own, used unless the spec gives others
    notices: list[str] = field(default_factory=list)
    frame: Any = None  # a Spark frame, which the engine reads in place of `pieces`; those are then its sample


@dataclass(frozen=True)
class InTable:
    """The table that a file belongs to, which decides what its rows and columns are."""

    format: str
    root: str
    pieces: Callable[["File"], list[Piece]]


@dataclass(frozen=True)
class File:
    path: str  # absolute, or a URI; `rlprep.storage.open_file` opens it
    size: int
    root: str  # the folder that the user named, or else the one that holds the file
    modified: int = 0  # in nanoseconds; for a table's file, a digest of its columns and deletes
    table: InTable | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        """The path below `root`."""
        return self.path[len(self.root) :].lstrip("/")


# Looks at the input's files and returns their source, or None if they are not of its format.
Opener = Callable[[list[File], Spec], Source | None]
