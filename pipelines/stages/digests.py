"""A digest is a hash of a whole row. It tells a repeat from a conflict, and gives an id to a row that has none."""

import numpy as np
import pyarrow as pa

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.decode.vocabulary import HASHED, Token
from rlprep.pipelines.kernels.hashing import combine, hash_values, left_out_codes, mix, salt
from rlprep.pipelines.kernels.packed import unpack
from rlprep.pipelines.kernels.references import gathered
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import (
    Hashes,
    is_list,
    is_valid,
    places,
    sums,
    unlist,
)
from rlprep.pipelines.stages.episode_filter import FILTER_COLUMN
from rlprep.pipelines.stages.packing import Packing

# These columns say where a row came from or how far its episode has come, and not what it holds.
_BOOKKEEPING = ("id", "piece", "position", "file", "unit", "number_ns", "time_ns", "through", "offset", "placed")


def digests(
    packing: Packing, rows: EpisodeRows, tokens: Tokens, seed: int, with_time: bool = False, lasting: bool = False
) -> Hashes:
    """Hash each row's mapped values. A column that is null or unset counts as no column.

    A `lasting` hash is the same before and after the transform is fixed.
    """
    total = np.zeros(len(rows), np.uint64)
    for name in rows.columns if len(rows) else ():
        is_unmapped = name in _BOOKKEEPING or name.startswith(FILTER_COLUMN)
        if is_unmapped or (name in ("time", packing.logged_time) and not with_time):
            continue
        if space := packing.spaces.get(name):
            names = np.array(
                [salt(seed, name, own.removesuffix(HASHED), text) for own, text in tokens[space]], np.uint64
            )
            _as_if_left_out(names, tokens[space], set() if lasting else packing.known[space], seed, name)
            total += _hash_packed(gathered(rows[name]), names, salt(seed, name))
        else:
            hashes = hash_values(rows[name], salt(seed, name))
            total += hashes * rows.values(name, False) if name in ("terminated", "truncated") else hashes
    return mix(total)


def _as_if_left_out(names: Hashes, tokens: list[Token], kept: set[str] | None, seed: int, column: str) -> None:
    """A string feature outside the transform is decoded as a number, but earlier days hashed its category."""
    hashed = {name.removesuffix(HASHED) for name, _ in tokens if name.endswith(HASHED)}
    keys = [
        key
        for key, (name, text) in enumerate(tokens)
        if text is not None and (name in hashed or (kept is not None and name not in kept))
    ]
    if keys:
        codes = left_out_codes(pa.array([tokens[key][1] for key in keys], pa.string())).view(np.uint32)
        names[keys] = np.array([salt(seed, column, tokens[key][0], None) for key in keys], np.uint64)
        names[keys] += codes.astype(np.uint64) - np.float32(1).view(np.uint32)


def _hash_packed(array: pa.Array, names: Hashes, seed: int) -> Hashes:
    if is_list(array.type):
        counts, items = unlist(array)
        hashes = combine(_hash_packed(items, names, seed), places(counts))
    else:
        counts, entries = unpack(array)
        hashes = names.take(entries["key"])
        hashes += (entries["value"] + np.float32(0)).view(np.uint32)
        hashes = mix(hashes)
    return mix(sums(hashes, counts) + np.uint64(seed)) * is_valid(array)
