"""This reads the example rows again, to show their values."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import pyarrow as pa

from rlprep.pipelines.diff.pairing import Example
from rlprep.pipelines.diff.versions import Version
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.tuning import load_pandas_for

_MOST_PARTS = 5  # of one column, such as features or pixels
_LONGEST_TEXT = 200


def describe_examples(
    sides: Sequence[Version], columns: list[str], examples: dict[str, list[Example]]
) -> dict[str, list[dict[str, Any]]]:
    """Give each example its split and day. A changed row also gets the `values` that differ, by their path."""

    @lru_cache(2)
    def read(side: int, shard: int, group: int) -> Arrays:
        load_pandas_for(sides[side].schema)
        return sides[side].read(sides[side].shards[shard], group)

    def describe(example: Example) -> dict[str, Any]:
        side, at, *_ = example.places[-1]
        shard = sides[side].shards[at]
        facts: dict[str, Any] = {"mdp_id": example.mdp_id, "sequence_number": example.sequence_number}
        facts |= {"split": shard.split, "day": shard.day}
        if len(example.places) == 2:
            rows = [(sides[side], read(side, at, group), row) for side, at, group, row in example.places]
            facts["values"] = {path: both for name in columns for path, both in _changes(name, rows)}
        return facts

    return {kind: list(map(describe, own)) for kind, own in examples.items()}


def _changes(name: str, rows: list[tuple[Version, Arrays, int]]) -> Iterator[tuple[str, dict[str, Any]]]:
    hashes, values = [0, 0], list[Any]([None, None])
    for side, (version, columns, row) in enumerate(rows):
        if name in version.columns:
            cell = pa.concat_arrays([columns[name].slice(row, 1)])
            hashes[side], values[side] = int(version.names.hashes(name, cell)[0]), version.names.value(name, cell)
    if hashes[0] != hashes[1]:
        parts = list(islice(_differing(name, *values), _MOST_PARTS)) or [
            (name, values[0], values[1])
        ]  # or only the types differ
        yield from ((path, {"before": _plain(before), "after": _plain(after)}) for path, before, after in parts)


def _differing(path: str, before: Any, after: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the path and both values of each innermost part that differs."""
    before, after = _as_map(before), _as_map(after)
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            if (key in before and key in after) or before.get(key) or after.get(key):  # a new feature's 0 is no change
                yield from _differing(f"{path}.{key}", before.get(key), after.get(key))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for place, pair in enumerate(zip(before, after, strict=True)):
            yield from _differing(f"{path}[{place}]", *pair)
    elif before != after and (before == before or after == after):  # NaN is unequal to itself
        yield path, before, after


def _as_map(value: Any) -> Any:
    """A map is stored as a list of its keys and values."""
    is_map = isinstance(value, list) and all(isinstance(each, dict) and [*each] == ["key", "value"] for each in value)
    return {str(each["key"]): each["value"] for each in value} if is_map and value else value


def _plain(value: Any) -> Any:
    """Return a value that is short, and that JSON can hold."""
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    text = str(value)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."
