"""A block is a table that passes between stages.

Its metadata gives the kind of its rows, such as steps, rewards or transitions. The keys of its packed entries stand for
*tokens*, which are names of features or actions. There is one list of tokens for states and one for actions, and each
is called a space. All tasks begin with the sample's tokens, and a block's metadata lists those that its task has added.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import orjson
import pyarrow as pa

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.decode.vocabulary import Vocabulary
from rlprep.pipelines.kernels.packed import entries_in, entries_of, pack, unpack
from rlprep.pipelines.kernels.references import gathered, with_references, without_references
from rlprep.pipelines.kernels.segments import Ints, Segments, is_list, is_valid, lists, unlist
from rlprep.pipelines.stages.packing import Packing

Block: TypeAlias = pa.Table
Keyed = tuple[int, Any]  # a block under its bucket or shard, or the task's `Stats` under the key STATS
_SLICE_BYTES = 64 << 20
_LARGE_BLOCK_BYTES = 512 << 10
_READING = pa.ipc.IpcReadOptions(use_threads=False)


@dataclass(frozen=True)
class Merged:
    tables: dict[str, pa.Table]  # by kind, with each column in one array, and references to the packed rows
    tokens: Tokens


def label(packing: Packing, kind: str, tokens: Tokens | None = None) -> dict[str, bytes]:
    """Return a block's metadata, which lists the names that its task met beyond those of the sample."""
    further = {space: own[len(packing.tokens[space]) :] for space, own in (tokens or {}).items()}
    return {"kind": kind.encode(), "further": orjson.dumps(further)}


def kind_of(block: Block) -> str:
    return str(block.schema.metadata[b"kind"].decode())


def dump(block: Block, compression: str | None = None) -> pa.Buffer:
    """Encode a block as Arrow IPC, so that it can leave this process."""
    block, sink = without_references(block), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, block.schema, options=options) as writer:
        writer.write_table(block)
    return sink.getvalue()


def load(data: bytes | pa.Buffer) -> Block:
    """Open what `dump` has encoded, without a copy."""
    return pa.ipc.open_stream(data, options=_READING).read_all()


def dump_alone(packing: Packing, kind: str, table: pa.Table, tokens: Tokens) -> pa.Buffer:
    """Encode a table for a later build, which shares no vocabulary with this one, with the names that it uses."""
    used: Tokens = {}
    table = without_references(table)
    for space, own in tokens.items():
        names = [name for name in packing.columns_of(space) if name in table.column_names]
        is_used = np.zeros(len(own), bool)
        for name in names:
            is_used[entries_in(table[name].combine_chunks())[1]["key"]] = True
        used[space] = [own[key] for key in np.flatnonzero(is_used)]
        table = _renumbered(table, names, np.cumsum(is_used) - 1)
    return dump(table.replace_schema_metadata({"kind": kind.encode(), "tokens": orjson.dumps(used)}), "zstd")


def cut(
    keys: Ints, rows_at: Callable[[Ints], pa.Table], row_bytes: float, metadata: dict[str, bytes]
) -> Iterator[Keyed]:
    """Cut rows into blocks by key. `rows_at` gathers them a slice at a time, which bounds memory and block size.

    Large blocks keep any references to packed rows (see `kernels/references.py`). Small ones get copies instead,
    since copying for many blocks at once is much faster than doing it for each when it is spilled.
    """
    order = np.argsort(keys.astype(np.uint16) if keys.max(initial=0) < 2**16 else keys, kind="stable")
    size = max(int(_SLICE_BYTES / max(row_bytes, 1)), 1)
    for start in range(0, len(order), size):
        index = order[start : start + size]
        table, runs = rows_at(index).replace_schema_metadata(metadata), Segments(keys[index])
        if len(index) * row_bytes < len(runs.starts) * _LARGE_BLOCK_BYTES:
            table = without_references(table)
        for first, length in zip(runs.starts.tolist(), runs.lengths.tolist(), strict=True):
            yield int(keys[index[first]]), table.slice(first, length)


def merge(packing: Packing, blocks: Iterable[Block]) -> Merged:
    """Join blocks into one table for each kind, under one vocabulary. Packed rows stay where they are."""
    vocabularies = {space: Vocabulary(shared) for space, shared in packing.tokens.items()}
    parts = defaultdict(list)
    for table in blocks:
        metadata = table.schema.metadata
        is_alone = b"tokens" in metadata
        for space, tokens in orjson.loads(metadata[b"tokens" if is_alone else b"further"]).items():
            shared = 0 if is_alone else len(packing.tokens[space])
            keys = [vocabularies[space].key(*token) for token in tokens]
            if keys != list(range(shared, shared + len(keys))):
                table = _renumbered(table, packing.columns_of(space), np.concatenate([np.arange(shared), keys]))
        parts[kind_of(table)].append(table)
    tables = {kind: joined(parts.pop(kind), packing.spaces) for kind in list(parts)}
    return Merged(tables, {space: vocabulary.tokens for space, vocabulary in vocabularies.items()})


def joined(tables: list[pa.Table], referred_to: Iterable[str]) -> pa.Table:
    """Return one table with each column in one array, and with references in place of the packed columns named."""
    names, schema = set(referred_to), tables[0].schema
    if not all(table.schema.equals(schema) for table in tables):  # some blocks hold references already
        tables = [with_references(table, names) for table in tables]
    return with_references(pa.concat_tables(tables), names).combine_chunks()


def _renumbered(table: pa.Table, names: Iterable[str], keys: Ints) -> pa.Table:
    """Replace each key in these packed columns with the one that `keys` holds in its place."""

    def renumber(array: pa.Array) -> pa.Array:
        if is_list(array.type):
            counts, items = unlist(array)
            return lists(renumber(items), counts, is_valid(array))
        counts, entries = unpack(gathered(array))
        return pack(counts, entries_of(keys.take(entries["key"]), entries["value"]), is_valid(array))

    for name in names:
        if name in table.column_names:
            table = table.set_column(table.column_names.index(name), name, renumber(table[name].combine_chunks()))
    return table
