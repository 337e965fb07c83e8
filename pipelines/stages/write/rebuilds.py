"""Makes the episodes table's column `for_rebuilds`, which holds what only a build that reads the dataset needs."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.actions.base import ActionSpace, Choices, FittedActions
from rlprep.pipelines.kernels.dense import DenseFeatures
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Ints, Segments, lists, to_numpy


def for_rebuilds(
    entries: Arrays, episodes: Segments, actions: ActionSpace, fitted: FittedActions, raw: DenseFeatures | None
) -> pa.Array:
    """Return a struct for each episode, with the gap after its last step and the possible actions of its closing row.

    Where the features of actions are normalized, `raw` gives their raw values, and each step's candidates are added.
    """

    def possible(prefix: str, name: str, at: Ints) -> Arrays:
        action, listed, ids = (take(entries[each], at) for each in ("action", name, "id"))
        choices = Choices(prefix, action, listed, np.zeros(len(at), bool), ids)
        columns = actions.columns(choices, replace(fitted, features=raw or fitted.features))
        return {name: column for name, column in columns.items() if name.startswith("possible_")}

    fields = {"time_diff": take(entries["time_diff"], episodes.ends)}
    # In a log with no next states, `has_final_state` says this. So the two ways to log a final state give one table.
    fields["has_closing_row_too"] = pa.array(to_numpy(entries["is_closed"])[episodes.ends] & actions.layout.has_next)
    if "possible" in entries:
        fields |= possible("next_", "possible_next", episodes.ends)
    if "possible" in entries and raw:
        is_step = ~to_numpy(entries["final"])
        lengths = episodes.count(is_step)[episodes.starts]
        fields |= {
            name: lists(each, lengths) for name, each in possible("", "possible", np.flatnonzero(is_step)).items()
        }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
