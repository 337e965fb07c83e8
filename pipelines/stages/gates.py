"""Every build must pass these gates, whether or not the checks are enabled. They are evaluated here, once."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date

from rlprep.errors import GateError, RunError, counted, listing
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.spec import Checks, Spec


@dataclass(frozen=True)
class Verdict:
    check: str
    holds: str  # what the gate demands
    failure: str | None = None  # what was found, with the remedy on a line of its own
    examples: list[str] = field(default_factory=list)

    def explain(self) -> str:
        """Return a failure as lines: the finding, some rows, and the remedy."""
        finding, _, remedy = (self.failure or "").partition("\n")
        return "\n".join([f"{self.check}: {finding}", *(f"  {example}" for example in self.examples), remedy])


def refuse_if_failed(verdicts: list[Verdict], *further: str) -> None:
    if failed := [verdict.explain() for verdict in verdicts if verdict.failure]:
        title = f"{counted(len(failed), 'quality gate')} failed, so nothing was published."
        raise GateError("\n".join([title, *failed, *further]))


def reward_log_names(spec: Spec) -> list[str]:
    """Return what messages call each reward log."""
    count = len(spec.rewards.sections)
    return ["the reward log"] if count == 1 else [f"the log of {spec.rewards.title(place)}" for place in range(count)]


@dataclass(frozen=True)
class Gates:
    checks: Checks
    day: date | None  # a day must read a row, where a full build must publish one
    reward_logs: list[str]  # what messages call each
    writes_episodes: bool  # then a step that makes no transition is published too
    fits_features: bool  # on the steps of train

    def evaluate(self, stats: Stats) -> list[Verdict]:
        """Return a verdict for each gate that applies."""
        # Rows are counted in by the read tasks and out by the assemble tasks, so a lost block shows here.
        for ledger in (stats.ledger, stats.reward_ledger):
            if ledger.rows_in != sum(ledger.outcomes.values()):
                raise RunError(
                    f"the ledger does not balance: {vars(ledger)}.\nNothing was published. Run the build again."
                )
        verdicts = [self._quarantined(stats), *self._unmatched(stats)]
        if self.day:
            return [*verdicts, *self._day_has_rows(stats)]
        return [*verdicts, *self._has_steps(stats, {each.check for each in verdicts if each.failure})]

    def _quarantined(self, stats: Stats) -> Verdict:
        most, count, rows = self.checks.max_quarantined, stats.ledger.quarantined, stats.ledger.rows_in
        failure = None
        if rows and count / rows > most:
            reasons = listing(f"{count:,} {reason}" for reason, count in stats.quarantine.most_common())
            failure = (
                f"{count:,} of {rows:,} rows ({count / rows:.1%}) are quarantined: {reasons}.\n"
                f"{self._unknown_actions(stats)}Fix the log, or raise checks.max_quarantined from {most:g}."
            )
        return Verdict("max_quarantined", f"At most {most * 100:g}% of the rows are quarantined.", failure)

    def _unknown_actions(self, stats: Stats) -> str:
        if not stats.unknown_actions:
            return ""
        return (
            f"The unknown actions are: {stats.name_unknown_actions()}. If they are real, set actions.on_new: extend, "
            "or add them at the end of actions.names. "
        )

    def _unmatched(self, stats: Stats) -> Iterator[Verdict]:
        most, failures = self.checks.max_unmatched, []
        for section, name in enumerate(self.reward_logs):
            ledger, remarks = stats.reward_log(section)
            # Rows that still wait for a step would hide a join that has failed for all the rows before them.
            judged = max(ledger.read, ledger.rows_in - remarks.waiting_rewards) - remarks.filtered_rewards
            if judged and (ledger.unmatched + remarks.unusable_rewards) / judged > most:
                failures.append(
                    f"of {judged:,} rows in {name}, {ledger.unmatched:,} are unmatched and "
                    f"{remarks.unusable_rewards:,} cannot be used"
                )
        remedy = (
            f"Check that ids and times are written alike in both logs, or raise checks.max_unmatched from {most:g}."
        )
        if self.reward_logs:
            failure = f"{'; '.join(failures)}.\n{remedy}" if failures else None
            yield Verdict("max_unmatched", f"At most {most * 100:g}% of the reward log is unmatched.", failure)

    def _day_has_rows(self, stats: Stats) -> Iterator[Verdict]:
        failure = f"the input of {self.day} has no row.\nWait for its logs, or set checks.allow_empty: true."
        if not self.checks.allow_empty:
            yield Verdict("empty", "The day's input has rows.", None if stats.ledger.read else failure)

    def _has_steps(self, stats: Stats, failed: set[str]) -> Iterator[Verdict]:
        """This gate keeps silent where another one's failure explains why nothing is left."""
        failure, written = None, stats.steps if self.writes_episodes else stats.transitions
        if "max_quarantined" not in failed and not written.total():
            counts = listing(f"{count:,} {outcome}" for outcome, count in stats.ledger.outcomes.items() if count)
            failure = (
                f"no step would be published. Of {stats.ledger.read:,} rows: {counts or 'none'}.\n"
                "Check input.where and the other filters, episodes.max_steps, episodes.unflagged and the roles."
            )
        elif not failed and self.fits_features and not stats.steps["train"]:
            failure = "no step lies in train, on which the features are fitted.\nChange splits, or give more episodes."
        if failure or not failed:
            yield Verdict("empty", "There are steps to publish.", failure)
