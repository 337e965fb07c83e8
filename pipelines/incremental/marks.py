"""Works out the marks that a day leaves, by which later days recognize its events and its keys."""

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.segments import LOWEST, Ints
from rlprep.pipelines.stages.assemble.matches import Matches
from rlprep.pipelines.stages.assemble.outcomes import Outcome
from rlprep.pipelines.stages.marks import keyed_marks, marks_table, routes
from rlprep.pipelines.stages.read.logs import step_key


def finished_marks(matches: Matches, of_rewards: Ints, of_rows: np.ndarray) -> pa.Table:
    """Return the marks of the rewards and the steps that are finished with, given the outcomes of both."""
    rows, section = matches.rows, matches.rules.section
    is_done = (of_rewards != Outcome.CARRIED_OUT) & (of_rewards != Outcome.DUPLICATE)
    events = routes(rows.where(is_done & rows.has("event"))["event"], "event", section)
    tables = [marks_table(events, events)]
    if matches.rules.by_key:
        by_values = is_done & ~rows.has("event")
        steps = matches.steps.where(matches.steps.has(step_key(section)))
        steps = steps.where(of_rows[steps.index] != Outcome.CARRIED_OUT)
        keys = routes(steps[step_key(section)], "key", section)
        tables.append(marks_table(*keyed_marks(rows.where(by_values), matches.has_step[by_values])))
        tables.append(marks_table(keys, keys, steps.values("time", LOWEST)))
    return pa.concat_tables(tables)
