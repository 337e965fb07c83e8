"""This module looks for the rows that only fill short episodes up to the length of the longest."""

import numpy as np

from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.fields import Field
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.suspects import is_observed


def guess_padding(roles: Roles) -> Field | None:
    """Filter unnested rows by a mask of the real steps, and return it. Without one, point out states of zeros."""
    goes_on = np.diff(roles.rows.record) == 0
    for field in roles.named(names.FILLED, ("flag", "integer")):
        if field.flags is None:
            continue
        before, after = field.flags[:-1][goes_on], field.flags[1:][goes_on]
        # A mask that marks terminations is 0 on single rows.
        if not (after & ~before).any() and (before & ~after).any() and (~before & ~after).any():
            roles.draft.guess("input.filter", f"{field.as_sql}::boolean", "the other rows are padding")
            return field
    states = np.hstack([np.empty((len(roles.rows), 0)), *(each.coordinates for each in roles.top if is_observed(each))])
    is_zero = (states == 0).all(axis=1) & (states.shape[1] > 1)
    before, after = is_zero[:-1][goes_on], is_zero[1:][goes_on]
    if not (before & ~after).any() and (before & after).any() and (~before & after).any():
        roles.draft.warn(
            "some records end in states of zeros, as padding does, and those rows are taken for steps; "
            "leave them out with input.filter"
        )
    return None
