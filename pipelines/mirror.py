"""The newest version's files, under the plain names that other tools read."""

import re
from contextlib import suppress

from rlprep.pipelines.card import dataset_card
from rlprep.schemas.manifest import Manifest, Shard, list_versions, read_manifest
from rlprep.schemas.tables import TABLES
from rlprep.storage import Folder


def mirror_name(shard: Shard) -> str:
    """It holds the build's id, so a file of that name and size is the right one."""
    _, directory, *_, file = shard.path.split("/")
    day = f"ds={shard.day}/" if shard.day else ""
    return f"{shard.table}/split={shard.split}/{day}{file.removesuffix('.parquet')}-{directory[9:]}.parquet"


def mirror_differences(folder: Folder, manifest: Manifest) -> tuple[list[str], dict[str, Shard], dict[str, bytes]]:
    """The shards to remove, the shards to add, and the small files to rewrite."""
    wanted = {mirror_name(shard): shard for shard in manifest.shards if shard.table in TABLES}
    found = {
        name: size
        for table in TABLES
        for name, size in folder.files(table).items()
        if re.search(r"/part-.*\.parquet$", name)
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
    """Again and again until it matches the newest manifest, which another build may have replaced meanwhile."""
    mirrored = None
    while (newest := list_versions(folder)[-1]) != mirrored:
        stale, missing, small = mirror_differences(folder, read_manifest(folder, newest))
        # Removing first means that a reader may miss rows for a moment, but never sees one twice.
        for name in stale:
            with suppress(FileNotFoundError):
                folder.delete(name)
        for name, shard in missing.items():
            with suppress(FileExistsError):
                folder.link(shard.path, name)
        for name, data in small.items():
            folder.write(name, data)
        mirrored = newest
