"""The gates that every build passes, whether or not the checks are enabled."""

from collections import Counter

from rlprep.errors import RunError, listing
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.manifest import LEDGER_IN, LEDGER_OUT, REWARD_LEDGER_OUT


def rows_in(ledger: Counter[str]) -> int:
    return sum(ledger[key] for key in LEDGER_IN)


def check_ledgers(stats: Stats) -> None:
    """Rows are counted in by the read tasks and out by the assemble tasks, so a lost block shows here."""
    for ledger, outcomes in ((stats.ledger, LEDGER_OUT), (stats.reward_ledger, REWARD_LEDGER_OUT)):
        if rows_in(ledger) != sum(ledger[key] for key in outcomes):
            raise RunError(f"the ledger does not balance: {dict(ledger)}.\nNothing was published. Run the build again.")


def must_hold(plan: Plan, stats: Stats) -> bool:
    """A day has rows for other splits before any train row has fixed the transform."""
    return plan.may_hold and _lacks_train(stats)


def failed_gates(plan: Plan, stats: Stats) -> dict[str, str]:
    """A message for each gate that fails, by the gate's name."""
    checks, ledger, rewards = plan.spec.checks, stats.ledger, stats.reward_ledger
    failed = {}
    if rows_in(ledger) and ledger["quarantined"] / rows_in(ledger) > checks.max_quarantined:
        reasons = listing(f"{count:,} {reason}" for reason, count in stats.quarantine.most_common())
        failed["max_quarantined"] = (
            f"{ledger['quarantined']:,} of {rows_in(ledger):,} rows ({ledger['quarantined'] / rows_in(ledger):.1%}) "
            f"are quarantined: {reasons}.\n"
            f"Mend the log, or raise checks.max_quarantined from {checks.max_quarantined:g}."
        )
    lost = rewards["unmatched"] + stats.tallies["unusable rewards"]
    # Rows that still wait for a step would hide a join that has failed for all the rows before them.
    judged = max(rewards["read"], rows_in(rewards) - stats.tallies["waiting rewards"])
    if judged and lost / judged > checks.max_unmatched:
        failed["max_unmatched"] = (
            f"of {judged:,} rows in the reward log, {rewards['unmatched']:,} are unmatched and "
            f"{stats.tallies['unusable rewards']:,} cannot be used.\nCheck that ids and times are written alike "
            f"in both logs, or raise checks.max_unmatched from {checks.max_unmatched:g}."
        )
    if plan.day and not ledger["read"] and not checks.allow_empty:
        failed["empty"] = f"the input of {plan.day} has no row.\nWait for its logs, or set checks.allow_empty: true."
    if not plan.day and "max_quarantined" not in failed and not _steps_written(plan, stats):
        counts = listing(f"{ledger[key]:,} {key}" for key in LEDGER_OUT if ledger[key])
        failed["empty"] = (
            f"no step would be published. Of {ledger['read']:,} rows: {counts or 'none'}.\n"
            "Check input.where, episodes.max_steps, episodes.unflagged and the roles under columns."
        )
    if not plan.day and not failed and _cannot_fit(plan, stats):
        failed["empty"] = (
            "no step lies in train, on which the features are fitted.\nChange splits, or give more episodes."
        )
    return failed


def _steps_written(plan: Plan, stats: Stats) -> int:
    return (stats.steps if "episodes" in plan.spec.output.tables else stats.transitions).total()


def _cannot_fit(plan: Plan, stats: Stats) -> bool:
    if not _lacks_train(stats):
        return False
    layout = plan.layout
    fits_states = layout.has_state and plan.fixed.state_features is None
    return fits_states or (layout.action_kind == "features" and plan.fixed.action_features is None)


def _lacks_train(stats: Stats) -> bool:
    return stats.steps.total() > 0 and not stats.steps["train"]
