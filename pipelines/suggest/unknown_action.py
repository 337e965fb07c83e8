"""This module names the columns that may be the action, when none is named like one."""

import shlex

import numpy as np

from rlprep.errors import listing
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.episodes import LogShape
from rlprep.pipelines.suggest.fields import Field
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.suspects import is_observed

_MOST = 3
_NO_ACTIONS = (*names.EPISODE, *names.DECISION, *names.PRODUCER, *names.STEP, *names.CLOCK, *names.STATE, *names.REWARD)


def ask_for_action(roles: Roles, shape: LogShape) -> None:
    """Name the likely actions, and keep them out of the features, where the true one would give itself away."""
    if not (likely := _likely_actions(roles, shape)):
        return
    roles.spent |= set(likely)
    paths, is_one = listing(field.path for field in likely), len(likely) == 1
    unnested = listing(roles.draft.value("input.unnest") or ())
    roles.draft.put(
        "columns.action", "action", f"TO DO: name the action, which may be {'' if is_one else 'one of '}{paths}"
    )
    roles.draft.warn(
        f"no column is named like an action{f', even with {unnested} in input.unnest' if unnested else ''}. "
        f"The likeliest {'is' if is_one else 'are'} {paths}, so {'it is' if is_one else 'they are'} left out of the "
        f"features; run init again with the right one, as in --set {shlex.quote(f'columns.action={likely[0].path}')}"
    )


def _likely_actions(roles: Roles, shape: LogShape) -> list[Field]:
    """Return the best few. Logs tend to give the state, then the action, then its probability and its reward."""
    taken = roles.taken | set(shape.next_states.fields) | set(shape.next_states.pairs)
    free = [
        field
        for field in roles.top
        if taken.isdisjoint(field.walk()) and field.path not in (roles.rows.of_records or ())
        if field.kind not in ("time", "bytes", "empty") and not field.from_folder and field.distinct > 1
        if not (field.is_named(_NO_ACTIONS) or is_observed(field) or names.INDEX_WORDS.intersection(field.words))
    ]
    places = {field: place for place, field in enumerate(roles.top)}
    outcomes = [places[each] for role in ("action_probability", "reward") for each in roles.of(role) if each in places]
    end = min(outcomes, default=len(places))
    free.sort(key=lambda field: (places[field] > end, abs(end - places[field])))
    # The mean of 1 / propensity estimates how many actions there are.
    for probability in (field for field in roles.of("action_probability") if field.is_number):
        count = np.mean(1 / positive) if len(positive := probability.numbers[probability.numbers > 0]) else 0
        free = [field for field in free if field.kind != "float" and 0.8 <= count / field.distinct <= 1.25] or free
    return free[:_MOST]
