"""This module guesses the columns that describe one decision: its action, probability, candidates, time and reward."""

import re

import numpy as np

from rlprep.pipelines.planning.infer.actions import looks_like_masks
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.fields import Field, has_word
from rlprep.pipelines.suggest.roles import Roles

_MOST_ACTIONS = 1_000  # in a sample; more suggest a catalogue
_ACTION_PART = re.compile(r"(actions?|acts?|a)[_. \[]?\d+\]?", re.IGNORECASE)


def guess_decision(roles: Roles) -> None:
    for field in filter(is_time, roles.of("sequence_number")):
        if field.is_named(names.TIME):
            roles.assign("timestamp", field, "by its name")
    roles.claim("timestamp", names.TIME, ("time", *names.NUMBERS), fits=is_time)
    times = [field for field in roles.top if field.kind == "time" and field.distinct > 1 and not field.from_folder]
    for field in times[:1]:
        roles.claim("timestamp", sorted(field.spellings), ("time",), "the first column of times")
    _guess_action(roles)
    _guess_probability(roles)
    _guess_possible(roles)
    _guess_reward(roles)
    roles.claim("info", ("info",), ("map", "list", "text"))
    roles.claim("metrics", ("metrics",), ("map",), fits=lambda field: all(each.is_number for each in field.members))


def guess_filter(roles: Roles) -> tuple[Field, list[str], list[str]] | None:
    """If other kinds of event lie among the decisions, return the column of kinds, those of decisions and the rest."""
    # A row with a step number and no action may be a closing row.
    is_needed = roles.is_step | np.any([field.present for field in roles.named(names.STEP, ("integer",))], axis=0)
    for field in roles.named(names.EVENT_TYPE, ("text",)):
        if field.distinct > 50 or not field.present[is_needed].all():
            continue
        kinds = {cell for cell in field.cells if cell is not None}
        kept = {field.cells[row] for row in np.flatnonzero(is_needed)}
        # A click names its item too.
        shown = {kind for kind in kept if has_word(str(kind), names.MAIN_LOG_WORDS)}
        if (
            shown
            and not roles.of("reward")
            and all(has_word(str(kind), names.REWARD_LOG_WORDS) for kind in kept - shown)
        ):
            kept = shown
        if kept != kinds or not field.present.all():
            return field, sorted(kept, key=str), sorted(kinds - kept, key=str)
    return None


def find_action(roles: Roles) -> list[Field]:
    """Return the field that is most like an action, or the numbered parts of one."""
    kinds = ("integer", "float", "flag", "text", "list", "map")
    parts = [field for field in roles.top if field.is_number and _ACTION_PART.fullmatch(field.path)]
    whole = [field for field in roles.named(names.ACTION, kinds) if all(each.is_number for each in field.members)]
    is_sure = len(parts) > 1 or (parts and parts[0].stem != "a")
    if parts and (not whole or (is_sure and not whole[0].is_named(("action",)))):
        return parts
    slates = [field for field in roles.named(names.SLATE, ("list",)) if is_slate(field)]
    return (slates if slates and not (whole and whole[0].is_named(names.CALLED_ACTION)) else whole)[:1]


def is_slate(field: Field) -> bool:
    """Say whether lists name items, none of them twice, where a vector would measure something."""
    kinds = set(map(type, field.items))
    if not kinds or not kinds <= {int, str} or field.lengths.max() < 2:
        return False
    lists = [cell for cell in field.cells if isinstance(cell, list | tuple) and len(cell) > 1]
    if sum(len(set(cell)) < len(cell) for cell in lists) > 0.01 * len(lists):
        return False
    if str in kinds or field.is_named(names.SLATE) or len({len(cell) for cell in lists}) > 1:
        return True
    # The places of a slate draw on the same items, so in a vector some would meet by chance.
    first, others = {cell[0] for cell in lists}, {item for cell in lists for item in cell[1:]}
    return len(first & others) >= min(3, len(first)) and min(field.items) >= 0


