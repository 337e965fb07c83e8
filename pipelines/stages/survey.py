"""Counts and samples of the features that the transform will be fitted on."""

from collections import Counter

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.kernels.hashing import combine, hash_values, salt
from rlprep.pipelines.kernels.segments import Flags, is_list, places, unlist
from rlprep.pipelines.stages.blocks import entries_in, packed_columns
from rlprep.pipelines.stages.faults import names_next_action
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.profiles import profile
from rlprep.pipelines.stages.rows import Rows
from rlprep.pipelines.stages.stats import Stats


def survey(plan: Plan, rows: Rows, is_train: Flags, uses_next: Flags, tokens: Tokens, stats: Stats) -> None:
    """`uses_next` marks the rows whose logged next state and next action reach the dataset."""
    for name, space in packed_columns(plan).items():
        if name not in rows:
            continue
        is_used = uses_next if "next" in name else np.ones(len(rows), bool)
        if name == "next_action" and plan.layout.action_kind == "discrete":
            is_used = is_used & names_next_action(plan, rows.columns, tokens).take(rows.index)
        for in_train, counts in ((True, stats.train), (False, stats.elsewhere)):
            index = np.sort(rows.index[is_used & (is_train == in_train)])
            if not len(index):
                continue
            is_whole = len(index) == len(rows.columns[name])
            array = rows.columns[name] if is_whole else take(rows.columns[name], index)
            counts[space].update(_counted(array, tokens[space]))
            vectors = array.flatten() if is_list(array.type) else array
            stats.tallies[f"{space} vectors"] += len(vectors) - vectors.null_count
            if in_train and _is_profiled(plan, space):
                _add_profiles(plan, Rows(rows.columns, index, index), name, array, tokens[space], space, stats)


def _is_profiled(plan: Plan, space: str) -> bool:
    has_features = space == "state" or plan.layout.action_kind == "features"
    return has_features and bool(plan.spec.features.normalize)


def _counted(array: pa.Array, tokens: list[tuple[str, str | None]]) -> Counter[tuple[str, str | None]]:
    totals = np.bincount(entries_in(array)[1]["key"])
    return Counter({tokens[key]: int(totals[key]) for key in np.flatnonzero(totals)})


def _add_profiles(
    plan: Plan, rows: Rows, name: str, array: pa.Array, tokens: list[tuple[str, str | None]], space: str, stats: Stats
) -> None:
    hashes = combine(hash_values(rows["id"], salt("sample", name, plan.spec.seed)), rows.number)
    if is_list(array.type):
        candidates = unlist(array)[0]
        hashes = combine(hashes.repeat(candidates), places(candidates))
    known = plan.known_names(space)
    names = {
        key: each
        for key, (each, category) in enumerate(tokens)
        if category is None and (known is None or each in known)
    }
    stats.add_profiles(space, profile(*entries_in(array), hashes, names))
