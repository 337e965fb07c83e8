"""This module guesses whether a log holds episodes, single decisions or finished transitions."""

from dataclasses import dataclass, replace

import numpy as np

from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.decisions import guess_masks
from rlprep.pipelines.suggest.draft import Choice
from rlprep.pipelines.suggest.endings import EndFlags, find_end_flags, guess_endings
from rlprep.pipelines.suggest.fields import Field, combined
from rlprep.pipelines.suggest.file_ends import check_file_ends
from rlprep.pipelines.suggest.logged_ids import by_logged_ids, environments
from rlprep.pipelines.suggest.nesting import by_records, guess_record_ends
from rlprep.pipelines.suggest.next_states import NextStates
from rlprep.pipelines.suggest.orders import Order, is_key, speaks_of_bandits, speaks_of_environments
from rlprep.pipelines.suggest.resets import guess_resets, has_false_steps, hides_final_state
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.sessions import by_sessions, gap_between_bursts
from rlprep.pipelines.suggest.streams import Verdict, by_counter, by_files, by_flags, streams
from rlprep.pipelines.suggest.suspects import state_fields

_ANY = ("integer", "float", "flag", "text", "list", "map", "empty")
_BANDIT = Choice("a bandit log", {"columns.mdp_id": None})


@dataclass(frozen=True)
class LogShape:
    order: Order | None  # None: the rows stand alone
    next_states: NextStates
    hides_final_state: bool = False


def guess_episodes(roles: Roles) -> LogShape:
    draft, flags = roles.draft, find_end_flags(roles)
    has_links = any(roles.named(wanted, _ANY) for wanted in names.JOINED.values())
    roles.spent |= {*flags.fields, *flags.opposites}
    stream = next(streams(roles, flags))
    verdict = None if roles.is_denied("mdp_id") or roles.is_denied("sequence_number") else _find_order(roles, flags)
    order = verdict.order if verdict and verdict.is_chosen else None
    next_states = (order or stream).next_states
    has_next = bool(roles.named(names.NEXT_STATE, _ANY) or next_states.are_most_of(state_fields(roles)))
    if order and has_next and _breaks(order):
        order = verdict = None
    if has_next and (has_links or not order):
        draft.guess("episodes.joined", True, "each row holds its next state already")
    if order:
        order.write()
    if draft.value("episodes.joined"):
        _guess_links(roles)
    elif not order:
        _guess_decisions(roles)
    if verdict and verdict.doubt and not draft.value("episodes.joined"):
        choices = (verdict.order.choice, _BANDIT) if order else (_bandit_as_drafted(roles), verdict.order.choice)
        draft.doubt(f"episodes from single decisions: {verdict.doubt}", *choices)
    if not order and not draft.value("episodes.joined"):
        roles.spent -= {*flags.fields, *flags.opposites}
        return LogShape(None, NextStates(next_states.proved, next_states.proved))
    guess_endings(roles, flags, order.steps if order else None)
    draft.put("returns.gamma", 0.99, "the default")
    if order and not draft.value("episodes.joined"):
        _guess_last_steps(order, flags)
    # Within one episode's id, no row follows the last.
    return LogShape(order, next_states, hides_final_state(order if order and len(order.steps.ends) else stream))


def _bandit_as_drafted(roles: Roles) -> Choice:
    return replace(_BANDIT, keys={"columns.sequence_number": None}) if roles.of("mdp_id") else _BANDIT


def _find_order(roles: Roles, flags: EndFlags) -> Verdict | None:
    if order := by_records(roles, flags):
        return Verdict(order, True)
    if order := by_logged_ids(roles, flags):
        order = _with_cuts(order, flags)
        return Verdict(order, True, "" if "columns.mdp_id" in roles.draft.given else _doubt_about_ids(order, flags))
    if "columns.mdp_id" in roles.draft.given:
        return None
    verdict = by_flags(roles, flags) if flags.fields else by_files(roles, flags)
    # A step's number also shows the ends that no flag marks.
    counted = by_counter(roles, flags) if flags.fields else None
    if counted and not len(counted.steps.ends) and (verdict.is_chosen or not speaks_of_bandits(roles)):
        is_marked = flags.rows[:-1][np.diff(counted.number.numbers) < 0].all()
        verdict = Verdict(verdict.order if is_marked else counted, True)
    if verdict.is_chosen and not verdict.doubt:
        return verdict
    sessions = by_sessions(roles, flags)
    return sessions if sessions and (sessions.is_chosen or not verdict.is_chosen) else verdict


def _doubt_about_ids(order: Order, flags: EndFlags) -> str:
    last = order.ids[-1]
    if (
        last.is_named((*names.TRAJECTORY, *names.ENVIRONMENT))
        or last.path == "_group"
        or speaks_of_environments(order.roles)
    ):
        return ""
    if order.cut and not order.shows_episodes:
        return f"{flags.named} is named like an end flag, and no state is seen to start afresh after it"
    is_unordered = order.number.path == "_row" and not (order.shows_episodes or order.motion.is_smooth)
    return f"{last.path} groups the rows, and nothing but their place orders them" if is_unordered else ""


