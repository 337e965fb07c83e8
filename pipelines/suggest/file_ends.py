"""This module looks at how the streams of a log that is cut by flags stop at the ends of its files."""

import numpy as np

from rlprep.pipelines.suggest.draft import Choice
from rlprep.pipelines.suggest.fields import Field
from rlprep.pipelines.suggest.orders import Order, is_key


def check_file_ends(order: Order) -> None:
    _leave_out_first_states(order)
    if time := _time_across_files(order):
        ids = [each.path for each in order.ids if each.path != "_file"] or ["stream"]
        keys: dict[str, object] = {} if len(order.ids) > 1 else {"input.derive.stream": "0"}
        keys |= {"columns.mdp_id": ids, "columns.sequence_number": time.path}
        order.roles.draft.doubt(
            f"whether episodes run on from file to file: by {time.path}, each file begins after another stops",
            Choice("a run in each file", {"columns.mdp_id": order.paths}),
            Choice("one run", keys),
        )
    elif _runs_on(order):
        order.roles.draft.warn(
            "a file begins with the state at which another stops, so episodes run on from file to file and are cut "
            "there; save the steps in one file, or with a `step` that counts on"
        )


def _leave_out_first_states(order: Order) -> None:
    """Where a reset takes no row, the extra state after a stream's last flag begins an episode and closes none."""
    roles, steps, draft = order.roles, order.steps, order.roles.draft
    after = steps.next[steps.ends]
    extra = after[~roles.is_step[after]]
    if draft.value("episodes.autoreset") or draft.value("input.filter") or not 0 < len(extra) < len(after):
        return
    if (steps.next[extra] < 0).all() and len(roles.of("action")) == 1:
        why = "after an end flag, the extra state is the next episode's first and no final state"
        draft.guess("input.filter", f"{roles.of('action')[0].as_sql} is not null", why)


def _time_across_files(order: Order) -> Field | None:
    """Return the time of the steps, if it orders each stream's rows through files that follow one another."""
    roles, file = order.roles, order.roles.rows.order["_file"]
    streams = [each for each in order.ids if each is not file]
    if file not in order.ids or file.distinct < 2 or "columns.mdp_id" in roles.draft.given:
        return None
    stops = np.flatnonzero((order.steps.next[:-1] < 0) & roles.is_step)
    if any(each.sql for each in streams) or order.is_flagged[stops].all():
        return None
    for time in roles.of("timestamp"):
        changes = np.count_nonzero(np.diff(file.codes[np.argsort(time.numbers, kind="stable")]))
        if changes == file.distinct - 1 and is_key(roles, [*streams, time]):
            return time
    return None


def _runs_on(order: Order) -> bool:
    """Say whether the last next state of one file is the first state of another, and of no other sampled row."""
    steps, file, pairs = order.steps, order.roles.rows.order["_file"], order.next_states.proved
    if file not in order.ids or file.distinct < 2 or not pairs:
        return False
    states, following = (np.sum([each.fingerprints for each in own], axis=0) for own in (pairs, pairs.values()))
    last = following[(steps.next[:-1] < 0) & ~steps.is_flagged]
    return any((states == first).sum() == 1 for first in np.intersect1d(last, states[steps.starts]))
