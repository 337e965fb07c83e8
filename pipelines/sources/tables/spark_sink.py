"""This opens the folder of a Spark streaming query, whose `_spark_metadata` lists each committed batch's files."""

import json
import re
from collections.abc import Sequence
from urllib.parse import unquote

from rlprep.pipelines.codecs.damage import entry
from rlprep.pipelines.sources.hive import hive_values
from rlprep.pipelines.sources.locations import ask_each, is_visible
from rlprep.pipelines.sources.tables.snapshot import DataFile, Snapshot, location_of, reading_metadata
from rlprep.storage import Folder, open_file


class SinkSnapshot(Snapshot):
    def __init__(self, root: str) -> None:
        with reading_metadata(f"the Spark streaming sink {root}"):
            committed = _committed(Folder(f"{root}/_spark_metadata"))
        present = {name for name in Folder(root).files() if all(map(is_visible, name.split("/")))}
        names = {_name_below(root, path, present) for path in committed}
        self.files = [DataFile(f"{root}/{name}", hive_values(name.rpartition("/")[0])) for name in sorted(names)]
        others = len(present - names)
        self.notices = [f"files that the Spark stream has not committed to {root} are not read: {others:,}"] * bool(
            others
        )

    def live_rows(self, files: Sequence[DataFile]) -> list[None]:
        return [None] * len(files)


def _committed(log: Folder) -> set[str]:
    """Return the committed paths. A compact file repeats all the batches before it, which Spark may remove."""
    batches = {int(match[1]): name for name in log.entries() if (match := re.fullmatch(r"(\d+)(\.compact)?", name))}
    first = max((number for number, name in batches.items() if name.endswith(".compact")), default=0)
    numbers = range(first, max(batches, default=-1) + 1)
    if (lacking := next((number for number in numbers if number not in batches), None)) is not None:
        raise ValueError(f"_spark_metadata lacks batch {lacking}")
    paths: set[str] = set()
    for entries in ask_each(_entries, [log.locate(batches[number]) for number in numbers]):
        for action, path in entries:
            (paths.discard if action == "delete" else paths.add)(path)
    return paths


def _entries(location: str) -> list[tuple[str, str]]:
    with open_file(location) as file:
        version, *lines = file.read().decode().split("\n")
    if version.strip() != "v1":
        raise ValueError(f"{location} is of the log version {version[:20]!r}, and rlprep reads v1")
    entries = [json.loads(line) for line in lines if line.strip()]
    files = (each for each in entries if not entry(each, "isDir", default=False))
    return [(entry(each, "action", default="add"), location_of(unquote(entry(each, "path", str)))) for each in files]


def _name_below(root: str, path: str, present: set[str]) -> str:
    """Return a logged path relative to the sink's folder, which may since have been moved, copied or mounted."""
    if path.startswith(f"{root}/"):
        return path[len(root) + 1 :]
    parts = path.split("/")
    endings = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((name for name in endings if name in present), parts[-1])
