"""This chooses the action space, by the spec or else by the type of the logged actions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep
from rlprep.errors import InputError, listing
from rlprep.pipelines.actions import action_space
from rlprep.pipelines.actions.base import AS_LIST
from rlprep.pipelines.actions.names import NO_ACTION
from rlprep.pipelines.actions.open import with_json
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Column, Columns, holds_nested, is_all_null, is_text
from rlprep.pipelines.decode.features import items_of, list_items
from rlprep.pipelines.decode.positions import holds_lists
from rlprep.pipelines.kernels.segments import owners
from rlprep.pipelines.planning.infer.evidence import Evidence
from rlprep.pipelines.planning.infer.features import holds_string_lists
from rlprep.schemas.spec import listed
from rlprep.transform.values import NESTED


def action_kind(log: Evidence) -> tuple[str, bool]:
    """Return a key of `ACTION_SPACES`, and whether discrete or open actions are integers."""
    actions, names = log.spec.actions, listed(log.spec.columns.action)
    if not names:
        raise InputError("columns.action is an empty list.\nName the column of the action.")
    log.require("columns.action", names, globs=True)
    if log.previous:
        return log.previous.action_kind, log.previous.integer_actions
    if actions.slate and actions.lookup:
        return "feature_slate", False
    if actions.kind == "feature_slate":
        raise InputError("actions.kind is feature_slate.\nRemove it, and set actions.slate and actions.lookup.")
    if actions.slate:
        return _slate_kind(log, names)
    if actions.kind not in ("auto", "discrete", "features"):  # a registered space makes sense of the column by itself
        return actions.kind, False
    name = names[0]
    if actions.open and len(names) == 1 and not log.is_glob(name) and any(log.sample.each(name, _holds_objects)):
        return "open", False
    is_discrete = actions.open or actions.masks or bool(actions.names) or actions.kind == "discrete"
    if len(names) > 1 or log.is_glob(name) or log.holds_nested(name, text_is_a_name=is_discrete):
        if is_discrete:
            raise InputError(
                f'the action "{listing(names)}" has several values in each row, and the spec calls it discrete.\n'
                "Name a column of strings or integers in columns.action, set actions.slate: true for a list of items, "
                "or remove the keys under actions."
            )
        if actions.kind == "auto" and len(names) == 1 and holds_string_lists(log, name):
            log.notices.append(
                f'"{name}" holds lists of strings, read as features; for slates, set actions.slate: true'
            )
        return "features", False
    kinds = {"text"} if log.spec.columns.types.get(name) == "string" else _value_kinds(log, name)
    is_whole = kinds == {"whole floats"} and not log.has_values(log.spec.columns.possible_actions or "")
    is_float = is_whole or ("fractions" in kinds and "text" not in kinds)
    if actions.kind == "features" or (is_float and not is_discrete):
        if is_whole and actions.kind == "auto":
            log.notices.append(f'"{name}" holds whole floats, read as continuous; for ids, set actions.kind: discrete')
        return "features", False
    return "open" if actions.open else "discrete", bool(kinds) and kinds <= {"integers", "whole floats"}


def by_position(log: Evidence, kind: str, roles: dict[str, str]) -> list[str]:
    """Return the columns of the reward and the propensity that hold a list, with a number for each item of a slate."""
    if not action_space(kind).is_slate:
        return []
    known, types = log.previous.by_position if log.previous else [], log.spec.columns.types
    return [
        name
        for name in (*listed(log.spec.columns.reward), *listed(roles.get("action_probability")))
        if name in known or types.get(name) == "list" or any(log.sample.each(name, lambda cells, _: holds_lists(cells)))
    ]


def check_masks(log: Evidence, kind: str, roles: dict[str, str]) -> None:
    """Refuse masks that the spec does not declare or name. Read as lists, they would allow the actions 0 and 1."""
    actions = log.spec.actions
    if kind not in ("discrete", "slate"):
        return
    kinds_of = _value_kinds if kind == "discrete" else _item_kinds
    if actions.masks and not actions.names and "text" in kinds_of(log, roles["action"]):
        raise InputError("actions.masks needs to know which place is which action.\nList them in actions.names.")
    if "masks" in actions.model_fields_set:
        return
    for role in ("possible_actions", "possible_next_actions"):
        if role in roles and _holds_masks(log, roles[role]):
            raise InputError(
                f'"{roles[role]}" looks like 0/1 masks, not lists of actions.\n'
                "Set actions.masks: true, or false if they are lists."
            )


def looks_like_masks(column: Column, name: str) -> bool | None:
    """Return None if these lists cannot be masks, True if they can only be masks, and otherwise False."""
    counts, items, _ = list_items(column, name, AS_LIST)
    if not len(items):
        return False
    if holds_nested(items) or is_text((array := scalars.scalars(items, name)).type):
        return None
    values = scalars.numbers(array, name).values
    if not np.isin(values, (0, 1)).all() or len(set(counts[counts > 0].tolist())) > 1:
        return None
    return bool(pa.types.is_boolean(array.type) or np.bincount(owners(counts) * 2 + values.astype(int)).max() > 1)


def _slate_kind(log: Evidence, names: list[str]) -> tuple[str, bool]:
    actions, name = log.spec.actions, names[0]
    if actions.kind not in ("auto", "discrete"):
        raise InputError(f"the items of a slate are ids or open, and actions.kind is {actions.kind}.\nRemove that key.")
    if len(names) > 1 or log.is_glob(name):
        raise InputError(
            f'actions.slate needs one column of lists, and columns.action is "{listing(names)}".\n'
            "Join the columns into a list with input.derive, as in {slate: '[first, second]'}."
        )
    kinds = {"text"} if log.spec.columns.types.get(name) == "string" else _item_kinds(log, name)
    return "open_slate" if actions.open else "slate", bool(kinds) and kinds <= {"integers", "whole floats"}


def _item_kinds(log: Evidence, name: str) -> set[str]:
    """Return what `_value_kinds` does, for the items of a column of lists."""
    from rlprep.pipelines.actions.slates import slate_items

    def kind_of(column: Column, _: object) -> str:
        counts, items, _ = slate_items(column, name)
        with items_of(counts):
            items = with_json(items, name)
            return "" if is_all_null(items) else _value_kind(items, name, Columns([]), None)

    return set(log.sample.each(name, kind_of)) - {""}


def _holds_objects(column: Column, _: object) -> bool:
    if isinstance(column, list):
        return any(issubclass(kind, NESTED) for kind in set(map(type, column)))
    return bool(pa.types.is_nested(column.type))


def _holds_masks(log: Evidence, name: str) -> bool:
    found = log.sample.each(name, lambda column, _: looks_like_masks(column, name))
    return None not in found and any(found)


def _value_kinds(log: Evidence, name: str) -> set[str]:
    """Return which of "text", "integers", "whole floats" and "fractions" the sample's parts hold in a column."""
    decimal = log.spec.input.decimal
    return set(log.sample.each(name, lambda column, part: _value_kind(column, name, part.columns, decimal))) - {""}


