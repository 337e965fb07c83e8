"""In Delta and Iceberg tables, and in the sinks of Spark streams, metadata says which rows count.

Recognizing one takes no library. Each format's own is imported when a table of that format is opened.
"""

import re
from dataclasses import dataclass, field

from pyarrow import fs

from rlprep.errors import InputError, require
from rlprep.pipelines.sources.locations import ask_each, info_of, is_glob, is_visible, parts_of
from rlprep.pipelines.sources.tables.iceberg_versions import METADATA_FILE, current_metadata
from rlprep.pipelines.sources.tables.snapshot import Snapshot
from rlprep.storage import Folder

# By format: the folder that marks a table, and what one of its entries must be named if the folder's name is common.
# Where a table has the metadata of several formats, the first is taken, since the others are made from it.
_MARKS = {
    "hudi": (".hoodie", None),
    "paimon": ("schema", re.compile(r"schema-\d+")),
    "delta": ("_delta_log", None),
    "iceberg": ("metadata", METADATA_FILE),
    "sink": ("_spark_metadata", None),
}
_DENIED = re.compile(r"(access|permission)[ _]?denied|HTTP status 403", re.IGNORECASE)
MARKERS = frozenset(marker for marker, _ in _MARKS.values())
VERSIONED = ("delta", "iceberg")  # these can be named in input.format


@dataclass(frozen=True)
class Table:
    format: str
    root: str
    metadata_file: str | None = None  # of Iceberg, where the user names one


@dataclass
class Tables:
    """This recognizes and opens tables. Each is opened once, so that all its paths in a build see one version."""

    preferred: str = "auto"  # the format to take where a table has several
    _known: dict[str, Table | None] = field(default_factory=dict)
    _opened: dict[Table, Snapshot] = field(default_factory=dict)

    def at(self, folder: str) -> Table | None:
        if folder not in self._known:
            formats = sorted(_MARKS, key=lambda name: name != self.preferred)
            infos = ask_each(info_of, [f"{folder}/{_MARKS[name][0]}" for name in formats])
            marked = (name for name, info in zip(formats, infos, strict=True) if info.type == fs.FileType.Directory)
            self._known[folder] = next((Table(name, folder) for name in marked if _is_confirmed(name, folder)), None)
        return self._known[folder]

    def around(self, location: str) -> Table | None:
        """Return the nearest table at or above a location. A hidden folder in a table is no part of it."""
        parts = parts_of(location)
        if len(parts) > 2 and parts[-2] == "metadata" and METADATA_FILE.fullmatch(parts[-1]) and not is_glob(parts[-1]):
            return Table("iceberg", "/".join(parts[:-2]), location)
        for depth in range(len(parts), 2 if "://" in location else 1, -1):
            try:
                if table := self.at("/".join(parts[:depth])):
                    return table
            except OSError as error:
                if not _DENIED.search(str(error)):  # the user need have no right to look above the logs
                    raise
            if not is_visible(parts[depth - 1]):
                break
        return None

    def open(self, table: Table, version: int | None) -> Snapshot:
        if table not in self._opened:
            self._opened[table] = _open(table, version)
        return self._opened[table]


def _is_confirmed(name: str, folder: str) -> bool:
    marker, entry = _MARKS[name]
    return entry is None or any(map(entry.fullmatch, Folder(folder).entries(marker)))


def _open(table: Table, version: int | None) -> Snapshot:
    if table.format == "delta":
        from rlprep.pipelines.sources.tables.delta import DeltaSnapshot

        return DeltaSnapshot(table.root, version)
    if table.format == "sink":
        from rlprep.pipelines.sources.tables.spark_sink import SinkSnapshot

        return SinkSnapshot(table.root)
    if table.format == "iceberg":
        require("pyiceberg", "iceberg")
        from rlprep.pipelines.sources.tables.iceberg import IcebergSnapshot

        metadata_file, notices = (table.metadata_file, []) if table.metadata_file else current_metadata(table.root)
        return IcebergSnapshot(table.root, metadata_file, version, notices)
    raise InputError(
        f"{table.root} is a {table.format.title()} table, which rlprep cannot read: its files also hold deleted and "
        "outdated rows.\nExport its rows to Parquet, or pass it to rlprep.build as a Spark frame."
    )
