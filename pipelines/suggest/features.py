"""This module chooses the state's features from the columns that have no other role."""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from rlprep.errors import listing
from rlprep.pipelines.decode.columns import is_glob
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.fields import Field
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.suspects import Outcomes, by_name, unusable
from rlprep.transform.values import fold

_CHECK = "check that each was known before the action was chosen"
_FEWEST_FOR_GLOB = 4


def guess_features(roles: Roles) -> None:
    outcomes = Outcomes(roles)
    state = roles.claim("state_features", names.STATE, ("map", "list"), fits=lambda field: not unusable(field))
    if state and len(roles.of("state_features")) == 1:
        _review_state(roles, state, outcomes)
    if "columns.state_features" in roles.draft.entries:
        roles.claim("next_state_features", names.NEXT_STATE, ("map", "list"))
        taken = roles.taken
        if rest := [field.path for field in roles.top if field.kind != "empty" and taken.isdisjoint(field.walk())]:
            roles.draft.remarks.append(f"Not used: {listing(rest)}.")
    else:
        _choose_columns(roles, outcomes)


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


def _choose_columns(roles: Roles, outcomes: Outcomes) -> None:
    taken, left_out = roles.taken, {}
    filters = roles.draft.value("input.where") or {}

    def usable(field: Field) -> Iterator[Field]:
        """Yield the field if all of it can be a feature, or else those of its members that can."""
        if field in taken or field.path in filters:
            return
        if field.members:
            parts = [part for member in field.members for part in usable(member)]
            yield from [field] if parts == field.members else parts
        elif why := unusable(field) or by_name(field) or outcomes.leak(field):
            left_out[field] = why
        else:
            yield field

    chosen = [part for field in roles.top for part in usable(field)]
    following = {} if "columns.next_state_features" in roles.draft.given else roles.following(chosen)
    if following:
        left_out |= {field: "has no next_ column, unlike the rest" for field in chosen if field not in following}
        used = {each for field in following.values() for each in field.walk()}
        left_out = {field: why for field, why in left_out.items() if field not in used}
        chosen = list(following)
        roles.draft.guess("columns.next_state_features", [each.path for each in following.values()], "by their names")
    if chosen:
        paths = [field.path for field in chosen] if following else _with_globs(chosen, roles.fields)
        roles.draft.guess("columns.state_features", paths, f"the other columns; {_CHECK}")
    else:
        roles.draft.guess("columns.state_features", None, "no other column will do")
    _remark(roles, "Left out of the features:", left_out)
    for field in chosen:
        if field.spellings.intersection(names.SLOT):
            roles.draft.remarks.append(f"CHECK {field.path}: a feature only if the slot is fixed before its item is.")
    tensors = [field for field in left_out if field.kind in ("list", "bytes", "text")]
    for field in tensors:
        if field.spellings.intersection((*names.STATE, "image", "pixels", "text")):
            roles.draft.guess("columns.observations", [field.path], "no features, so it passes through as it is")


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
