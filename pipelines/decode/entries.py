"""A field of an unnested list of objects has two names, such as `steps.action` and `action`. Globs see it once."""

import re
from collections.abc import Mapping

import pyarrow as pa

from rlprep.pipelines.decode.columns import Column, Columns
from rlprep.schemas.spec import Spec, listed
from rlprep.transform.values import fold


def lists_with_named_fields(spec: Spec) -> tuple[str, ...]:
    """Return the unnested lists whose fields go by their own names too: all but those that a role takes whole."""
    roles = spec.columns.model_dump(exclude={"types", "per_episode", "keep"}).values()
    whole = {fold(name) for role in roles for name in listed(role)}
    whole |= {f"next_{fold(name)}" for name in spec.columns.observations}
    return tuple(name for name in spec.input.unnest if fold(name) not in whole)


def fields_named_by_path(spec: Spec) -> list[str]:
    """Return the names and globs that a spec has after those of its unnested lists, as `action` in `steps.action`."""
    text = repr(spec).lower() if spec.input.unnest else ""
    return [field for name in spec.input.unnest for field in re.findall(rf"{re.escape(name.lower())}\.([\w*?]+)", text)]


def holds_objects(entries: Column | None) -> bool:
    if isinstance(entries, list):
        return isinstance(next((entry for entry in entries if entry is not None), None), Mapping)
    return entries is not None and bool(pa.types.is_struct(entries.type))


def under_both_names(taken: set[str], columns: Columns, spec: Spec) -> set[str]:
    """Add to the columns that a glob passes over their other names, and the objects whose fields it meets anyway."""
    every = set(taken)
    for name in lists_with_named_fields(spec) if spec.input.unnest else ():
        if holds_objects(columns.get(name)):
            prefix = f"{fold(name)}."
            every |= {prefix[: dot.start()] for dot in re.finditer(r"\.", prefix)}
            every |= {each.removeprefix(prefix) if each.startswith(prefix) else prefix + each for each in taken}
    return every
