"""This finds the files of a log. Where a path leads into a table, it finds only the table's live files."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import takewhile

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.base import File
from rlprep.pipelines.sources.datasets import dataset_files, is_dataset
from rlprep.pipelines.sources.locations import Listing, covers, is_glob, list_location, parts_of
from rlprep.pipelines.sources.tables import MARKERS, VERSIONED, Table, Tables
from rlprep.pipelines.sources.tables.selection import Selection, live_files
from rlprep.schemas.manifest import VERSIONS
from rlprep.storage import Folder

_TABLE_FILE = re.compile(r"\.(parquet|orc|avro|bin|puffin|metadata\.json)$")


@dataclass(frozen=True)
class Found:
    files: list[File]  # each once, in name order
    root: str  # the deepest folder that holds all the paths, before any glob or day
    notices: list[str]
    version: int | None = None  # of the table or dataset that was read, if there is only one


@dataclass
class Search:
    """A search finds the files of one log, and collects notices about what it leaves out."""

    leave_out: Sequence[str | None] = ()  # files and folders, such as the output
    other_log: Sequence[str] = ()  # its paths, which may lie among this log's files
    day: date | None = None
    version: int | None = None
    tables: Tables = field(default_factory=Tables)
    _notices: list[str] = field(default_factory=list)
    _versions: dict[str, int | None] = field(default_factory=dict)  # by the root of each table and dataset read

    def find(self, locations: Sequence[str]) -> Found:
        """Return the files that the locations name, except for hidden files and those that begin with `_`."""
        found: dict[str, File] = {}
        roots = []
        for given in locations:
            location = self._on_the_day(given)
            listed = self.listing_of(location)
            if not listed.exists:
                raise self._absent(given, location)
            if f"{listed.base}/{VERSIONS}" in listed.met and is_dataset(location):
                listed.files = self._published(listed.base)
            found |= {file.path: file for file in listed.files}
            roots += [listed.base, *([_before_the_day(given)] if self.day else [])]
        self._check_version(locations)
        files = self._without_others([found[path] for path in sorted(found)], locations)
        for folder in (posixpath.dirname(file.path) for file in files if file.path.endswith("/features.json")):
            if Folder(folder).entries(VERSIONS):
                raise InputError(
                    f"the input takes in {folder}, which is a published dataset.\n"
                    "Name only the logs or, to read its episodes, only the dataset."
                )
        version = next(iter(self._versions.values())) if len(self._versions) == 1 else None
        return Found(files, common_folder(roots), list(dict.fromkeys(self._notices)), version)

    def _on_the_day(self, location: str) -> str:
        if self.day:
            return (
                location.replace("{ds}", str(self.day))
                if "{ds}" in location
                else f"{location.rstrip('/')}/ds={self.day}"
            )
        if "{ds}" in location:
            raise InputError(f"{location} stands for one day's logs.\nGive --date, or put * in place of {{ds}}.")
        return location

    def _published(self, folder: str) -> list[File]:
        if folder in (place.rstrip("/") for place in self._apart):
            raise InputError(
                f"{folder} is both the input and the output, and a build would replace what it reads.\n"
                "Give another folder as --output."
            )
        self._versions[folder], files = dataset_files(folder, self.version)
        return files

    def _absent(self, given: str, location: str) -> InputError:
        if self.day and is_dataset(given):
            return InputError(
                f"{given} is a published dataset, which is read whole.\n"
                f"Leave out --date. To read only one of its days, set input.where: {{ds: [{self.day}]}}."
            )
        if self.day:
            return InputError(
                f"there is no input for {self.day}: {location} does not exist.\n"
                "Wait for it, or show where the day stands in the path, as in logs/dt={ds}."
            )
        return InputError(f"{location} does not exist.\nGive a file, a folder or a glob of logs.")

    def listing_of(self, location: str) -> Listing:
        """List one location, with each table's live files in place of those that lie in its folder."""
        if "\0" in location:
            return Listing(location)
        table = self.tables.around(location)
        if table is None and "://" not in location and (table := self.tables.around(os.path.realpath(location))):
            location = os.path.realpath(location)  # a link into a table
        if table and (selection := Selection(table, location)).is_whole:
            return Listing(table.root, True, self._live(selection, [], table.root))
        listed = list_location(location, MARKERS | {VERSIONS})
        for each in [table] if table else self._tables_below(listed):
            self._put_live_files(Selection(each, location), listed)
        return listed

    def _tables_below(self, listed: Listing) -> list[Table]:
        """Return the tables that a listing met. One that lies within another table's folder is not read."""
        tables: list[Table] = []
        for folder in sorted({posixpath.dirname(path) for path in listed.met}):
            outer = tuple(f"{root.rstrip('/')}/" for root in (*self._apart, *(each.root for each in tables)))
            if not f"{folder}/".startswith(outer) and (table := self.tables.at(folder)):
                tables.append(table)
        return tables

    def _put_live_files(self, selection: Selection, listed: Listing) -> None:
        """Replace the files that were listed within a table by those that the table says are live."""
        prefix = f"{selection.table.root}/"
        within = [file for file in listed.files if file.path.startswith(prefix)]
        is_sink = selection.table.format == "sink"
        is_reached = any(is_sink or _TABLE_FILE.search(file.path) for file in within)
        if not (is_reached or selection.is_whole or (selection.partition and not within)):
            return  # at most a plain log that someone keeps in the table's folder
        live = self._live(selection, within, listed.base)
        listed.files = [file for file in listed.files if not file.path.startswith(prefix)] + live
        listed.exists = listed.exists or bool(live)

    def _live(self, selection: Selection, listed: list[File], root: str) -> list[File]:
        table = selection.table
        snapshot = self.tables.open(table, self.version)
        if table.format in VERSIONED:
            self._versions[table.root] = snapshot.version
        self._notices += snapshot.notices
        chosen = selection.among(snapshot.files)
        dead = {file.path for file in listed}.difference(file.path for file in chosen)
        if dead and not selection.is_whole and table.format in VERSIONED:
            self._notices.append(f"files that are no live part of the table {table.root} are not read: {len(dead):,}")
        return live_files(table, snapshot, chosen, root)

    def _check_version(self, locations: Sequence[str]) -> None:
        roots = sorted(self._versions)
        if self.version is not None and len(roots) != 1:
            held = f"{len(roots)} tables: {listing(roots, 3)}" if roots else "no Delta or Iceberg table"
            raise InputError(
                f"input.version is the version of one table, and {listing(locations, 3)} holds {held}.\n"
                "Remove input.version, or name one table in input.path."
            )

    @property
    def _apart(self) -> list[str]:
        return [place.replace("{ds}", str(self.day)) for place in (*self.leave_out, *self.other_log) if place]

    def _without_others(self, files: list[File], locations: Sequence[str]) -> list[File]:
        folders = tuple(f"{place.rstrip('/')}/" for place in self._apart)
        files = [file for file in files if not f"{file.path}/".startswith(folders)]
        globs = [parts_of(each.replace("{ds}", "*")) for each in self.other_log if is_glob(each.replace("{ds}", "*"))]
        own = [
            file
            for file in files
            if file.path in locations or not any(covers(each, parts_of(file.path)) for each in globs)
        ]
        if not own or len(own) == len(files):  # if the globs match every file, one log holds both steps and rewards
            return files
        self._notices.append(f"files that match rewards.path are not read as steps: {len(files) - len(own):,}")
        return own


def find_files(locations: str | Sequence[str], leave_out: Sequence[str | None] = ()) -> list[File]:
    """Return each file that the locations name, once and in name order, except for those in `leave_out`."""
    return Search(leave_out).find([locations] if isinstance(locations, str) else locations).files


def common_folder(folders: Sequence[str]) -> str:
    shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*map(parts_of, folders), strict=False))
    return "/".join(parts[0] for parts in shared)


def _before_the_day(location: str) -> str:
    return location.partition("{ds}")[0].rpartition("/")[0] if "{ds}" in location else location
