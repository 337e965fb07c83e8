"""This module guesses whether a log holds episodes, single decisions or finished transitions."""

import shlex
from collections.abc import Iterator

import numpy as np

from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.fields import Field, combined
from rlprep.pipelines.suggest.roles import Roles, guess_endings, guess_masks

_IDS = ("integer", "text")
_ANY = ("integer", "float", "flag", "text", "list", "map", "empty")


def guess_episodes(roles: Roles) -> None:
    draft = roles.draft
    if not ("columns.mdp_id" in draft.given and not draft.value("columns.mdp_id")):
        _guess_steps(roles)
    has_steps = bool(draft.value("columns.sequence_number"))
    links = [field for wanted in names.JOINED.values() for field in roles.named(wanted, _ANY)]
    flags = roles.named((*names.TERMINATED, *names.TRUNCATED), _ANY)
    taken = {*roles.taken, *links, *flags}
    has_next = roles.named(names.NEXT_STATE, _ANY) or roles.following([each for each in roles.top if each not in taken])
    if has_next and (links or not has_steps):
        draft.guess("episodes.joined", True, "each row holds its next state already")
    if draft.value("episodes.joined"):
        for role, wanted in names.JOINED.items():
            field = roles.claim(role, wanted, _ANY)
            if field and role == "possible_next_actions" and field.kind == "list":
                guess_masks(roles, field)
    elif not has_steps:
        _guess_decisions(roles)
    if has_steps or draft.value("episodes.joined"):
        guess_endings(roles)
        draft.put("returns.gamma", 0.99, "the default")
    if has_steps and not (draft.value("episodes.joined") or roles.of("terminated") or roles.of("truncated")):
        why = "no column marks an end; write truncated if the logging stopped before the episodes did"
        draft.guess("episodes.unflagged", "terminated", why)


def _guess_steps(roles: Roles) -> None:
    """Look for an episode id and a step number that together tell the rows apart."""
    steps = roles.of("sequence_number") or roles.named(names.STEP, ("integer", "time"))[:1]
    if "columns.sequence_number" in roles.draft.given and not roles.of("sequence_number"):
        return
    for number in steps or roles.of("timestamp"):
        for ids in _episode_ids(roles, number, is_numbered=bool(steps)):
            is_own = [field.path for field in (*ids, number)] == ["mdp_id", "sequence_number"]
            if is_own or roles.of("mdp_id") or _is_key(roles, [*ids, number]):
                _assign_ids(roles, ids, f"with {number.path}, it tells the steps apart")
                roles.assign("sequence_number", number, "orders the steps of an episode")
                return


def _episode_ids(roles: Roles, number: Field, is_numbered: bool) -> Iterator[list[Field]]:
    """Yield the sets of columns that could name an episode, best first."""
    if given := roles.of("mdp_id"):
        yield given
    episodes = roles.named(names.EPISODE, _IDS)
    if not is_numbered:
        yield from ([field] for field in episodes if field.distinct < field.present.sum())
        return
    yield from ([field] for field in episodes)
    producers = roles.named(names.PRODUCER, _IDS)
    yield from ([producer, field] for field in episodes for producer in producers if producer is not field)
    if number.distinct > 0.9 * number.present.sum():  # it counts rows, and any column would do beside it
        return
    yield from ([field] for field in _repeated_ids(roles, number))


def _repeated_ids(roles: Roles, number: Field) -> list[Field]:
    taken = roles.taken
    others = [field for field in roles.fields if field.kind in _IDS and field not in taken and field is not number]
    others = [field for field in others if field.kind == "text" or names.ID_WORDS.intersection(field.words)]
    return [field for field in (*roles.named(names.PRODUCER, _IDS), *others) if field.distinct < field.present.sum()]


def _guess_decisions(roles: Roles) -> None:
    """Treat the log as a bandit log, and look for columns that name each decision."""
    draft = roles.draft
    draft.guess("columns.mdp_id", None, "a bandit log: no columns were found that order rows into episodes")
    for field in roles.named(("mdp_id", *names.DECISION), _IDS):
        keys = [[field], *([field, other] for other in (*roles.named(names.SLOT, _IDS), *roles.of("action")[:1]))]
        ids = next((key for key in keys if all(each.kind in _IDS for each in key) and _is_key(roles, key)), None)
        # A repeated id must be a repeated row, which a column of a few values cannot promise.
        if ids and field.present.all() and combined(*(each.codes for each in ids)).max() * 2 > len(field.cells):
            _assign_ids(roles, ids, "names one decision, so a repeated row counts once")
            break
    if draft.value("columns.mdp_id"):
        draft.guess("columns.sequence_number", None, "a bandit log: nothing orders its rows into episodes")
    for time in roles.of("timestamp"):
        if ids := [field for field in _repeated_ids(roles, time) if _is_key(roles, [field, time])]:
            draft.remarks.append(
                f"CHECK: {ids[0].path} and {time.path} tell the rows apart. If an action affects later rows, "
                f"run init with --set {shlex.quote(f'columns.mdp_id={ids[0].path}')}"
            )


def _assign_ids(roles: Roles, ids: list[Field], why: str) -> None:
    if len(ids) == 1:
        roles.assign("mdp_id", ids[0], why)
    else:
        roles.draft.guess("columns.mdp_id", [field.path for field in ids], why)


def _is_key(roles: Roles, fields: list[Field]) -> bool:
    """Say whether rows that agree in these fields nearly always are copies of each other."""
    known = np.all([field.present for field in fields], axis=0)
    if known[roles.is_step].mean() < 0.9:
        return False
    key = combined(*(field.codes[known] for field in fields))
    others = [*roles.of("action"), *roles.of("reward"), *roles.of("action_probability")]
    others += [field for field in roles.top if field.kind in ("float", "map", "list")][:3]
    rows = combined(key, *(field.codes[known] for field in others if field not in roles.of("timestamp")))
    return bool(rows.max() - key.max() <= 0.02 * len(key))
