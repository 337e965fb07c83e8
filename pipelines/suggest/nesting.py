"""This module recognizes logs with one record for each episode or request, whose lists hold the rows."""

import shlex
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.decisions import find_action, is_slate
from rlprep.pipelines.suggest.endings import EndFlags
from rlprep.pipelines.suggest.fields import Field, combined, words_of
from rlprep.pipelines.suggest.logged_ids import counters
from rlprep.pipelines.suggest.orders import Order, is_key
from rlprep.pipelines.suggest.resets import has_false_steps
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.rows import SampledRows
from rlprep.schemas.spec import listed

_FLAGS = (*names.TERMINATED, *names.DONE, *names.TRUNCATED)


def guess_unnest(roles: Roles) -> list[str]:
    """Return the lists whose entries are the log's rows, if its records are not."""
    lists = [field for field in roles.fields if field.kind == "list" and field.items]
    given = listed(roles.draft.given.get("columns.action"))
    actions = roles.of("action") if given else find_action(roles)
    if not actions or not (given or actions[0].is_named(names.CALLED_ACTION) or actions[0].kind == "list"):
        usual = names.CALLED_ACTION if actions else names.ACTION
        sought = {"_".join(words_of(name.rpartition(".")[2])) for name in given} or set(usual)
        nested = (field for field in lists if not field.is_named(names.POSSIBLE))
        found = [field.path for field in nested if _holds(field.items[0], sought)]
        return (found or ([] if actions or given else _unfamiliar_steps(roles)))[:1]
    action = actions[0]
    if action.kind != "list" or roles.draft.value("actions.slate"):
        return []
    in_step = [field for field in lists if np.isin(field.lengths - action.lengths, (0, 1))[field.present].mean() > 0.9]
    has_states = any(_are_states(field, action) for field in in_step)
    has_outcomes = any(field.is_named((*names.PAYOFF, *_FLAGS)) for field in in_step)
    is_episode = (
        has_states or any(field.is_named(_FLAGS) for field in in_step) or (has_outcomes and not is_slate(action))
    )
    return [field.path for field in in_step] if is_episode else []


def _lists_of_objects(roles: Roles) -> list[Field]:
    """Return the lists of objects that have no role and may be steps, the likeliest first."""
    taken = roles.taken
    found = [
        field
        for field in roles.fields
        if field.kind == "list" and field.items and isinstance(field.items[0], Mapping) and field not in taken
        if not field.is_named(names.POSSIBLE)
    ]
    return sorted(found, key=lambda field: (not field.is_named(names.STEPS), -len(field.items)))


def _unfamiliar_steps(roles: Roles) -> list[str]:
    """Return the lists that seem to hold steps, though none of their fields is named like an action."""
    if roles.named(names.PROBABILITY, names.NUMBERS):  # the record itself is a decision
        return []
    is_episode = roles.rows.of_records is None and (len(roles.top) <= 2 or roles.named(names.EPISODE, names.IDS))
    return [
        field.path
        for field in _lists_of_objects(roles)
        if field.is_named(names.STEPS) or (is_episode and names.HISTORY_WORDS.isdisjoint(field.words))
    ]


def point_out_lists(roles: Roles, lacks_action: bool) -> None:
    """Name `input.unnest`, if the spec takes each record for one row though a list in it may hold the steps."""
    if "input.unnest" in roles.draft.entries:
        return
    for field in [each for each in _lists_of_objects(roles) if lacks_action or each.is_named(names.STEPS)][:1]:
        roles.draft.warn(
            f"{field.path} is a list of objects, and is not read; if its entries are the steps, "
            f"run init again with --set {shlex.quote(f'input.unnest=[{field.path}]')}"
        )


def _holds(item: object, sought: set[str], depth: int = 0) -> bool:
    """Say whether an object, or one nested in it, has a key with one of these names."""
    if isinstance(item, list) and item:
        return _holds(item[0], sought, depth)
    return isinstance(item, Mapping) and any(
        "_".join(words_of(str(key))) in sought or (depth < 3 and _holds(value, sought, depth + 1))
        for key, value in item.items()
    )


def _are_states(field: Field, action: Field) -> bool:
    """Say whether a list holds a state for each action, and is not one vector that happens to be as long."""
    is_per_step = isinstance(field.items[0], list | Mapping) or len(set(action.lengths[action.present])) > 1
    return field is not action and field.is_named((*names.OBSERVED, *names.NEXT_STATE)) and is_per_step


