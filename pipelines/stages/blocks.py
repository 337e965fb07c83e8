"""A block is a table that passes between stages, labelled with its kind and the names that the sample lacked."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import orjson
import pyarrow as pa

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.decode.vocabulary import Vocabulary
from rlprep.pipelines.kernels.packed import entries_in, entries_of, pack, unpack
from rlprep.pipelines.kernels.segments import Ints, Segments, is_list, is_valid, lists, unlist
from rlprep.pipelines.stages.packing import Packing

Block: TypeAlias = bytes | pa.Buffer
Keyed = tuple[int, Block]
_SLICE_BYTES = 24 << 20


@dataclass(frozen=True)
class Merged:
    tables: dict[str, pa.Table]  # by kind, each column in one piece
    tokens: Tokens


def label(packing: Packing, kind: str, tokens: Tokens | None = None) -> dict[str, bytes]:
    further = {space: own[len(packing.tokens[space]) :] for space, own in (tokens or {}).items()}
    return {"kind": kind.encode(), "further": orjson.dumps(further)}


def dump(table: pa.Table, metadata: dict[str, bytes] | None = None, compression: str | None = None) -> pa.Buffer:
    table = table.replace_schema_metadata(metadata) if metadata else table
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()


def dump_alone(packing: Packing, kind: str, table: pa.Table, tokens: Tokens) -> pa.Buffer:
    """Encode a table for a later build, which shares no vocabulary with this one, with the names that it uses."""
    used: Tokens = {}
    for space, own in tokens.items():
        names = [name for name in packing.columns_of(space) if name in table.column_names]
        is_used = np.zeros(len(own), bool)
        for name in names:
            is_used[entries_in(table[name].combine_chunks())[1]["key"]] = True
        used[space] = [own[key] for key in np.flatnonzero(is_used)]
        table = _renumbered(table, names, np.cumsum(is_used) - 1)
    return dump(table, {"kind": kind.encode(), "tokens": orjson.dumps(used)}, "zstd")


def cut(
    keys: Ints, rows_at: Callable[[Ints], pa.Table], row_bytes: float, metadata: dict[str, bytes]
) -> Iterator[Keyed]:
    """Cut rows into blocks by key. They are gathered a slice at a time, which bounds memory and block size."""
    order = np.argsort(keys.astype(np.uint16) if keys.max(initial=0) < 2**16 else keys, kind="stable")
    size = max(int(_SLICE_BYTES / max(row_bytes, 1)), 1)
    for start in range(0, len(order), size):
        index = order[start : start + size]
        table, runs = rows_at(index).replace_schema_metadata(metadata), Segments(keys[index])
        for first, length in zip(runs.starts.tolist(), runs.lengths.tolist(), strict=True):
            yield int(keys[index[first]]), dump(table.slice(first, length))


def merge(packing: Packing, blocks: Iterable[Block]) -> Merged:
    """Join blocks into one table for each kind, under one vocabulary."""
    vocabularies = {space: Vocabulary(shared) for space, shared in packing.tokens.items()}
    parts = defaultdict(list)
    options = pa.ipc.IpcReadOptions(use_threads=False)
    for block in blocks:
        table = pa.ipc.open_stream(block, options=options).read_all()
        metadata = table.schema.metadata
        is_alone = b"tokens" in metadata
        for space, tokens in orjson.loads(metadata[b"tokens" if is_alone else b"further"]).items():
            shared = 0 if is_alone else len(packing.tokens[space])
            keys = [vocabularies[space].key(*token) for token in tokens]
            if keys != list(range(shared, shared + len(keys))):
                table = _renumbered(table, packing.columns_of(space), np.concatenate([np.arange(shared), keys]))
        parts[metadata[b"kind"].decode()].append(table)
    tables = {kind: pa.concat_tables(parts.pop(kind)).combine_chunks() for kind in list(parts)}
    return Merged(tables, {space: vocabulary.tokens for space, vocabulary in vocabularies.items()})


def _renumbered(table: pa.Table, names: Iterable[str], keys: Ints) -> pa.Table:
    def renumber(array: pa.Array) -> pa.Array:
        if is_list(array.type):
            counts, items = unlist(array)
            return lists(renumber(items), counts, is_valid(array))
        counts, entries = unpack(array)
        return pack(counts, entries_of(keys.take(entries["key"]), entries["value"]), is_valid(array))

    for name in names:
        if name in table.column_names:
            table = table.set_column(table.column_names.index(name), name, renumber(table[name].combine_chunks()))
    return table
