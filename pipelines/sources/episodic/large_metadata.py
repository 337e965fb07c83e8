"""This module stores large episode metadata, such as a policy's weights, once per episode instead of on every step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import listing
from rlprep.infos import encode_info
from rlprep.pipelines.sources.episodic.episode import LARGE_METADATA, Episode
from rlprep.pipelines.sources.episodic.selection import names_in
from rlprep.pipelines.sources.episodic.trees import Path, grow, leaves
from rlprep.schemas.spec import Spec
from rlprep.transform.values import fold

LARGE_FIELD_BYTES = 2048  # a field up to this size is repeated whole
_SMALL_PART_BYTES = 256  # of a larger field, parts up to this size are still repeated


@dataclass(frozen=True)
class LargeMetadata:
    """This class moves large parts of episode metadata to the column `large_metadata`, as JSON on the first step."""

    paths: frozenset[Path] = frozenset()
    named: tuple[str, ...] = ()  # what the spec asks for on every step

    @classmethod
    def of(cls, sample: Iterable[Episode], spec: Spec) -> "LargeMetadata":
        """Choose the parts by their size in a sample of episodes."""
        # A stored spec keeps both `large_metadata` and the fields that it was taken from, and must rebuild as it was.
        names = names_in(spec, without=["keep"] if LARGE_METADATA in spec.columns.keep else [])
        chosen = cls(named=tuple(map(fold, names)))
        return replace(chosen, paths=frozenset(path for each in sample for path in chosen._large_parts(each.metadata)))

    @property
    def notices(self) -> list[str]:
        if not self.paths:
            return []
        return [
            f'{len(self.paths):,} large parts of the episode metadata are stored once, as JSON in "{LARGE_METADATA}" '
            f"on each episode's first step: {listing(sorted(map('.'.join, self.paths)), 8)}. "
            "To repeat one on every step instead, name it in columns.keep."
        ]

    def set_aside(self, episode: Episode, is_wanted: bool = True) -> Episode:
        """Return the episode with the chosen parts moved into their own column."""
        moved: dict[Path, Any] = {}
        metadata = {}
        for name, stored in episode.metadata.items():
            is_free = isinstance(stored, list)
            rest = self._without(stored[0] if is_free else stored, (name,), moved, is_free)
            if rest is not None or (is_free and stored[0] is None):
                metadata[name] = [rest] if is_free else rest
        missed = [
            f'The episode metadata "{path[0]}" is large only in later episodes, and is repeated on all their steps. '
            "To save the room, leave it out of columns.keep."
            for path in self._large_parts(metadata)
        ]
        if self.paths:
            metadata[LARGE_METADATA] = [encode_info(grow(moved)) if moved and is_wanted else None]
        return replace(episode, metadata=metadata, notices=[*episode.notices, *missed])

    def types(self, free: dict[str, pa.DataType]) -> dict[str, pa.DataType]:
        """Return the types of free-form metadata as they are once the chosen parts have moved."""
        left = {name: self._type_without(kind, (name,)) for name, kind in free.items()}
        own = {LARGE_METADATA: pa.string()} if self.paths else {}
        return {name: kind for name, kind in left.items() if kind is not None} | own

    def _without(self, value: Any, path: Path, moved: dict[Path, Any], is_free: bool) -> Any:
        if path in self.paths:
            if value is not None:
                moved[path] = value if is_free else value[0] if isinstance(value, np.ndarray) else value[0].as_py()
            return None
        if not isinstance(value, dict) or not any(each[: len(path)] == path for each in self.paths):
            return value
        parts = {name: self._without(part, (*path, str(name)), moved, is_free) for name, part in value.items()}
        return {name: part for name, part in parts.items() if part is not None} or None

    def _type_without(self, kind: pa.DataType, path: Path) -> pa.DataType | None:
        if path in self.paths or not pa.types.is_struct(kind):
            return None if path in self.paths else kind
        fields = [(field.name, self._type_without(field.type, (*path, field.name))) for field in kind]
        left = [(name, inner) for name, inner in fields if inner is not None]
        return pa.struct(left) if left else None

    def _large_parts(self, metadata: dict[str, Any]) -> Iterator[Path]:
        for name, stored in metadata.items():
            value = stored[0] if isinstance(stored, list) else stored
            if size_of(value) > LARGE_FIELD_BYTES:
                parts = ((tuple(map(str, path)), part) for path, part in leaves(value, (name,)))
                yield from (
                    path for path, part in parts if size_of(part) > _SMALL_PART_BYTES and not self._is_named(path)
                )

    def _is_named(self, path: Path) -> bool:
        dotted = fold(".".join(path))
        return any(fnmatchcase(f"{dotted}.", f"{name}.*") or name.startswith(f"{dotted}.") for name in self.named)


def size_of(value: Any) -> int:
    """Return roughly the bytes that an array, or any plain Python value, takes in a row."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return size_of(value.ravel().tolist())
    if isinstance(value, dict | list | tuple):
        return sum(map(size_of, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 8)
