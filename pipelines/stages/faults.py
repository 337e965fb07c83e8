"""What makes an episode unfit to publish."""

import numpy as np
import pyarrow as pa

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.decode.scalars import integers
from rlprep.pipelines.kernels.packed import unpack
from rlprep.pipelines.kernels.segments import Flags, Ints, is_list, is_valid, sums, to_numpy, unlist
from rlprep.pipelines.stages.blocks import entries_in, packed_columns
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.rows import Rows
from rlprep.schemas.tables import REASONS

SOUND = len(REASONS)


def closing_rows(plan: Plan, rows: Rows) -> Flags:
    return rows.episodes.last & ~rows.has("action") & (not plan.spec.episodes.joined)


def end_flags(rows: Rows) -> Flags:
    return rows.values("terminated", False) | rows.values("truncated", False)


def allows_nothing(plan: Plan, options: pa.Array) -> Flags:
    """Logged, and empty or a mask of zeros."""
    if plan.layout.action_kind != "discrete":
        return is_valid(options) & (unlist(options)[0] == 0)
    counts, entries = unpack(options)
    return is_valid(options) & ((sums(entries["value"], counts) if plan.spec.actions.masks else counts) == 0)


def first_faults(plan: Plan, rows: Rows, conflict: Flags, tokens: Tokens) -> Ints:
    """Each row's first reason, as a place in REASONS, or SOUND."""
    is_step = ~closing_rows(plan, rows)
    later_steps = rows.episodes.remaining - rows.episodes.any(~is_step)
    probability, discount = rows.values("probability", 1.0), rows.values("discount", 1.0)
    may_be_density = plan.layout.action_kind == "features" and ~_has_candidates(rows)
    faults = {
        "conflict": conflict,
        "bad_reward": _bad_reward(plan, rows, is_step),
        "bad_probability": is_step
        & ~(_is_finite(probability) & (_as_float32(probability) > 0) & ((probability <= 1) | may_be_density)),
        "bad_discount": is_step & ~((discount >= 0) & (discount <= 1)),
        "bad_feature": _bad_feature(plan, rows, tokens),
        "missing_action": ~rows.has("action") & (is_step | rows.episodes.first),
        "unknown_action": _unknown_action(plan, rows, tokens),
        "action_not_possible": _not_possible(plan, rows),
        "step_after_end": end_flags(rows) & (later_steps > 0),
        "unreadable": is_step & ~rows.has("time") & plan.needs_time,
    }
    codes = np.full(len(rows), SOUND)
    for reason, found in reversed(faults.items()):
        codes[found] = REASONS.index(reason)
    return codes


def _as_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _is_finite(values: np.ndarray) -> Flags:
    return np.isfinite(_as_float32(values))


def _has_candidates(rows: Rows) -> Flags:
    return unlist(rows.columns["possible"])[0].take(rows.index) > 0 if "possible" in rows else np.zeros(len(rows), bool)


def _bad_reward(plan: Plan, rows: Rows, is_step: Flags) -> Flags:
    is_required = "reward" in rows and not plan.rewards
    bad = ~_is_finite(rows.values("reward", 0.0)) | (is_step & ~rows.has("reward") & is_required)
    if "carried.reward_timeline" in rows and "reward_timeline" in plan.layout.roles:
        counts, ahead, rewards = timeline_of(rows.columns["carried.reward_timeline"])
        bad |= sums(~_is_finite(rewards) | (ahead < 0), counts).take(rows.index) > 0
    return bad


def timeline_of(timelines: pa.Array) -> tuple[Ints, Ints, np.ndarray]:
    """The length of each timeline, and each entry's steps ahead (-1 if that is no integer) and reward."""
    counts, pairs = unlist(timelines)
    return counts, to_numpy(integers(pairs.field("key"), "reward_timeline"), -1), to_numpy(pairs.field("value"), np.nan)


def _rows_with(array: pa.Array, marked: Flags) -> Flags:
    """The rows that hold a marked entry."""
    if not marked.any():
        return np.zeros(len(array), bool)
    found = sums(marked, entries_in(array)[0])
    return (sums(found, unlist(array)[0]) if is_list(array.type) else found) > 0


def _bad_feature(plan: Plan, rows: Rows, tokens: Tokens) -> Flags:
    bad = np.zeros(len(rows), bool)
    for name, space in packed_columns(plan).items():
        if name in rows and (space == "state" or plan.layout.action_kind == "features"):
            entries = entries_in(rows.columns[name])[1]
            infinite = np.isinf(entries["value"])
            if (known := plan.known_names(space)) is not None and infinite.any():
                infinite &= np.array([each in known or not each for each, _ in tokens[space]])[entries["key"]]
            bad |= _rows_with(rows.columns[name], infinite).take(rows.index)
    return bad


def _unknown_action(plan: Plan, rows: Rows, tokens: Tokens) -> Flags:
    unknown = np.zeros(len(rows), bool)
    if plan.layout.action_kind == "discrete" and plan.action_names is not None:
        known = set(plan.action_names)
        is_unknown = np.array([name not in known for name, _ in tokens["action"]], bool)
        for name in ("action", "possible", "next_action", "possible_next") if is_unknown.any() else ():
            if name in rows:
                entries = unpack(rows.columns[name])[1]
                found = _rows_with(rows.columns[name], is_unknown[entries["key"]] & (entries["value"] != 0))
                if name == "next_action":
                    found &= names_next_action(plan, rows.columns, tokens)
                unknown |= found.take(rows.index)
    return unknown


def ends_by_its_own_word(plan: Plan, columns: dict[str, pa.Array]) -> Flags:
    """The rows of a joined log that are terminal."""
    ends = to_numpy(columns["terminated"], False) if "terminated" in columns else np.zeros(len(columns["id"]), bool)
    return ends | allows_nothing(plan, columns["possible_next"]) if "possible_next" in columns else ends


def names_next_action(plan: Plan, columns: dict[str, pa.Array], tokens: Tokens) -> Flags:
    """The rows whose logged next action must have an id: -1, and whatever a terminal row holds, stand for none."""
    is_minus_one = np.array([name == "-1" for name, _ in tokens["action"]], bool)
    logged = columns["next_action"]
    return ~ends_by_its_own_word(plan, columns) & ~_rows_with(logged, is_minus_one[unpack(logged)[1]["key"]])


def _not_possible(plan: Plan, rows: Rows) -> Flags:
    if plan.layout.action_kind != "discrete" or "possible" not in rows:
        return np.zeros(len(rows), bool)
    has_action, actions = unpack(rows.columns["action"])
    chosen = np.zeros(len(has_action), np.uint32)
    chosen[has_action > 0] = actions["key"]
    counts, options = unpack(rows.columns["possible"])
    is_listed = sums((options["key"] == chosen.repeat(counts)) & (options["value"] != 0), counts) > 0
    return rows.has("action") & rows.has("possible") & ~is_listed.take(rows.index)
