"""This finds the files of a published dataset that is a build's input. A manifest names them."""

import re

from rlprep.errors import InputError
from rlprep.pipelines.sources.base import File
from rlprep.pipelines.sources.locations import ask_each, info_of, is_glob
from rlprep.schemas.manifest import VERSIONS, list_versions, manifest_path, read_manifest, require_table
from rlprep.storage import Folder

MANIFEST = re.compile(rf"/{VERSIONS}/(\d{{8}})\.json$")


def is_dataset(location: str) -> bool:
    return not (is_glob(location) or "\0" in location) and bool(list_versions(Folder(location)))


def dataset_files(location: str, version: int | None) -> tuple[int, list[File]]:
    """Return the given version, or else the newest, and its files: the manifest and the episodes table's shards."""
    folder = Folder(location)
    manifest = read_manifest(folder, version)
    if "episodes" not in manifest.schemas and not manifest.runs[0].day:
        raise InputError(
            f"{folder} is a published dataset with no episodes table, and only that holds the raw values.\n"
            'Build it from its logs again with: --set "output.tables=[transitions, episodes]"'
        )
    require_table(folder, manifest, "episodes")
    names = [manifest_path(manifest.version), *(shard.path for shard in manifest.shards_of("episodes"))]
    paths = list(map(folder.locate, names))
    files = []
    for path, info in zip(paths, ask_each(info_of, paths), strict=True):
        if not info.is_file:
            raise InputError(f"{path} is missing, though the dataset's manifest names it.\nCopy the dataset again.")
        files.append(File(path, info.size, folder.location, info.mtime_ns or 0))
    return manifest.version, files


def refuse_datasets(files: list[File]) -> None:
    """Refuse a dataset's files where plain logs or tables are read."""
    if root := next((file.root for file in files if MANIFEST.search(file.path)), None):
        raise InputError(
            f"{root} is a published dataset, which only input.path can name, with input.format left out.\n"
            "To read one of its tables as plain Parquet, name the table's folder."
        )
