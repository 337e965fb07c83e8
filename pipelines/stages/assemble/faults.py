"""One bad row makes the values of its whole episode wrong, so the episode is quarantined."""

from dataclasses import dataclass

import numpy as np

from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.kernels.packed import entries_in, rows_with
from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, Ints, as_float32
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.logs.base import LogKind
from rlprep.pipelines.stages.assemble.outcomes import Decided, Outcome
from rlprep.pipelines.stages.quarantine import SOUND
from rlprep.schemas.tables import REASONS


@dataclass(frozen=True)
class FaultRules:
    log: LogKind
    actions: ActionSpace
    needs_reward: bool  # in each step of the main log
    needs_time: bool

    def first_faults(self, bucket: Bucket, rows: EpisodeRows, in_conflict: Flags) -> Ints:
        """Return each row's first reason as a place in REASONS, or SOUND."""
        is_step = ~self.log.closing_rows(rows)
        later_steps = rows.episodes.remaining - rows.episodes.any(~is_step)
        probability, discount = rows.values("probability", 1.0), rows.values("discount", 1.0)
        is_positive = np.isfinite(stored := as_float32(probability)) & (stored > 0)
        has_no_reward = is_step & ~rows.has("reward") & self.needs_reward
        faults = {
            "conflict": in_conflict,
            "bad_reward": has_no_reward | ~np.isfinite(as_float32(rows.values("reward", 0.0))),
            "bad_probability": is_step & ~(is_positive & ((probability <= 1) | self.actions.may_log_density(rows))),
            "bad_discount": is_step & ~((discount >= 0) & (discount <= 1)),
            "bad_feature": _has_infinite_feature(bucket, rows),
            "missing_action": ~rows.has("action") & (is_step | rows.episodes.first),
            "step_after_end": rows.has_end_flag & (later_steps > 0),
            "unreadable": is_step & ~rows.has("time") & self.needs_time,
        }
        codes = np.full(len(rows), SOUND)
        for found in (faults, self.log.faults(rows), self.actions.faults(rows, bucket.tokens["action"])):
            for reason, marked in found.items():
                codes[marked] = np.minimum(codes[marked], REASONS.index(reason))
        return codes


def quarantine(
    rows: EpisodeRows, with_repeats: EpisodeRows, faults: Ints, may_take: Flags
) -> tuple[EpisodeRows, list[Decided]]:
    """Keep the sound episodes. A bad one that may not be taken yet is carried, so that all of it goes together."""
    reason = rows.episodes.min(faults)
    is_bad = reason != SOUND
    is_taken = is_bad & may_take
    by_id = np.full(with_repeats.episode.max(initial=-1) + 1, SOUND)
    by_id[rows.episode[is_taken]] = reason[is_taken]
    taken, culprits = with_repeats.where(by_id[with_repeats.episode] != SOUND), is_taken & (faults == reason)
    return rows.where(~is_bad), [
        Decided(rows.index[is_bad], Outcome.CARRIED_OUT),
        Decided(taken.index, Outcome.QUARANTINED, by_id[taken.episode]),
        Decided(rows.index[culprits], Outcome.QUARANTINED, reason[culprits], at_fault=True),
    ]


def _has_infinite_feature(bucket: Bucket, rows: EpisodeRows) -> Flags:
    bad, packing = np.zeros(len(rows), bool), bucket.packing
    for name, space in packing.spaces.items():
        if name in rows and space in packing.feature_spaces:
            entries = entries_in(rows.columns[name])[1]
            infinite = np.isinf(entries["value"])
            if (known := packing.known[space]) is not None and infinite.any():
                infinite &= np.array([each in known or not each for each, _ in bucket.tokens[space]])[entries["key"]]
            bad |= rows_with(rows.columns[name], infinite).take(rows.index)
    return bad