def _value_kind(column: Column, name: str, columns: Columns, decimal: str | None) -> str:
    array = scalars.scalars(column, name)
    if is_text(array.type):
        return _spelled_kind(array, name, decimal) if columns.is_untyped(name) else "text"
    if not (pa.types.is_floating(array.type) or pa.types.is_decimal(array.type)):
        return "integers" if pa.types.is_integer(array.type) else "text"
    values = scalars.numbers(array, name).values
    if (values[np.isfinite(values)] % 1).any():
        return "fractions"
    # pandas holds integers with gaps as floats.
    has_gaps = array.null_count or np.isnan(values).any()
    if isinstance(columns.rows, list):
        was_integer = int in map(type, column) or np.isnan(values).sum() > array.null_count
    else:
        was_integer = (has_gaps and columns.rows.schema.pandas_metadata) or pa.types.is_decimal(array.type)
    return "integers" if was_integer else "whole floats"


def _spelled_kind(text: pa.Array, name: str, decimal: str | None) -> str:
    text = pc.utf8_trim_whitespace(text)
    filled = keep(text, pc.invert(pc.is_in(text, pa.array(["", *NO_ACTION]))))
    if not len(filled):
        return "text" if scalars.matches(text, "None").any() else ""
    values = scalars.numbers(filled, name, decimal).values
    if np.isnan(values).any() or scalars.matches(filled, r"^(?i:0\d|true|false)").any():
        return "text"
    if (values[np.isfinite(values)] % 1).any():
        return "fractions"
    return "whole floats" if len(filled) == len(text) and scalars.matches(text, r"[.,]0").any() else "integers"
