"""Which rows a day may publish, because nothing that could change them is still to come."""

import numpy as np

from rlprep.pipelines.kernels.returns import steps_within
from rlprep.pipelines.kernels.segments import HIGHEST, LOWEST, Flags, offsets_of
from rlprep.pipelines.stages.faults import closing_rows, end_flags
from rlprep.pipelines.stages.link import Linked, clock_of
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.rows import Rows
from rlprep.schemas.spec import microseconds


def episodes_due(plan: Plan, rows: Rows) -> Flags:
    if plan.day is None or plan.hold or not plan.layout.ids:
        return np.full(len(rows), not plan.hold)
    options, episodes = plan.spec.episodes, rows.episodes
    latest = episodes.max(rows.values("time", LOWEST))
    has_ended = episodes.any(end_flags(rows) | closing_rows(plan, rows)) | (plan.layout.number is None)
    due = has_ended & (latest < plan.midnight - microseconds(options.grace))
    if options.idle_timeout:
        due |= latest < plan.midnight - microseconds(options.idle_timeout)
    return due if plan.window is None else due & (latest < plan.midnight - plan.window)


def steps_due(plan: Plan, linked: Linked) -> Flags:
    """The steps of open, continuing episodes whose horizon and n-step window are filled by rows that are old enough."""
    steps, episodes, returns = linked.steps, linked.episodes, plan.spec.returns
    assert returns.horizon
    clock, tick = clock_of(plan, steps)
    # The first step past which nothing can fall inside the horizon.
    filling = steps_within(clock, episodes.remaining, min(returns.horizon * tick - 1, HIGHEST))
    needed = np.maximum(filling, returns.n_step)
    cutoff = plan.midnight - microseconds(plan.spec.episodes.grace) - (plan.window or 0)
    recent_before = offsets_of(steps.values("time", HIGHEST) >= cutoff)
    last_needed = np.arange(len(steps)) + np.minimum(needed, episodes.remaining)
    is_old = recent_before[last_needed + 1] == episodes.spread(recent_before[episodes.starts])
    return (needed <= episodes.remaining) & is_old
