"""This module reads the files that an erasure must change, and writes the ones that take their place."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import pyarrow as pa
import xxhash

from rlprep.errors import InputError
from rlprep.pipelines.codecs.parquet.pages import Part
from rlprep.pipelines.publishing.commit import Publication
from rlprep.schemas.manifest import Shard
from rlprep.storage import Folder


@dataclass(frozen=True)
class Erased:
    """This tells what became of one file."""

    old: Shard
    new: Shard | None  # `old` itself if it held nothing to forget, and None if no row is left
    ids: set[str] = field(default_factory=set)  # of the rows that went
    counts: Counter[str] = field(default_factory=Counter)  # of those rows, such as by reason, as the ledger needs them
    keys: set[str] = field(default_factory=set)  # by which rewards would have found them

    @property
    def rows(self) -> int:
        return self.old.rows - (self.new.rows if self.new else 0)


def read_whole(folder: Folder, shard: Shard) -> bytes:
    """Return a file's bytes. A damaged file is refused, since its successor's checksum would hide the damage."""
    try:
        data = folder.read(shard.path)
    except FileNotFoundError:
        data = b""
    if xxhash.xxh3_128_hexdigest(data) != shard.checksum:
        again = f"build again with --date {shard.day}" if shard.day else "build the dataset again"
        raise InputError(f"{folder.locate(shard.path)} is missing or damaged.\nRestore it or {again}, then forget.")
    return data


def stored_ids(folder: Folder, shard: Shard) -> pa.ChunkedArray:
    """Decode only the ids of a file of carried or seen rows."""
    data = read_whole(folder, shard)
    place = pa.ipc.open_stream(data).schema.get_field_index("id")
    options = pa.ipc.IpcReadOptions(included_fields=[place], use_threads=False)
    return pa.ipc.open_stream(data, options=options).read_all()["id"]


def write_successor(into: Publication, old: Shard, rows: int, parts: Iterable[Part]) -> Shard:
    """Store the file that replaces a shard. It keeps the shard's number, and so its place in the mirror's order."""
    checksum, sizes = xxhash.xxh3_128(), []

    def hashed() -> Iterable[Part]:
        for part in parts:
            checksum.update(part)
            sizes.append(len(part))
            yield part

    stem, *_, suffix = old.path.rpartition("/")[2].split(".")
    path = "/".join(filter(None, (into.directory, old.table, old.split, old.day, f"{stem}.{suffix}")))
    into.folder.write_parts(path, hashed())
    return replace(old, path=path, rows=rows, bytes=sum(sizes), checksum=checksum.hexdigest())
