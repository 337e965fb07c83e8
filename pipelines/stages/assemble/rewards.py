"""Gives each step its reward, and each row of a separate reward log its outcome, such as joined or late."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from rlprep.pipelines.kernels.rows import EpisodeRows
from rlprep.pipelines.kernels.segments import LOWEST, Flags, Floats, Ints, Segments, to_numpy
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.increment import History
from rlprep.pipelines.stages.assemble.matches import Matches, MatchRules, SettledRewards
from rlprep.pipelines.stages.assemble.outcomes import Outcome, Outcomes, count_outcomes
from rlprep.pipelines.stages.counts import Remarks, RewardLedger
from rlprep.pipelines.stages.quarantine import REJECTED, SOUND, rejects
from rlprep.pipelines.stages.stats import Stats

_REDUCTIONS = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}


class LoggedRewards:
    """Takes the rewards from a bucket's own rows. `rewards` has one entry for each row, in their first order."""

    def __init__(self, bucket: Bucket) -> None:
        own = bucket.rows.columns.get("reward")
        self.rewards: Floats = np.zeros(bucket.size) if own is None else to_numpy(own, 0.0)
        self.lacks_required: Flags = np.zeros(len(bucket.ids), bool)  # for each id

    def settle(self, outcomes: Outcomes, by_id: Ints, is_unwanted: Flags) -> SettledRewards:
        """Give each reward row its outcome.

        `by_id` has an outcome for an id whose rows all share theirs, and else -1. `is_unwanted` marks the ids that
        `episodes.filter` or `rewards.required` takes out.
        """
        return SettledRewards([], REJECTED.empty_table(), Stats())


@dataclass(frozen=True)
class RewardRules:
    """These are the rules of a build that has no separate reward log."""

    window: int | None = None  # how many microseconds after its step a reward of any log still counts

    def join(self, bucket: Bucket, steps: EpisodeRows, history: History) -> LoggedRewards:
        return LoggedRewards(bucket)


@dataclass(frozen=True, kw_only=True)
class RewardLogRules(RewardRules):
    sections: tuple[MatchRules, ...]

    def join(self, bucket: Bucket, steps: EpisodeRows, history: History) -> LoggedRewards:
        return _JoinedRewards(self.sections, bucket, steps, history)


class _JoinedRewards(LoggedRewards):
    def __init__(self, sections: tuple[MatchRules, ...], bucket: Bucket, steps: EpisodeRows, history: History) -> None:
        super().__init__(bucket)
        self._bucket, self.rewards, section = bucket, self.rewards.copy(), bucket.rewards.values("section", 0)
        self._logs = [
            _Log(Matches(own, bucket.rewards.where(section == own.section), steps), history) for own in sections
        ]
        for log in self._logs:
            self.rewards[steps.index] += log.totals
            if log.matches.rules.is_required:
                self.lacks_required |= np.bincount(steps.episode[log.paid], minlength=len(bucket.ids)) == 0

    def settle(self, outcomes: Outcomes, by_id: Ints, is_unwanted: Flags) -> SettledRewards:
        settled = [(log.matches, log.outcomes(outcomes, by_id, is_unwanted)) for log in self._logs]
        reasons = np.full(len(by_id), SOUND)
        np.minimum.at(reasons, self._bucket.rows.episode, outcomes.reason[self._bucket.rows.index])
        taken = [matches.rows.where(outcome == Outcome.QUARANTINED) for matches, outcome in settled]
        index, episode = (np.concatenate([getattr(each, name) for each in taken]) for name in ("index", "episode"))
        rejected, stats = rejects(self._bucket.rewards.columns, index, reasons[episode], False, "rewards")
        counts = (log.count(outcome, outcomes) for log, (_, outcome) in zip(self._logs, settled, strict=True))
        return SettledRewards(settled, rejected, stats.add(*counts))


