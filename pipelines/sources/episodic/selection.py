"""This module finds the fields of an episode that a spec uses, and decodes only those."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Self

import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.codecs.damage import reading
from rlprep.pipelines.sources.episodic.episode import LARGE_METADATA, Episode
from rlprep.pipelines.sources.episodic.sql_names import sql_names
from rlprep.pipelines.sources.episodic.trees import Deferred, Path, Tree
from rlprep.schemas.spec import Columns, Spec, listed
from rlprep.transform.values import fold


@dataclass(frozen=True)
class Selection:
    """A selection holds the columns, dotted paths and globs that a build reads. By default it holds everything."""

    names: Sequence[str] = ("*",)
    keeps_metadata: bool = False  # the spec leaves `columns.keep` to the format
    infers_state: bool = False  # and `columns.state_features`, which depends on the observation's shape
    keeps_encoding: bool = False  # of images
    _answers: dict[Path, bool] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, spec: Spec, implied: dict[str, Any]) -> Self:
        """Return a spec's selection. `implied` holds the format's defaults for the keys of `columns`."""
        given = spec.columns.model_fields_set
        defaults = [name for key, names in implied.items() if key not in given for name in listed(names)]
        return cls(
            [*names_read(spec), *defaults],
            "keep" not in given,
            "state_features" not in given,
            spec.output.images == "encoded",
        )

    def uses(self, path: Path) -> bool:
        """Return whether the build reads the field at this path, or any part of it."""
        if path not in self._answers:
            is_implied = self.keeps_metadata if path[0] != "observation" else self.infers_state and len(path) == 1
            self._answers[path] = is_implied or any(overlaps(path, name) for name in self.names)
        return self._answers[path]

    def decode(self, episode: Episode, file: str) -> Episode:
        """Decode the fields that are used. The others become nulls, so that a message can still list their names."""
        select = partial(self._selected, file=episode.file or file, number=episode.number)
        return replace(
            episode,
            observation=select(episode.observation, ("observation",)),
            steps=select(episode.steps, ()),
            metadata=replace(self, keeps_encoding=False)._selected(
                episode.metadata, (), episode.file or file, episode.number, self.uses((LARGE_METADATA,))
            ),
        )

    def _selected(self, tree: Tree, path: Path, file: str, number: int, is_used: bool = False) -> Tree:
        if isinstance(tree, dict):
            return {name: self._selected(part, (*path, name), file, number, is_used) for name, part in tree.items()}
        if not (is_used or isinstance(tree, list) or self.uses(path)):
            return pa.Array.from_buffers(pa.null(), len(tree), [None])  # pa.nulls would allocate
        if not isinstance(tree, Deferred):
            return tree
        try:
            with reading(file, f"episode {number}"):
                value = tree.encoded() if self.keeps_encoding else tree.decode()
        except InputError as error:
            raise InputError(f"{error} {how_to_leave_out(path)}".rstrip()) from None
        return self._selected(value, path, file, number, is_used)


def names_in(spec: Spec, without: Collection[str] = ()) -> list[str]:
    """Return the columns, dotted paths and globs that a spec names, apart from those under some keys of `columns`."""
    expressions = [*spec.input.derive.values(), spec.input.filter, spec.episodes.filter]
    return [
        *role_names(spec, Columns.model_fields.keys() - set(without)),
        *(name for expression in expressions for name in sql_names(expression)),
        *(name for lookup in spec.lookups.values() for name in listed(lookup.key)),
        *(name for section in spec.rewards.sections for name in listed(section.key)),
        *spec.input.unnest,
        *spec.input.where,
        *spec.features.ids,
        *spec.expect,
        spec.splits.by,
    ]


def names_read(spec: Spec) -> list[str]:
    """Return all that a build may read. Nothing tells which columns `input.transform` looks at."""
    following = [f"next_{name}" for name in spec.columns.observations]
    return ["*"] if spec.input.transform else [*names_in(spec), *following]


def role_names(spec: Spec, keys: Collection[str]) -> list[str]:
    """Return the names under some keys of `columns`."""
    roles = spec.columns.model_dump(include=set(keys), exclude={"types", "per_episode"})
    return [name for role in roles.values() for name in listed(role)]


def how_to_leave_out(path: Path) -> str:
    """Return a sentence that tells the user how to build without a field, or nothing if that is impossible."""
    if path == ("observation",):
        return ""
    if path == ("info",):
        return 'To build without "info", set columns.info to null and list the metadata that you need in columns.keep.'
    key = "observations" if path[0] == "observation" else "keep"
    return f'To build without "{".".join(path)}", list only the fields that you need in columns.{key}.'


def overlaps(path: Path, name: str) -> bool:
    """Return whether a name or glob means the field at a path, something that holds it, or something inside it."""
    if not path:
        return True
    key = fold(path[0])
    for dot in re.finditer(r"\.|$", name):  # a key may have dots of its own
        head = fold(name[: dot.start()])
        if (key == head or fnmatchcase(key, head)) and (not dot[0] or overlaps(path[1:], name[dot.end() :])):
            return True
    return False
