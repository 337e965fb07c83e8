"""This module holds what a spec says about a file's arrays, in a form that is small enough to send to each task."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from rlprep.pipelines.decode.columns import is_glob
from rlprep.pipelines.sources.episodic.selection import Selection, names_read, overlaps, role_names
from rlprep.pipelines.sources.episodic.sql_names import sql_names
from rlprep.pipelines.sources.episodic.trees import Path
from rlprep.schemas.spec import Columns, Spec, listed

# A log may hold something else under these names, such as one `discount` for the whole file.
_LOOSE_ROLES = {"discount", "timestamp", "metrics", "info"}
_overlaps = lru_cache(4096)(overlaps)  # each of a file's groups asks the same


@dataclass(frozen=True)
class Roles:
    """Each list holds columns, dotted paths and globs."""

    selection: Selection  # all that a build reads
    needed: list[str]  # a build cannot do without these
    action: list[str]
    reward: list[str]
    flags: list[str]
    number: list[str]
    repeated: list[str]  # these place or filter a row, so a closing row takes them from the step before it
    vectors: list[str]  # these stay vectors even if they hold one value
    has_vector_action: bool  # so does the action, if it is a float
    has_slates: bool
    tick: int | str | None
    env_axis: bool | None  # None: the spec does not say, and has no other use for lists of rewards
    tells_envs_apart: bool

    @classmethod
    def of(cls, spec: Spec) -> Self:
        columns, actions = spec.columns, spec.actions

        def named(*roles: str) -> list[str]:
            return [name for role in roles for name in listed(getattr(columns, role))]

        derived = {name for text in spec.input.derive.values() for name in sql_names(text)}
        filtering = [name for name in sql_names(spec.input.filter) if name not in derived]
        firm = role_names(spec, Columns.model_fields.keys() - (_LOOSE_ROLES - columns.model_fields_set))
        is_settled = spec.input.unnest or spec.input.transform or actions.slate
        return cls(
            selection=Selection(names_read(spec)),
            needed=[name for name in (*firm, *spec.input.where) if not is_glob(name) and name not in spec.input.derive],
            action=named("action"),
            reward=named("reward"),
            flags=named("terminated", "truncated"),
            number=named("sequence_number"),
            repeated=[*named("mdp_id", "timestamp"), *spec.input.where, *filtering, spec.splits.by],
            vectors=[
                *named("state_features", "next_state_features", "observations", "keep", "possible_actions"),
                *(named("action", "reward", "action_probability") if actions.slate else ()),
                *(f"next_{name}" for name in columns.observations),
                *spec.expect,
                *spec.input.unnest,
            ],
            has_vector_action=not (actions.names or actions.masks or actions.open or actions.kind == "discrete"),
            has_slates=actions.slate,
            tick=spec.returns.tick,
            env_axis=spec.input.env_axis if "env_axis" in spec.input.model_fields_set or is_settled else None,
            tells_envs_apart=named("mdp_id") != ["_file"] or columns.sequence_number != "_row",
        )


def is_among(path: Path, names: Iterable[str]) -> bool:
    """Return whether one of the names means this array, a group that holds it, or a part of it."""
    return any(_overlaps(path, name) for name in names)
