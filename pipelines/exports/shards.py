"""This module cuts a stream of records into numbered files of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TypeVar

SHARD_BYTES = 128 << 20

Item = TypeVar("Item")


def by_size(items: Iterable[Item], size: Callable[[Item], int], limit: int) -> Iterator[Iterator[Item]]:
    """Group items into consecutive runs, each of which ends with the item that brings its size to `limit`."""
    run, filled = 0, 0

    def run_of(item: Item) -> int:
        nonlocal run, filled
        if filled >= limit:
            run, filled = run + 1, 0
        filled += size(item)
        return run

    return (group for _, group in groupby(items, run_of))


def number_shards(paths: list[Path], pattern: str) -> list[str]:
    """Rename files by `pattern`, with a number such as 00000-of-00002, and return their new names."""
    names = [pattern.format(f"{index:05}-of-{len(paths):05}") for index in range(len(paths))]
    for path, name in zip(paths, names, strict=True):
        path.rename(path.with_name(name))
    return names
