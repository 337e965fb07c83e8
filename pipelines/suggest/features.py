"""This module chooses the state's features from the columns that have no other role."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from rlprep.errors import listing
from rlprep.pipelines.decode.columns import is_glob
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.episodes import LogShape
from rlprep.pipelines.suggest.fields import Field
from rlprep.pipelines.suggest.ids import guess_ids
from rlprep.pipelines.suggest.next_states import NextStates, final_states
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.suspects import AN_INDEX, Outcomes, by_name, is_list_of_text, is_observed, unusable
from rlprep.schemas.spec import listed
from rlprep.transform.values import fold

_CHECK = "check that each was known before the action was chosen"
_FEWEST_FOR_GLOB = 4
_FREE_TEXT = "free text"
_DECIMAL = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")


def guess_features(roles: Roles, shape: LogShape) -> None:
    outcomes, pairs = Outcomes(roles, shape.order.steps if shape.order else None), shape.next_states.pairs

    def is_whole_state(field: Field) -> bool:
        return not unusable(field) and (not pairs or set(pairs) == {field}) and not is_list_of_text(field)

    state = roles.claim("state_features", names.STATE, ("map", "list"), fits=is_whole_state)
    if state and len(roles.of("state_features")) == 1:
        _review_state(roles, state, outcomes)
    if "columns.state_features" in roles.draft.entries:
        _guess_next(roles, roles.of("state_features"), shape)
        guess_ids(roles, outcomes, [field for field in roles.fields if not field.members])
        taken = roles.taken
        if rest := [field.path for field in roles.top if field.kind != "empty" and taken.isdisjoint(field.walk())]:
            roles.draft.remarks.append(f"Not used: {listing(rest)}.")
    else:
        _choose_columns(roles, outcomes, shape)


def _review_state(roles: Roles, state: Field, outcomes: Outcomes) -> None:
    """Review a column that the log itself calls its state. A suspect feature in it stays, with a remark."""
    leaves = [field for field in state.walk() if not field.members]
    refused = {field: why for field in leaves if field.kind not in ("empty", "list") and (why := unusable(field))}
    suspects = {
        field: why
        for field in leaves
        if field not in refused and (why := outcomes.leak(field) or (None if field is state else by_name(field)))
    }
    _remark(roles, "CHECK these features, which are in use:", suspects)
    _remark(roles, "Left out by features.names:", refused)
    if refused:
        usable = [field for field in leaves if field not in refused and field.kind != "list"]
        paths = [field.path.removeprefix(f"{state.path}.") for field in usable]
        roles.draft.guess("features.names", paths, "the usable features that the sample has")


def _choose_columns(roles: Roles, outcomes: Outcomes, shape: LogShape) -> None:
    draft, taken, next_states = roles.draft, roles.taken, shape.next_states
    filters, following = draft.value("input.where") or {}, next_states.fields
    paired = {each for field in next_states.proved for each in field.walk()}
    left_out: dict[Field, str] = {}
    suspects: dict[Field, str] = {}

    def usable(field: Field) -> Iterator[Field]:
        """Yield the field if all of it can be a feature, or else those of its members that can."""
        if field in taken or field in following or field.path in filters:
            return
        if field.members:
            parts = [part for member in field.members for part in usable(member)]
            yield from [field] if parts == field.members else parts
        elif field.is_free_text and roles.rows.of_records is not None and not by_name(field):
            left_out[field] = _FREE_TEXT
        elif why := unusable(field) or (None if field in paired else by_name(field) or _not_observed(field, shape)):
            left_out[field] = why
        else:
            why = outcomes.leak(field)
            stays = not why or field in paired or _is_state(field, why, shape)
            (suspects if stays else left_out).update({field: why} if why else {})
            yield from [field] * stays

    chosen = [part for field in roles.top for part in usable(field)]
    has_steps = shape.order or draft.value("episodes.joined")
    if "columns.next_state_features" in draft.given or not (has_steps and next_states.are_most_of(chosen)):
        left_out |= {each: f"the next value of {state.path}" for state, each in next_states.pairs.items()}
        shape = replace(shape, next_states=NextStates())
    else:
        chosen = [part for field in chosen for part in _paired_parts(field, shape)]
        unpaired = [field for field in chosen if not _next_of(field, shape)]
        left_out |= dict.fromkeys(unpaired, "has no next value in the log, unlike the rest")
        chosen = [field for field in chosen if field not in unpaired]
    if chosen:
        paths = _with_globs(chosen, roles.fields)
        following_paths = _with_globs([_next_of(field, shape) or field for field in chosen], roles.fields)
        is_alike = list(map(is_glob, paths)) == list(map(is_glob, following_paths))
        draft.guess(
            "columns.state_features",
            paths if is_alike else [each.path for each in chosen],
            f"the other columns; {_CHECK}",
        )
        _guess_next(roles, chosen, shape)
    else:
        draft.guess("columns.state_features", None, "no other column will do")
    observed = [
        field.path
        for field, why in left_out.items()
        if field.kind in ("list", "bytes", "text")
        if why == _FREE_TEXT or field.is_named((*names.STATE, "image", "pixels", "text"))
    ]
    if observed:
        draft.guess("columns.observations", observed, "no features, so each passes through as it is")
    guess_ids(roles, outcomes, list(left_out))
    taken = roles.taken
    _remark(
        roles,
        "CHECK these features, which are in use:",
        {each: why for each, why in suspects.items() if each in chosen},
    )
    _remark(roles, "Left out of the features:", {field: why for field, why in left_out.items() if field not in taken})
    for field in roles.fields:
        if is_observed(field) and is_list_of_text(field) and all(map(_DECIMAL.fullmatch, field.items[:100])):
            draft.warn(f"{field.path} lists numbers in quotes, which are read as text; derive {field.as_sql}::double[]")
    for field in chosen if not shape.order else ():
        if field.is_named(names.SLOT):
            draft.remarks.append(f"CHECK {field.path}: a feature only if the slot is fixed before its item is.")


def _not_observed(field: Field, shape: LogShape) -> str | None:
    if shape.order and field.is_named(names.ESTIMATE) and any(map(is_observed, shape.order.roles.top)):
        return "named like an output of the policy"
    if shape.order and _names_records(field, shape.order.roles):
        return "other text in each record, as an id has"
    is_counter = field.is_named((*names.STEP, *names.CLOCK, *names.TRAJECTORY, *names.ENVIRONMENT, *names.STARTED))
    if is_counter and shape.order and shape.order.number.path == "_row":
        return "it counts steps, episodes or time"
    return None


def _names_records(field: Field, roles: Roles) -> bool:
    is_of_records = field.kind == "text" and field.path in (roles.rows.of_records or ())
    return is_of_records and 2 < field.distinct == len(np.unique(roles.rows.record))


def _is_state(field: Field, why: str, shape: LogShape) -> bool:
    """Say whether a suspect stays. In an episode the reward depends on the state, so it may follow a part of it."""
    if not shape.order or why == AN_INDEX:
        return False
    return is_observed(field) or (
        "the reward " in why and "reward" not in field.path and field in shape.order.motion.steady
    )


def _paired_parts(field: Field, shape: LogShape) -> list[Field]:
    """Return the field, or its members if it is they that have next values."""
    pairs = shape.next_states.pairs
    if field in pairs or pairs.keys().isdisjoint(field.walk()):
        return [field]
    return [part for member in field.members for part in _paired_parts(member, shape)]


def _next_of(field: Field, shape: LogShape) -> Field | None:
    """Return the field's next value. One that stays the same throughout an episode is its own."""
    if field in shape.next_states.pairs or not shape.order or not shape.next_states.pairs:
        return shape.next_states.pairs.get(field)
    steps = shape.order.steps
    rows = np.setdiff1d(steps.inner, steps.next[steps.ends])
    return field if np.array_equal(field.codes[rows], field.codes[steps.next[rows]]) else None


