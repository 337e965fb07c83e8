"""This gives RLlib's columns their roles, whichever form they were stored in."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.formats.rllib.packed import NotAnArray
from rlprep.pipelines.kernels.segments import Ints
from rlprep.pipelines.sources.base import CHUNK_BYTES, Chunk, InputSplit, Wanted
from rlprep.pipelines.sources.chunking import regrouped

# RLlib's name for each column that is renamed here.
RENAMED = {
    "observation": "obs",
    "next_observation": "new_obs",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminateds",
    "truncated": "truncateds",
}
REQUIRED = ("eps_id", "obs", "new_obs", "actions", "rewards")
_PROBABILITIES = ("action_prob", "action_logp")


def is_needed(name: str, wanted: Wanted) -> bool:
    """Tell whether to decode one of RLlib's columns."""
    is_role = name in (*RENAMED.values(), *_PROBABILITIES)
    return is_role or (name == "infos" and wanted("info")) or wanted(name)


def step_table(ids: pa.Array, numbers: Ints, logged: dict[str, pa.Array]) -> pa.Table:
    """Return the steps under the names of their roles, with RLlib's other columns beside them."""
    others, count = dict(logged), len(ids)
    columns = {"mdp_id": ids, "sequence_number": pa.array(numbers, pa.int64())}
    columns |= {role: others.pop(name, pa.nulls(count, pa.bool_())) for role, name in RENAMED.items()}
    if "action_logp" in others:  # it keeps a small probability that float32 rounds to 0
        logarithms = others["action_logp"].cast(pa.float64())
        with np.errstate(over="ignore"):
            probabilities = np.exp(logarithms.to_numpy(zero_copy_only=False))
        columns["action_probability"] = pa.array(probabilities, mask=np.asarray(logarithms.is_null()))
    elif "action_prob" in others:
        columns["action_probability"] = others["action_prob"]
    if "infos" in others:
        columns["info"] = others.pop("infos")
    return pa.table(columns | {name: column for name, column in others.items() if name not in columns})


def to_column(values: Any) -> pa.Array:
    """Return an array with a row for each step, or a dict or tuple of such, as a column of that shape and type."""
    if isinstance(values, dict | tuple):
        parts = values.items() if isinstance(values, dict) else enumerate(values)
        fields = {str(name): to_column(part) for name, part in parts}
        return pa.StructArray.from_arrays(list(fields.values()), list(fields))
    if not isinstance(values, np.ndarray) or not values.ndim or values.dtype.kind not in "biufU":
        raise NotAnArray("it holds something other than arrays of numbers")
    flat = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    return shaped(pa.array(flat), list(values.shape[1:]))


def shaped(flat: pa.Array, shape: list[int]) -> pa.Array:
    for size in reversed(shape):
        if size < 1:
            raise NotAnArray("it holds empty arrays")
        flat = pa.FixedSizeListArray.from_arrays(flat, size)
    return flat


def stacked(steps: list[Any]) -> Any:
    """Turn one value for each step into one array, or into a dict or tuple of them."""
    if steps and isinstance(steps[0], dict):
        return {name: stacked([step[name] for step in steps]) for name in steps[0]}
    if steps and isinstance(steps[0], list) and any(isinstance(part, np.ndarray | dict) for part in steps[0]):
        return tuple(stacked(list(part)) for part in zip(*steps, strict=True))
    return np.array(steps)


def infos_as_json(infos: Iterable[Any]) -> pa.Array:
    """What JSON cannot hold, such as a pickle, becomes null."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return pa.array([orjson.dumps(info, lambda _: None, options).decode() for info in infos], pa.string())


@contextmanager
def decoding(input_split: InputSplit, position: int, name: str) -> Iterator[None]:
    """Turn whatever is wrong with stored values into one error that says where they are."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, OSError, pa.ArrowException) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip().rstrip(".")
        remedy = (
            "Record arrays of numbers, with output_compress_columns=[]."
            if isinstance(error, NotAnArray)
            else "Copy the file again, or remove it from the input."
        )
        raise InputError(f"{input_split.place(position)}: {name} cannot be read: {cause}.\n{remedy}") from None


def in_chunks(parts: Iterable[tuple[pa.Table, int]], like: Chunk, share_before: float) -> Iterator[Chunk]:
    """Join the tables that one stored chunk gives, each with its position, into chunks of bounded size and one type."""
    held: list[tuple[pa.Table, int]] = []
    size = 0

    def flushed() -> Iterator[Chunk]:
        positions = np.repeat([position for _, position in held], [len(table) for table, _ in held])
        for rows in regrouped(pa.concat_tables([table for table, _ in held]).to_batches(), CHUNK_BYTES):
            own, positions = positions[: len(rows)], positions[len(rows) :]
            done = np.searchsorted(like.positions, own[-1], "right") / len(like.positions)
            share = share_before + (like.share - share_before) * float(done)
            yield replace(like, rows=rows.combine_chunks(), positions=own, share=share, unreadable=[])

    for table, position in parts:
        if held and (size > CHUNK_BYTES or table.schema != held[0][0].schema):
            yield from flushed()
            held, size = [], 0
        held.append((table, position))
        size += table.nbytes
    if held:
        yield from flushed()
    if like.unreadable or not held:
        yield replace(like, rows=[], positions=like.positions[:0])
