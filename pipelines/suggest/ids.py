"""This module suggests `features.ids` for the columns that have too many values for a feature each."""

from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.fields import Field, words_of
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.suspects import AN_INDEX, MOST_CATEGORIES, Outcomes, unusable

_LONGEST = 50  # entries of a list that are kept


def guess_ids(roles: Roles, outcomes: Outcomes, unused: list[Field]) -> None:
    taken, found = roles.taken, {}
    for field in unused:
        if field in taken or field.from_folder or _is_known_later(field):
            continue
        if field.kind == "list" and _lists_ids(field):
            found[field.path] = {"length": min(int(field.lengths.max()), _LONGEST)}
        elif field.kind in names.IDS and _holds_ids(field) and outcomes.leak(field) in (None, AN_INDEX):
            found[field.path] = {}
        else:
            continue
        roles.spent.add(field)
    if found:
        roles.draft.guess(
            "features.ids", found, "too many values for a feature each, so they are numbered for an embedding"
        )


def _is_known_later(field: Field) -> bool:
    words = set(words_of(field.path))
    is_outcome = words & (names.OUTCOME_WORDS | names.POLICY_WORDS) and not words & names.HISTORY_WORDS
    return bool(is_outcome) or field.is_named((*names.DECISION, *names.EPISODE, *names.POSSIBLE))


def _holds_ids(field: Field) -> bool:
    """Say whether many values recur. A user recurs in the whole log, even if the sample has each only once."""
    is_id = field.kind == "text" or names.ID_WORDS.intersection(field.words[-1:])
    recurs = field.distinct < 0.9 * field.present.sum() or field.is_named((*names.PERSON, *names.ITEM))
    is_prose = any(isinstance(cell, str) and len(cell) > 100 for cell in field.cells)
    return bool(is_id and recurs and field.distinct > MOST_CATEGORIES and not is_prose)


def _lists_ids(field: Field) -> bool:
    """Say whether lists that make no feature hold ids, as a user's history does."""
    kinds, words = set(map(type, field.items)), set(field.words)
    is_named = words & (names.ID_WORDS | names.HISTORY_WORDS | {"items"})
    if kinds == {str}:
        return bool(unusable(field))
    return kinds == {int} and bool(is_named)
