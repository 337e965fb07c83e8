"""This module names the columns of a CSV file that has no header, by their values and by the usual order.

That order is: an episode's id and a step's number, the state, the action, the reward, the next state, the end flags.
"""

from dataclasses import replace

import numpy as np

from rlprep.pipelines.suggest.fields import Field, flagged_by
from rlprep.pipelines.suggest.orders import Order
from rlprep.pipelines.suggest.roles import Roles


def placeholders(width: int) -> list[str]:
    return [f"column_{place}" for place in range(1, width + 1)]


def guess_header(roles: Roles) -> list[str]:
    """Return a name for each column, given the log as it reads under placeholders."""
    columns = [field for field in roles.top if not field.from_folder]
    named = _keys(columns)
    roles.spent |= set(named)
    file, row = roles.rows.order["_file"], roles.rows.order["_row"]
    ids = [file, *(field for field, name in named.items() if name == "env_id")]
    stream = Order(roles, ids, row, np.zeros(len(roles.rows), bool), "")
    flags = _end_flags(stream, [field for field in columns if field not in named], has_ids="episode" in named.values())
    named |= dict(zip(flags, ["done"] if len(flags) == 1 else ["terminated", "truncated"], strict=False))
    roles.spent |= set(flags)
    pairs = replace(stream, is_flagged=flagged_by(flags, len(roles.rows))).next_states.pairs
    rest = [field for field in columns if field not in named and field not in pairs and field not in pairs.values()]
    # With next states to show where the state ends, all between it and the reward is the action.
    actions = rest[:-1] if pairs else rest[-2:-1]
    named |= {field: "action" if len(actions) == 1 else f"action_{place}" for place, field in enumerate(actions)}
    named |= dict.fromkeys(rest[-1:], "reward")
    states = [field for field in columns if field not in named and field not in pairs.values()]
    for place, field in enumerate(states):
        named[field] = f"{'obs' if flags or pairs else 'x'}_{place}"
        named |= {pairs[field]: f"next_{named[field]}"} if field in pairs else {}
    return [named.get(field, field.path) for field in columns]


def _keys(columns: list[Field]) -> dict[Field, str]:
    """Name the leading columns that count or time the rows."""
    named: dict[Field, str] = {}
    for field in columns[:-3][:3]:
        name = _key_name(field)
        if not name or name in named.values():
            break
        named[field] = name
    return named


def _key_name(field: Field) -> str | None:
    if field.kind == "time":
        return "timestamp"
    moves = np.diff(field.numbers if field.kind == "integer" else field.codes)
    if field.kind not in ("integer", "text") or not len(moves):
        return None
    if field.kind == "integer" and field.distinct > 1 and (moves == 1).all():
        return "index"
    period = field.distinct
    if 1 < period < len(moves) / 10 and np.array_equal(field.codes[period:], field.codes[:-period]):
        # Environments that take turns and the steps of equal episodes look alike, but steps come after an id.
        return "env_id" if field.path == "column_1" else "step"
    if (
        field.kind == "integer"
        and ((moves == 1) | (field.numbers[1:] == field.numbers.min())).all()
        and (moves == 1).mean() > 0.5
    ):
        return "step"
    return (
        "episode" if field.distinct > 1 and np.isin(moves, (0, 1)).mean() > 0.99 and (moves == 0).mean() > 0.5 else None
    )


def _end_flags(stream: Order, columns: list[Field], has_ids: bool) -> list[Field]:
    """Return the one or two columns of 0 and 1, late in the row, after which the state starts afresh."""
    binary = [field for field in columns[3:] if field.flags is not None and field.flags.mean() <= 0.5]
    for place in reversed(range(len(binary))):
        pair = binary[max(place - 1, 0) : place + 1]
        is_adjacent = (
            len(pair) == 2 and columns.index(pair[0]) + 1 == columns.index(pair[1]) and columns.index(pair[0]) > 2
        )
        # A sparse reward is set only where the flag after it is, and two flags are hardly ever set together.
        is_apart = is_adjacent and (pair[0].flags & pair[1].flags).sum() < 0.5 * max(pair[0].flags.sum(), 1)  # type: ignore[operator, union-attr]
        flags = pair if is_apart and _has_reward_before(pair[0], columns) else pair[-1:]
        roles = stream.roles
        roles.spent |= set(flags)
        order = replace(stream, is_flagged=flagged_by(flags, len(roles.rows)))
        is_shown = any(map(order.motion.resets, (0, 1))) or bool(order.next_states.proved)
        roles.spent -= set(flags)
        if is_shown or (
            columns[-1] in flags
            and (has_ids or columns[-1].kind == "flag" or _has_reward_before(flags[0], columns, "float"))
        ):
            return flags
    return []


def _has_reward_before(flag: Field, columns: list[Field], *kinds: str) -> bool:
    """Say whether the column before a flag can be a reward or a next state, and so the flag need not be the reward."""
    before = columns[columns.index(flag) - 1]
    if kinds:
        return before.kind in kinds and columns[columns.index(flag) - 2].kind != "float"
    return flag.kind == "flag" or before.kind == "float" or before.distinct <= 2 or bool(np.nanmin(before.numbers) < 0)
