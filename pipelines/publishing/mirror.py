"""The mirror is a copy of the newest version's files, under the plain names that other tools read."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

from rlprep.errors import InputError
from rlprep.pipelines.publishing.card import dataset_card
from rlprep.schemas.manifest import Manifest, Shard, list_versions, read_manifest
from rlprep.schemas.tables import TABLES
from rlprep.storage import Folder
from rlprep.writers import DRAFT

_COPIES_AT_ONCE = 16
_ATTEMPTS = 3


def mirror_name(shard: Shard) -> str:
    """Return a shard's path in the mirror. It includes the build's id, so its name and size identify the shard."""
    _, directory, *_, file = shard.path.split("/")
    day = f"ds={shard.day}/" if shard.day else ""
    return f"{shard.table}/split={shard.split}/{day}{file.removesuffix('.parquet')}-{directory[9:]}.parquet"


def mirror_differences(folder: Folder, manifest: Manifest) -> tuple[list[str], dict[str, Shard], dict[str, bytes]]:
    """Return the files to remove, the shards to add and the small files to rewrite, so that the mirror matches."""
    wanted = {mirror_name(shard): shard for shard in manifest.shards if shard.table in TABLES}
    found = {
        name: size
        for table in TABLES
        for name, size in folder.files(table).items()
        if re.fullmatch(rf"part-.*\.parquet|{DRAFT}", name.rpartition("/")[2])
    }
    stale = [name for name, size in found.items() if name not in wanted or size != wanted[name].bytes]
    missing = {name: shard for name, shard in wanted.items() if found.get(name) != shard.bytes}
    small = {"features.json": folder.read(manifest.transform), "README.md": dataset_card(manifest).encode()}
    return (
        stale,
        missing,
        {name: data for name, data in small.items() if not folder.info(name).is_file or folder.read(name) != data},
    )


def refresh_mirror(folder: Folder) -> None:
    """Update the mirror until it matches the newest manifest, which another build may replace meanwhile."""
    mirrored, failures = None, 0
    while (newest := list_versions(folder)[-1]) != mirrored:
        try:
            _mirror(folder, read_manifest(folder, newest))
            mirrored = newest
        except (FileNotFoundError, InputError):
            # Another build may have cleared that version, or a draft or an empty folder that this one was using.
            failures += list_versions(folder)[-1] == newest
            if failures == _ATTEMPTS:
                raise


def _mirror(folder: Folder, manifest: Manifest) -> None:
    stale, missing, small = mirror_differences(folder, manifest)
    # Removing first means that a reader may miss rows for a moment, but never sees one twice.
    folder.delete_files([*stale, *(name for name in folder.entries() if re.fullmatch(DRAFT, name))])
    with ThreadPoolExecutor(1 if folder.is_local else _COPIES_AT_ONCE) as pool:
        list(pool.map(lambda name: folder.copy(missing[name].path, name, missing[name].bytes), missing))
    for name, data in small.items():
        folder.write(name, data)
    for emptied in sorted({str(parent) for name in stale for parent in PurePosixPath(name).parents[:-1]}, reverse=True):
        folder.delete_if_empty(emptied)
