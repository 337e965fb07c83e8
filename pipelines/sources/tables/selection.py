"""A location names all the live files of a table, some of its partitions, or the files that match a glob."""

from collections.abc import Sequence
from urllib.parse import quote

import xxhash

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.base import File, InTable
from rlprep.pipelines.sources.hive import hive_values
from rlprep.pipelines.sources.locations import (
    Pattern,
    ask_each,
    covers,
    info_of,
    is_glob,
    is_match,
    parts_of,
    remainders,
)
from rlprep.pipelines.sources.tables import Table
from rlprep.pipelines.sources.tables.snapshot import DataFile, Snapshot
from rlprep.transform.values import fold


class Selection:
    """A selection is the part of one table that a location names."""

    def __init__(self, table: Table, location: str) -> None:
        self.table, self._location = table, location
        self._patterns = {()} if table.metadata_file else remainders(parts_of(location), parts_of(table.root))
        self.is_whole = any(rest in ((), ("*",), ("**",), ("**", "*")) for rest in self._patterns)
        self.partition = next(filter(None, map(_partition_named, sorted(self._patterns))), {})

    def among(self, files: Sequence[DataFile]) -> list[DataFile]:
        return [file for file in files if self.is_whole or self._is_named(file)]

    def _is_named(self, file: DataFile) -> bool:
        if self.partition and self._is_in_partition(file):
            return True
        return any(covers(rest, name) for name in self._names(file) for rest in self._patterns)

    def _is_in_partition(self, file: DataFile) -> bool:
        """Decide by the metadata, since a table need not keep a partition's files in a folder of that name."""
        values = {fold(name): value for name, value in file.partition.items()}
        for name in self.partition:
            if fold(name) not in values:
                raise InputError(
                    f'{self._location} names a partition, and {file.path} is not partitioned by "{name}", but by '
                    f"{listing(file.partition) or 'nothing'}.\nName a partition column, as in {self.table.root}/"
                    f"{next(iter(file.partition), 'day')}={{ds}}, or build the whole table without --date."
                )
        return all(is_match(values[fold(name)], value) for name, value in self.partition.items())

    def _names(self, file: DataFile) -> list[Pattern]:
        """Return where the file would lie in Hive's layout, and where it does lie if that is within the table."""
        folders = (f"{name}={quote(value, safe=' ')}" for name, value in file.partition.items())
        inside = file.path.removeprefix(f"{self.table.root}/")
        return [(*folders, file.path.rpartition("/")[2]), *([parts_of(inside)] if inside != file.path else [])]


def _partition_named(rest: Pattern) -> dict[str, str]:
    """Return the values in a path such as `data/ds=2026-03-01/*.parquet`, if it chooses by nothing else."""
    folders = [part for part in rest[rest[:1] == ("data",) :] if part not in ("*", "**", "*.parquet")]
    values = hive_values("/".join(folders))
    is_plain = len(values) == len(folders) and not any(is_glob(name) for name in values)
    return values if is_plain else {}


def live_files(table: Table, snapshot: Snapshot, chosen: Sequence[DataFile], root: str) -> list[File]:
    """Return the chosen files as files of the input, each of which knows how its live rows are read."""
    files, of_columns = [], 0
    infos = ask_each(info_of, [file.path for file in chosen])
    for file, info, live in zip(chosen, infos, snapshot.live_rows(chosen), strict=True):
        if not info.is_file:
            raise InputError(
                f"{file.path} does not exist, though the table {table.root} lists it.\n"
                "Restore it. If it was vacuumed, set input.version to a later version."
            )
        if live is None:
            files.append(File(file.path, info.size, root, info.mtime_ns or 0))
            continue
        of_columns = of_columns or xxhash.xxh3_64_intdigest(repr(live.columns).encode())
        digest = live.digest(of_columns)
        files.append(File(file.path, info.size, root, digest, InTable(table.format, table.root, live.input_splits)))
    return files