def _guess_action(roles: Roles) -> None:
    draft = roles.draft
    found = find_action(roles) if "columns.action" not in draft.entries else []
    if len(found) > 1:
        draft.guess("columns.action", [field.path for field in found], "the parts of one continuous action")
    elif found:
        roles.assign("action", found[0], "by its name")
    if len(roles.of("action")) != 1 or any(key.startswith("actions.") for key in draft.given):
        return
    action = roles.of("action")[0]
    if is_slate(action):
        draft.guess("actions.slate", True, f"{action.path} lists items, none of them twice; remove this for a vector")
        if (items := len(set(action.items))) > _MOST_ACTIONS:
            draft.guess("actions.open", True, f"{items:,} items in the sample, so they stay as logged")
    elif action.kind in names.IDS and action.distinct > _MOST_ACTIONS:
        draft.guess("actions.open", True, f"{action.distinct:,} actions in the sample, so they stay as logged")
    elif any(field.is_free_text for field in action.walk()):
        draft.guess("actions.open", True, f"{action.path} holds free text, so the actions stay as logged")
    elif action.kind == "integer" and any("." in str(cell) for cell in action.cells):
        draft.guess("actions.kind", "discrete", "whole numbers, though written as floats")


def _guess_probability(roles: Roles) -> None:
    why = "by its name, and above 0"
    if roles.claim("action_probability", names.PROBABILITY, names.NUMBERS, why, _is_positive):
        return
    if field := next(iter(_by_position(roles, names.PROBABILITY)), None):
        roles.assign("action_probability", field, "one for each position of the slate")
    for field in roles.named(names.LOG_PROBABILITY, names.NUMBERS)[:1]:
        roles.draft.remarks.append(
            f"CHECK {field.path}: if it is the log of the action's probability, "
            f"set input.derive: {{action_probability: 'exp({field.as_sql})'}}"
        )


def _by_position(roles: Roles, wanted: tuple[str, ...]) -> list[Field]:
    """Return the fields with one of these names that hold a number for each item of a slate."""
    slates = roles.of("action")[:1] if roles.draft.value("actions.slate") else []
    return [
        field
        for slate in slates
        for field in roles.named(wanted, ("list",))
        if (field.lengths == slate.lengths)[field.present].mean() > 0.9
        if all(isinstance(item, int | float) for item in field.items)
    ]


def _guess_possible(roles: Roles) -> None:
    is_slate = bool(roles.draft.value("actions.slate"))
    is_discrete = is_slate or any(action.kind in names.IDS for action in roles.of("action"))

    def fits(field: Field) -> bool:
        items = [item for cell in field.cells[:200] if isinstance(cell, list) for item in cell]
        return all(isinstance(item, dict | list) != is_discrete for item in items)

    possible = roles.claim("possible_actions", names.POSSIBLE, ("list",), fits=fits)
    if possible and is_discrete:
        guess_masks(roles, possible)


def guess_masks(roles: Roles, field: Field) -> None:
    verdict = looks_like_masks(field.cells, field.path)
    if verdict or (verdict is not None and "mask" in field.words):
        roles.draft.guess("actions.masks", True, f"{field.path} holds a 0 or 1 for each action")


def _guess_reward(roles: Roles) -> None:
    draft, kinds = roles.draft, (*names.NUMBERS, "flag")
    found, costs = roles.named(names.REWARD, kinds), roles.named(names.COST, kinds)
    if listed := _by_position(roles, names.REWARD):
        roles.assign("reward", listed[0], "one for each position of the slate; the step gets their sum")
    elif not found and costs and not roles.has_reward_log:
        draft.guess("columns.reward", {costs[0].path: -1}, "a cost, so its sign is turned")
    elif not found and roles.has_reward_log:
        draft.guess("columns.reward", None, "none is named like a reward, so all come from the reward log")
    elif not found and (unfit := roles.named(names.PAYOFF, ("text", "map", "list"))):
        draft.guess("columns.reward", None, f"{unfit[0].path} is no number, so these are taken for demonstrations")
        draft.warn(
            f"{unfit[0].path} is no number, so the spec has no reward; derive one, or name its parts as {{part: 1}}"
        )
    elif not found:
        draft.guess("columns.reward", None, "none is named like a reward, so these are taken for demonstrations")
    elif (missing := (~found[0].present[roles.is_step]).mean()) > 0.01:
        why = f"null in {missing:.0%} of the steps; written with a weight, a null counts as 0"
        draft.guess("columns.reward", {found[0].path: 1}, why)
    elif len(found) > 1:
        roles.assign("reward", found[0], f"by its name; a mix is written {{{found[0].path}: 1, {found[1].path}: 0.5}}")
    else:
        roles.assign("reward", found[0], "by its name")


def _is_positive(field: Field) -> bool:
    values = field.numbers[field.present]
    is_share = (values <= 1).mean() > 0.99 or len(field.path) > len("prob")
    return bool((values > 0).mean() > 0.99 and is_share)


def is_time(field: Field) -> bool:
    return field.kind == "time" or bool(np.nanmedian(field.numbers) > 1e7)
