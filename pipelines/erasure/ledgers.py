"""The stored ledgers move the rows that an erasure takes to `filtered`, so that they agree with the files."""

from collections import Counter, defaultdict
from dataclasses import replace

from rlprep.pipelines.erasure.files import Erased
from rlprep.schemas.manifest import Manifest, Run

_LOGS = ("steps", "rewards")
_NOTICE = "rlprep forget has since taken rows of this build, which count as filtered; its other figures are as built"


def recounted(manifest: Manifest, files: list[Erased]) -> list[Run]:
    by_day = defaultdict(list)
    for each in files:
        by_day[each.old.day].append(each)
    return [_recounted(manifest, run, by_day[run.day]) for run in manifest.runs]


def _recounted(manifest: Manifest, run: Run, files: list[Erased]) -> Run:
    def counts(table: str, split: str) -> Counter[str]:
        return sum((each.counts for each in files if (each.old.table, each.old.split) == (table, split)), Counter())

    table = "transitions" if "transitions" in manifest.schemas and run.wrote("transitions") else "episodes"
    by_split = {split: min(counts(table, split)["transitions"], count) for split, count in run.transitions.items()}
    gone = {"published": sum(by_split.values())}
    if "episodes" in manifest.schemas and run.wrote("episodes"):
        steps = sum(counts("episodes", split)["steps"] for split in run.transitions)
        gone["no_next_state"] = min(steps - gone["published"], run.ledger["no_next_state"])
        gone["published"] = steps - gone["no_next_state"]
    reasons = counts("quarantine", "steps")
    # The rows that an earlier day carried have been counted again by the next one, under outcomes that are not stored.
    steps_out, rewards_out = (counts("carry", log) if run is manifest.runs[-1] else Counter() for log in _LOGS)
    new = replace(
        run,
        ledger=_moved(run.ledger, **gone, quarantined=reasons.total(), carried_out=steps_out.total()),
        reward_ledger=run.reward_ledger and _moved(run.reward_ledger, carried_out=rewards_out.total()),
        reward_ledgers=[_moved(own, carried_out=rewards_out[str(at)]) for at, own in enumerate(run.reward_ledgers)],
        quarantine=dict(Counter(run.quarantine) - reasons),
        transitions={split: count - by_split[split] for split, count in run.transitions.items()},
    )
    return new if new == run or _NOTICE in run.notices else replace(new, notices=[*run.notices, _NOTICE])


def _moved(ledger: dict[str, int], **gone: int) -> dict[str, int]:
    if not any(gone.values()):
        return ledger
    rest = {outcome: count - gone.get(outcome, 0) for outcome, count in ledger.items()}
    return rest | {"filtered": ledger.get("filtered", 0) + sum(gone.values())}