def _guess_next(roles: Roles, states: list[Field], shape: LogShape) -> None:
    draft, key = roles.draft, "columns.next_state_features"
    found = [_next_of(field, shape) for field in states]
    following = [field for field in found if field] if all(found) else []
    proved = any(field in shape.next_states.proved for field in states)
    why = "each equals the state one row later" if proved else "by their names"
    if shape.hides_final_state and following and key not in draft.given:
        roles.spent |= set(following)
        if not final_states(roles, states):
            cause = "at each end, the next state is the first of the next episode, as with same-step autoreset"
            draft.guess(key, None, f"{cause}; so a truncated episode's last step makes no transition")
            return
        following = []
    if not following and shape.order and states and not draft.value("episodes.autoreset"):
        following, why = final_states(roles, states), "the state at which an episode ended"
    given = draft.value("columns.state_features")
    if following and isinstance(given, str) and len(following) == 1:
        roles.assign("next_state_features", following[0], why)
        return
    for paths in (_with_globs(following, roles.fields), [field.path for field in following]) if following else ():
        if list(map(is_glob, paths)) == list(map(is_glob, listed(given))):
            draft.guess(key, paths, why)
            return
    roles.claim("next_state_features", names.NEXT_STATE, ("map", "list"))


def _with_globs(chosen: list[Field], fields: list[Field]) -> list[str]:
    """Return the fields' paths, with numbered columns as one glob where that matches no others."""
    stems = {field.path: re.sub(r"(?<=.)\d+$", "*", field.path) for field in chosen}
    groups = defaultdict(set)
    for path, stem in stems.items():
        groups[stem].add(path)
    globs = {
        stem
        for stem, paths in groups.items()
        if len(paths) >= _FEWEST_FOR_GLOB and not is_glob(stem[:-1]) and "[" not in stem
        if paths == {field.path for field in fields if fnmatchcase(fold(field.path), fold(stem))}
    }
    return list(dict.fromkeys(stem if stem in globs else path for path, stem in stems.items()))


def _remark(roles: Roles, heading: str, reasons: dict[Field, str]) -> None:
    by_reason = defaultdict(list)
    for field, why in reasons.items():
        by_reason[why].append(field.path)
    if reasons:
        roles.draft.remarks += [heading, *(f"  {', '.join(paths)}: {why}" for why, paths in by_reason.items())]