def _with_cuts(order: Order, flags: EndFlags) -> Order:
    """Cut the ids' rows after each flag, if those ids name streams of episodes."""
    roles, steps = order.roles, order.steps
    if "episodes.cut" in roles.draft.given or roles.draft.value("episodes.continuing"):
        return replace(order, cut=roles.draft.value("episodes.cut") or {})
    if not flags.fields:
        is_timed = roles.of("timestamp") == [order.number] and order.ids[-1].is_named(names.PERSON)
        if is_timed and (gap := gap_between_bursts(order.ids[-1], order.number)):
            roles.draft.offer("episodes.cut", {"gap": gap}, "makes an episode of each burst of rows")
        return order
    inside = steps.ends[roles.is_step[steps.next[steps.ends]]]
    is_episode = order.ids[-1].is_named(names.EPISODE)
    if not is_episode and (order.ids[-1].is_named((*names.ENVIRONMENT, "file")) or len(inside) > flags.rows.sum() / 4):
        return replace(order, cut={"flags": True})
    if len(inside) > max(flags.rows.sum() / 2, 1):
        after = steps.next[inside]
        if flags.rows[after].mean() > 0.9:
            roles.draft.warn(f"{flags.named} stays set for several steps, and such an episode will be quarantined")
        elif (steps.next[after] >= 0).mean() > 0.1:
            return replace(order, cut={"flags": True})
    elif "columns.mdp_id" not in roles.draft.given and environments(roles):
        # A logger that counts an episode at each flag gives the false step to the next one.
        stream = next(streams(roles, flags))
        if stream.shows_episodes and has_false_steps(stream) == (True, ""):
            roles.spent |= {order.number, *order.ids}
            return stream
    return order


def _breaks(order: Order) -> bool:
    """Say whether the next states belie an order that only the rows' places suggest, which makes them transitions."""
    roles, steps = order.roles, order.steps
    if order.number.path != "_row" or order.ids[-1].is_named(names.EPISODE) or roles.rows.of_records is not None:
        return False
    if "columns.mdp_id" in roles.draft.given or "columns.next_state_features" in roles.draft.given:
        return False
    if not order.next_states.proved:
        return bool(order.next_states.pairs) and not order.shows_episodes
    rows = steps.inner[roles.is_step[steps.inner]]
    breaks = int((~order.next_states.continues(steps, rows)).sum())
    if breaks > roles.rows.unreadable:
        roles.draft.warn(
            f"in {breaks:,} sampled rows, no flag is set and the next state is not that of the next row, so episodes "
            "seem to end unmarked, as at a time limit; the rows are taken as transitions, with no episode_value"
        )
    return breaks > roles.rows.unreadable


def _guess_links(roles: Roles) -> None:
    for role, wanted in names.JOINED.items():
        field = roles.claim(role, wanted, _ANY)
        if field and role == "possible_next_actions" and field.kind == "list":
            guess_masks(roles, field)


def _guess_last_steps(order: Order, flags: EndFlags) -> None:
    roles, draft = order.roles, order.roles.draft
    if roles.rows.of_records is not None and not order.ids[-1].sql:
        guess_record_ends(order, flags)
    elif flags.fields and (order.cut.get("flags") or len(order.steps.ends)):
        guess_resets(order)
        check_file_ends(order)
    if draft.value("columns.terminated") or draft.value("columns.truncated"):
        return
    for field in roles.named(names.STARTED, names.FLAGS)[:1] if not order.ids[-1].is_named(names.EPISODE) else ():
        draft.warn(f"{field.path} marks first steps, and rlprep cuts after last steps; save a flag on the row before")
    if order.ids[-1].path in ("_file", "_env") and roles.rows.files == 1 and "_group" not in roles.rows.order:
        draft.guess(
            "episodes.unflagged", "truncated", "no column marks an end; write terminated if the log has all of it"
        )
    else:
        why = "no column marks an end; write truncated if the logging stopped before the episodes did"
        draft.guess("episodes.unflagged", "terminated", why)


def _guess_decisions(roles: Roles) -> None:
    """Treat the log as a bandit log, and look for columns that name each decision."""
    draft = roles.draft
    draft.guess("columns.mdp_id", None, "a bandit log: no columns were found that order rows into episodes")
    for field in roles.named(("mdp_id", *names.DECISION), names.IDS):
        others = (*roles.named(names.SLOT, names.IDS), *roles.of("action")[:1])
        keys = (key for key in ([field], *([field, other] for other in others)) if key[-1].kind in names.IDS)
        ids = next((key for key in keys if is_key(roles, key)), None)
        # A repeated id must be a repeated row, which a column of a few values cannot promise.
        if ids and field.present.all() and combined(*(each.codes for each in ids)).max() * 2 > len(field.cells):
            _name_decisions(roles, ids)
            break
    if draft.value("columns.mdp_id"):
        draft.guess("columns.sequence_number", None, "a bandit log: nothing orders its rows into episodes")


def _name_decisions(roles: Roles, ids: list[Field]) -> None:
    why = "names one decision, so a repeated row counts once"
    if len(ids) == 1:
        roles.assign("mdp_id", ids[0], why)
    else:
        roles.draft.guess("columns.mdp_id", [field.path for field in ids], why)
