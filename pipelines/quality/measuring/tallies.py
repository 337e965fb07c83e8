"""Tallies hold what the assemble tasks measure of the steps that they publish."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.quality.measuring.samples import Spread, StepSample
from rlprep.pipelines.stages.stats import Stats

SAMPLED_STEPS, SAMPLED_REWARDS = 5000, 300


@dataclass
class StepTallies:
    counts: Counter[str] = field(default_factory=Counter)
    taken: Counter[str] = field(default_factory=Counter)  # steps by discrete action
    possible: Counter[str] = field(default_factory=Counter)  # likewise, of the steps that list their possible actions
    spreads: defaultdict[str, Spread] = field(default_factory=lambda: defaultdict(Spread))
    sample: StepSample = field(default_factory=StepSample)
    rewarded: StepSample = field(default_factory=StepSample)  # `sample` may miss a rare reward
    findings: Findings = field(default_factory=Findings)

    def add(self, other: "StepTallies") -> "StepTallies":
        self.counts.update(other.counts)
        self.taken.update(other.taken)
        self.possible.update(other.possible)
        for name, spread in other.spreads.items():
            self.spreads[name] = self.spreads[name].merged(spread)
        self.sample = self.sample.merged(other.sample, SAMPLED_STEPS)
        self.rewarded = self.rewarded.merged(other.rewarded, SAMPLED_REWARDS)
        self.findings.add(other.findings)
        return self


def tallies_of(stats: Stats) -> StepTallies:
    return stats.measured or StepTallies()
