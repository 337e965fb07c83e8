"""Gives each step its reward, and each row of a separate reward log its outcome, such as joined or late."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import LOWEST, Floats, Ints, Segments, to_numpy
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.increment import History
from rlprep.pipelines.stages.assemble.matches import Matches, SettledRewards
from rlprep.pipelines.stages.assemble.outcomes import Outcome, Outcomes, count_outcomes
from rlprep.pipelines.stages.counts import Remarks, RewardLedger
from rlprep.pipelines.stages.quarantine import REJECTED, SOUND, rejects
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.spec import Rewards, microseconds


class LoggedRewards:
    """Takes the rewards from a bucket's own rows. `rewards` has one entry for each row, in their first order."""

    def __init__(self, bucket: Bucket) -> None:
        own = bucket.rows.columns.get("reward")
        self.rewards: Floats = np.zeros(len(bucket.rows)) if own is None else to_numpy(own, 0.0)

    def settle(self, outcomes: Outcomes, by_id: Ints) -> SettledRewards:
        """Give each reward row its outcome. `by_id` has one for an id whose rows all share theirs, and else -1."""
        return SettledRewards(None, by_id[:0], REJECTED.empty_table(), Stats())


@dataclass(frozen=True)
class RewardRules:
    """These are the rules of a build that has no separate reward log."""

    window: int | None = None  # how many microseconds after its step a reward still counts

    def join(self, bucket: Bucket, steps: EpisodeRows, history: History) -> LoggedRewards:
        return LoggedRewards(bucket)


@dataclass(frozen=True, kw_only=True)
class RewardLogRules(RewardRules):
    default: float
    combine: str
    by_id_alone: bool  # each id has one step

    @classmethod
    def of(cls, options: Rewards, by_id_alone: bool) -> "RewardLogRules":
        window = microseconds(options.window) if options.window else None
        return cls(window, default=options.default, combine=options.combine, by_id_alone=by_id_alone)

    @property
    def needs_time(self) -> bool:
        return self.window is not None or self.combine in ("first", "last")

    def join(self, bucket: Bucket, steps: EpisodeRows, history: History) -> LoggedRewards:
        return _JoinedRewards(self, bucket, steps, history)


class _JoinedRewards(LoggedRewards):
    def __init__(self, rules: RewardLogRules, bucket: Bucket, steps: EpisodeRows, history: History) -> None:
        super().__init__(bucket)
        self._window, self._bucket = rules.window, bucket
        self._matches = matches = Matches(bucket.rewards, steps, rules.window, rules.by_id_alone)
        self._through, self._waits = history.through[matches.rows.episode], history.awaited_rewards(matches)
        self._is_duplicate = matches.is_repeat | history.seen_rewards(matches)

        used = np.flatnonzero(matches.in_window & ~self._is_duplicate)
        used = used[np.argsort(matches.step[used], kind="stable")]
        runs, totals = Segments(matches.step[used]), np.full(len(steps), float(rules.default))
        self._paid = matches.step[used][runs.starts]
        totals[self._paid] = _combined(rules.combine, matches.reward[used], runs)
        self.rewards = self.rewards.copy()
        self.rewards[steps.index] += totals

    def settle(self, outcomes: Outcomes, by_id: Ints) -> SettledRewards:
        """Give each reward its outcome, which depends on its delay and on the outcome of its step."""
        matches, rows, waits = self._matches, self._matches.rows, self._waits
        of_steps = outcomes.outcome[matches.steps.index]
        of_its_step = np.where(matches.has_step, np.append(of_steps, -1)[matches.step], by_id[rows.episode])
        step_is_published = (self._through != LOWEST) & (matches.number <= self._through)  # by an earlier day
        first_that_holds = [
            (self._is_duplicate, Outcome.DUPLICATE),
            (~matches.has_step & ~waits & step_is_published, Outcome.LATE),
            (of_its_step == Outcome.QUARANTINED, Outcome.QUARANTINED),
            ((of_its_step == Outcome.CARRIED_OUT) | waits, Outcome.CARRIED_OUT),
            (matches.in_window, Outcome.JOINED),
            (matches.has_step, Outcome.LATE),  # it came after the step's window had closed
        ]
        conditions, choices = zip(*first_that_holds, strict=True)
        outcome = np.select(conditions, choices, Outcome.UNMATCHED)

        reasons = np.full(len(by_id), SOUND)
        np.minimum.at(reasons, self._bucket.rows.episode, outcomes.reason[self._bucket.rows.index])
        taken = rows.where(outcome == Outcome.QUARANTINED)
        rejected, stats = rejects(rows.columns, taken.index, reasons[taken.episode], False, "rewards")
        return SettledRewards(matches, outcome, rejected, stats.add(self._count(outcome, of_steps)))

    def _count(self, outcome: Ints, of_steps: Ints) -> Stats:
        matches, steps = self._matches, self._matches.steps
        by_time = np.flatnonzero((outcome == Outcome.JOINED) & (matches.number == LOWEST) & matches.is_timed)
        by_time = by_time[~steps.episodes.first[matches.step[by_time]]]
        earlier = steps.values("time", LOWEST)[matches.step[by_time] - 1]
        since_earlier = (matches.time[by_time] - earlier)[earlier != LOWEST]
        remarks = Remarks(
            unpaid_steps=np.isin(np.delete(of_steps, self._paid), (Outcome.PUBLISHED, Outcome.NO_NEXT_STATE)).sum(),
            waiting_rewards=(self._waits & ~matches.has_step & (outcome == Outcome.CARRIED_OUT)).sum(),
            contested_rewards=len(since_earlier) if self._window is None else (since_earlier <= self._window).sum(),
        )
        has_delay = matches.is_timed & matches.has_step & np.isin(outcome, (Outcome.JOINED, Outcome.LATE))
        by_bits = np.bincount(np.frexp(matches.delay[has_delay] // 10**6)[1])
        delays = Counter({bits: int(count) for bits, count in enumerate(by_bits) if count})
        return Stats(reward_ledger=RewardLedger(**count_outcomes(outcome)), remarks=remarks, reward_delays=delays)


def _combined(how: str, rewards: Floats, runs: Segments) -> Floats:
    if how in ("sum", "max"):
        return (np.add if how == "sum" else np.maximum).reduceat(rewards, runs.starts)
    return rewards[runs.starts if how == "first" else runs.ends]