class _Log:
    """Joins the rows of one reward log. `totals` is what it adds to each step, and `paid` lists those with a match."""

    def __init__(self, matches: Matches, history: History) -> None:
        self.matches, rows = matches, matches.rows
        through, key_is_published = history.through[rows.episode], rows.values("is_late", False)
        self._step_is_published = ((through != LOWEST) & (matches.number <= through)) | key_is_published
        self._waits = history.awaited_rewards(matches) & ~key_is_published
        self._is_duplicate = matches.is_repeat | history.seen_rewards(matches)

        used = np.flatnonzero(matches.in_window & ~self._is_duplicate)
        used = used[np.argsort(matches.step[used], kind="stable")]
        runs, self.totals = Segments(matches.step[used]), np.full(len(matches.steps), float(matches.rules.default))
        self.paid = matches.step[used][runs.starts]
        self.totals[self.paid] = _combined(matches.rules.combine, matches.reward[used], runs)

    def outcomes(self, outcomes: Outcomes, by_id: Ints, is_unwanted: Flags) -> Ints:
        """Return each reward's outcome, which depends on its delay and on the outcome of its step."""
        matches, episode, waits = self.matches, self.matches.rows.episode, self._waits
        of_steps = np.append(outcomes.outcome[matches.steps.index], -1)
        of_its_step = np.where(matches.has_step, of_steps[matches.step], by_id[episode])
        first_that_holds = [
            (self._is_duplicate, Outcome.DUPLICATE),
            (~matches.has_step & ~waits & self._step_is_published, Outcome.LATE),
            (of_its_step == Outcome.QUARANTINED, Outcome.QUARANTINED),
            ((of_its_step == Outcome.CARRIED_OUT) | waits, Outcome.CARRIED_OUT),
            (matches.in_window & is_unwanted[episode], Outcome.FILTERED),
            (matches.in_window, Outcome.JOINED),
            (matches.has_step, Outcome.LATE),  # it came after the step's window had closed
        ]
        conditions, choices = zip(*first_that_holds, strict=True)
        return np.select(conditions, choices, Outcome.UNMATCHED)

    def count(self, outcome: Ints, outcomes: Outcomes) -> Stats:
        matches, steps, rules = self.matches, self.matches.steps, self.matches.rules
        of_steps, is_joined = outcomes.outcome[steps.index], outcome == Outcome.JOINED
        by_time = np.flatnonzero(is_joined & (matches.number == LOWEST) & matches.is_timed & (not rules.pays_last_step))
        by_time = by_time[~steps.episodes.first[matches.step[by_time]]]
        earlier = steps.values("time", LOWEST)[matches.step[by_time] - 1]
        since_earlier = (matches.time[by_time] - earlier)[earlier != LOWEST]
        is_stranded = of_steps[matches.step[is_joined]] == Outcome.NO_NEXT_STATE
        is_kept = np.isin(of_steps, (Outcome.PUBLISHED, Outcome.NO_NEXT_STATE))
        is_unpaid = is_kept.copy()
        is_unpaid[self.paid] = False
        last_steps = steps.episodes.ends if rules.pays_last_step else np.zeros(0, np.int64)
        remarks = Remarks(
            unpaid_steps=is_unpaid.sum(),
            payable_episodes=is_kept[last_steps].sum(),
            unpaid_episodes=is_unpaid[last_steps].sum(),
            waiting_rewards=(self._waits & ~matches.has_step & (outcome == Outcome.CARRIED_OUT)).sum(),
            contested_rewards=len(since_earlier) if rules.window is None else (since_earlier <= rules.window).sum(),
            stranded_rewards=is_stranded.sum() * rules.pays_last_step,
            differing_repeats=matches.differs.sum(),
        )
        has_delay = matches.is_timed & matches.has_step & np.isin(outcome, (Outcome.JOINED, Outcome.LATE))
        by_bits = np.bincount(np.frexp(matches.delay[has_delay] // 10**6)[1])
        delays = Counter({bits: int(count) for bits, count in enumerate(by_bits) if count})
        counted = Stats.of_reward_log(rules.section, RewardLedger(**count_outcomes(outcome)), remarks)
        return counted.add(Stats(reward_delays=delays))


def _combined(how: str, rewards: Floats, runs: Segments) -> Floats:
    if how in _REDUCTIONS:
        return _REDUCTIONS[how].reduceat(rewards, runs.starts) / (runs.lengths if how == "mean" else 1)
    return runs.lengths.astype(np.float64) if how == "count" else rewards[runs.starts if how == "first" else runs.ends]