def with_entries(rows: SampledRows, unnested: list[str]) -> SampledRows:
    """Keep one name for each field of the unnested objects, and note which fields describe a whole record."""
    fields, entries = list(rows.fields), []
    for path in unnested:
        field = next((each for top in fields for each in top.walk() if each.path == path), None)
        if (
            field is None
            or not field.members
            or field.is_named((*names.STATE, *names.NEXT_STATE, *names.ACTION, "info"))
        ):
            entries += [field] if field else []
            continue
        for holder in (each for top in fields for each in top.walk() if field in each.members):
            holder.members.remove(field)
        fields = [each for each in fields if each is not field]
        for member in field.members:
            spread = next((each for each in fields if each.path == member.path.removeprefix(f"{path}.")), None)
            if spread and spread.cells == member.cells:
                entries.append(spread)
                continue
            # The record has a field of the same name, such as its total reward.
            fields = [each for each in fields if each is not spread or names.ID_WORDS.intersection(each.words)]
            fields.append(member)
            entries.append(member)
    within = {each for field in entries for each in field.walk()}
    return replace(
        rows, fields=fields, of_records={each.path for top in fields for each in top.walk() if each not in within}
    )


def by_records(roles: Roles, flags: EndFlags) -> Order | None:
    """Take each unnested record for an episode, unless it is a request with several slots or a part of an episode."""
    rows, given = roles.rows, roles.draft.given
    if rows.of_records is None or "columns.mdp_id" in given or "columns.sequence_number" in given:
        return None
    file, row, count = rows.order["_file"], rows.order["_row"], rows.record.max()
    named = roles.named((*names.EPISODE, "id"), names.IDS)
    is_request = roles.named(names.SLOT, ("integer",)) or any(
        each.path in rows.of_records for each in roles.named(names.DECISION, names.IDS)
    )
    if any(each.path not in rows.of_records and each.is_named(names.EPISODE) for each in named):
        return None
    if is_request and not flags.fields and not any(each.is_named(names.TRAJECTORY) for each in named):
        return None
    for field in named:
        for ids in ([field], [file, field]):
            numbers = [each for each in counters(roles) if is_key(roles, [*ids, each])]
            is_whole = combined(rows.record, field.codes).max() == count and field.present.all()
            if is_whole and (numbers or combined(*(each.codes for each in ids)).max() == count):
                return Order(roles, ids, [*numbers, row][0], flags.rows, "each record is one episode")
    is_end = np.append(np.diff(rows.record) != 0, True) | flags.rows
    why = "the records have no ids, so each file is cut after each"
    return _by_environments(roles, flags) or Order(roles, [file], row, is_end, why, {"flags": True})


def _by_environments(roles: Roles, flags: EndFlags) -> Order | None:
    """Return the streams of a vector environment, if each record is one of its steps or all of one environment's."""
    rows, cut = roles.rows, {"flags": True} if flags.fields else {}
    file, row, name = rows.order["_file"], rows.order["_row"], roles.new_name("env")
    size = int(rows.record_size.max())
    along = Field.of_integers(name, rows.record, f"_row // {size}" if size else "0")
    whole = Order(roles, [file, along], row, flags.rows, "each record holds one environment's steps", cut)
    is_reset = len(whole.steps.ends) and has_false_steps(whole)[0]
    is_even = size >= 0 and np.isin(rows.record_size, (size, -1)).all()
    if size > 1 and is_even and not whole.shows_steps:
        across = Field.of_integers(name, row.numbers.astype(int) % size, f"_row % {size}")
        turns = Order(roles, [file, across], row, flags.rows, f"each record is one step of {size} environments", cut)
        if turns.shows_steps:
            return turns
    if is_reset and not is_even:
        roles.draft.warn(
            "the row after each end flag seems to be a reset, and is taken for a step; give each record an id, "
            "and set columns.mdp_id to it and episodes.autoreset: true"
        )
    return whole if is_reset and is_even else None


def guess_record_ends(order: Order, flags: EndFlags) -> None:
    """Pay a record's reward once, and end an episode with each record that has no id."""
    roles, draft = order.roles, order.roles.draft
    for reward in roles.of("reward") if "columns.reward" not in draft.given else ():
        if reward.path in (roles.rows.of_records or ()):
            name = roles.new_name("step_reward")
            draft.derive(
                name, f"case when _last then {reward.as_sql} else 0 end", f"{reward.path} is paid once, at the end"
            )
            draft.put("columns.reward", name)
            roles.spent.add(reward)
    if order.cut and flags.truncated and flags.truncated.path not in (roles.rows.of_records or ()):
        name = roles.new_name("cut_off")
        draft.derive(name, f"_last or {flags.truncated.as_sql}::boolean", "a record's last row ends an episode too")
        draft.put("columns.truncated", name)
    elif order.cut and flags.fields:
        draft.guess("columns.truncated", "_last", "the last row of each record, unless it is terminated")
    elif order.cut:
        draft.guess(
            "columns.terminated", "_last", "the last row of each record; write truncated if they were cut short"
        )
        if draft.value("input.filter"):
            draft.guess("episodes.unflagged", "terminated", "likewise, where the filter takes a record's last row")
