"""A source is a list of input splits. Each is read by one task, and yields its rows in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlprep.schemas.spec import Spec
from rlprep.tuning import load_pandas_for

SPLIT_BYTES = 48 << 20  # of a file, for one task
CHUNK_BYTES = 8 << 20  # decoded at a time, roughly

Wanted = Callable[[str], bool]


@dataclass
class Chunk:
    """A chunk holds some logged rows under the log's own column names, and is small enough to decode at once."""

    rows: pa.Table | list[dict[str, Any]]
    positions: NDArray[np.int64]  # of each row in its input split, from 1
    share: float = 1.0  # of the input split's stored bytes or rows, read by now; sizes the exchanges
    unreadable: list[tuple[int, str]] = field(default_factory=list)  # position and text
    extent: int = 0  # the last position used so far, where the next input split `continues`
    untyped: bool = False  # every cell is text, as in CSV
    split: str | None = None  # one of `Source.splits`
    notices: list[str] = field(default_factory=list)
    filler: int = 0  # stored rows that only close an episode and hold nothing true, which the ledger counts as closing
    size: int = 0  # the bytes that the rows take in memory, roughly, if they are dicts
    skipped: int = 0  # stored rows that the format's own reader passes over, which the ledger counts as filtered
    ends_mid_line: bool = False  # the last unreadable line ends its file and has no line break

    def __post_init__(self) -> None:
        if isinstance(self.rows, pa.Table) and not self.untyped:
            load_pandas_for(self.rows.schema)


@dataclass(frozen=True)
class InputSplit(ABC):
    """An input split is a part of the input that one task reads alone. It is pickled, so it holds no open file."""

    unit: ClassVar[str] = "row"  # what a position counts
    is_native: ClassVar[bool] = False  # `chunks` is safe in threads, and mostly runs without Python's global lock
    knows_rows: ClassVar[bool] = False  # `_row` is a row's position less one, or is a column of the chunks

    path: str
    size: int  # in bytes, as stored
    name: str = field(default="data", kw_only=True)  # `_file`, which is the path below the input's root
    number: int = field(default=-1, kw_only=True)  # among the build's input splits, once a task reads it
    first_row: int = field(default=0, kw_only=True)  # likewise: the `_row` at which it begins, if that is counted
    continues: bool = field(default=False, kw_only=True)  # positions go on from those of the input split before
    constants: dict[str, str] = field(default_factory=dict, kw_only=True)  # columns given by folders: ds=...

    @abstractmethod
    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        """Yield the rows in order. Columns that are not `wanted` may be left out."""

    def place(self, position: int) -> str:
        """Say where a row is, for an error message."""
        return f"{self.path}, {self.unit} {position}"


@dataclass(frozen=True)
class Source:
    """A source is an opened input, divided into input splits."""

    format: str
    input_splits: Sequence[InputSplit] = ()
    defaults: dict[str, Any] = field(default_factory=dict)  # spec keys that the format implies; the user's win
    splits: tuple[str, ...] = ()  # the source's own, used unless the spec gives others
    notices: list[str] = field(default_factory=list)
    frame: Any = None  # a Spark frame, which the engine reads in place of `input_splits`; those are then its sample
    lookups: dict[str, "Source"] = field(default_factory=dict, kw_only=True)  # the tables of the main log, by name
    pieces: InitVar[Sequence[InputSplit]] = ()

    def __post_init__(self, pieces: Sequence[InputSplit]) -> None:
        object.__setattr__(self, "input_splits", self.input_splits or pieces)


# Programs written for the first release say "piece" for an input split.
Piece = InputSplit
Source.pieces = property(lambda source: source.input_splits)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class InTable:
    """This names the Delta or Iceberg table that a file belongs to, which decides what its rows and columns are."""

    format: str
    root: str
    input_splits: Callable[["File"], list[InputSplit]]


@dataclass(frozen=True)
class File:
    """This describes one file of the input as it was listed."""

    path: str  # absolute, or a URI; `rlprep.storage.open_file` opens it
    size: int
    root: str  # the folder that the user named, or else the one that holds the file
    modified: int = 0  # in nanoseconds; for a table's file, a digest of its columns and deletes
    table: InTable | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        """Return the path below `root`."""
        return self.path[len(self.root) :].lstrip("/")


# Looks at the input's files and returns their source, or None if they are not of its format.
Opener = Callable[[list[File], Spec], Source | None]
