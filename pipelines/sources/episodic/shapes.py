"""This module records the shapes and types of a source's first episode, and holds the other episodes to them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.sources.episodic import freeform
from rlprep.pipelines.sources.episodic.episode import STEP_ROLES, Episode
from rlprep.pipelines.sources.episodic.selection import how_to_leave_out
from rlprep.pipelines.sources.episodic.trees import Leaf, Path, leaves, length


class Kind(NamedTuple):
    """A kind is the type and shape of one step's value in an array."""

    dtype: Any  # NumPy's for numbers, else Arrow's
    shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape) or ''}"

    @classmethod
    def of(cls, leaf: Leaf) -> Self:
        return cls(leaf.dtype, leaf.shape[1:]) if isinstance(leaf, np.ndarray) else cls(leaf.type)

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.dtype, np.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def empty(self) -> Leaf:
        return np.empty((0, *self.shape), self.dtype) if self.is_numeric else pa.array([], self.dtype)


@dataclass(frozen=True)
class Shapes:
    origin: str  # where the first episode is
    kinds: dict[Path, Kind]  # a path starts with its column
    free: dict[str, pa.DataType]  # columns of free-form values
    per_episode: frozenset[str]

    @classmethod
    def of(cls, episode: Episode, origin: str, free: dict[str, pa.DataType]) -> Self:
        columns = _columns(episode)
        found = {name: freeform.common_type(values) for name, values in columns.items() if isinstance(values, list)}
        trees = {name: tree for name, tree in columns.items() if name not in found}
        return cls(
            origin,
            {path: Kind.of(leaf) for path, leaf in leaves(trees)},
            {name: kind for name, kind in found.items() if kind is not None} | free,
            frozenset({*episode.metadata, *free}),
        )

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*(path[0] for path in self.kinds), *self.free]))

    def parts(self, column: str) -> dict[Path, Kind]:
        return {path: kind for path, kind in self.kinds.items() if path[0] == column}

    def conform(self, episode: Episode, place: str, is_used: Callable[[Path], bool]) -> dict[Path, Leaf]:
        """Return an episode's used arrays in the first episode's types, or raise. Free-form values are left out."""
        if episode.action is None and not length(episode.observation):
            return {}
        trees = {name: tree for name, tree in _columns(episode).items() if not isinstance(tree, list)}
        flat = {path: leaf for path, leaf in leaves(trees) if is_used(path)}
        for path, leaf in flat.items():
            kind, found = self.kinds.get(path), Kind.of(leaf)
            if kind is not None and kind.is_numeric == found.is_numeric and kind == found:
                continue
            if kind is None or kind.shape != found.shape:
                raise self._mismatch(path, place, found)
            if kind.is_numeric and found.is_numeric and path[0] in ("reward", "discount"):
                continue  # one episode's may all be whole numbers
            if kind.is_numeric and found.is_numeric and np.can_cast(found.dtype, kind.dtype):
                flat[path] = leaf.astype(kind.dtype)
            elif not kind.is_numeric and str(found.dtype).replace("string", "binary") == str(kind.dtype):
                flat[path] = leaf.cast(kind.dtype)
            else:
                raise self._mismatch(path, place, found)
        for path in self.kinds.keys() - flat.keys():
            if is_used(path) and (episode.action is not None or path[0] == "observation"):
                raise self._mismatch(path, place, None)
        return flat

    def _mismatch(self, path: Path, place: str, found: Kind | None) -> InputError:
        remedy = "Build episodes that differ as separate datasets."
        if path[0] == "reward":
            remedy = "Give every episode rewards, or none."
        elif path[0] == "observation":
            remedy = f"{remedy} {how_to_leave_out(path)}".rstrip()
        elif path[0] not in STEP_ROLES:
            remedy = "Set columns.keep to the metadata that all episodes share, or to []."
        return InputError(
            f'"{".".join(path)}" is {self.kinds.get(path) or "absent"} in {self.origin}, '
            f"but {found or 'absent'} in {place}.\n{remedy}"
        )


def _columns(episode: Episode) -> dict[str, Any]:
    action = {} if episode.action is None else {"action": episode.action}
    return {"observation": episode.observation, **action, **episode.steps, **episode.metadata}
