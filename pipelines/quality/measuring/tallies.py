"""Tallies hold what the assemble tasks measure of the steps that they publish."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from rlprep.pipelines.kernels.segments import Floats, Ints
from rlprep.pipelines.quality.findings import Findings
from rlprep.pipelines.quality.measuring.episode_weights import EpisodeWeights
from rlprep.pipelines.quality.measuring.samples import Spread
from rlprep.pipelines.stages.samples import StepSample
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.limits import MAX_ACTIONS

SAMPLED_STEPS, SAMPLED_REWARDS = 5000, 300
_MOST_POSITIONS = 50
_TOO_MANY = "too many actions"


@dataclass
class StepTallies:
    counts: Counter[str] = field(default_factory=Counter)
    taken: Counter[str] = field(default_factory=Counter)  # steps by discrete action, or by action_id
    possible: Counter[str] = field(default_factory=Counter)  # likewise, of the steps that list their possible actions
    spreads: defaultdict[str, Spread] = field(default_factory=lambda: defaultdict(Spread))
    sample: StepSample = field(default_factory=StepSample)
    rewarded: StepSample = field(default_factory=StepSample)  # `sample` may miss a rare reward
    findings: Findings = field(default_factory=Findings)
    positions: dict[str, Floats] = field(default_factory=dict)  # totals for each of a slate's first positions
    episode_weights: EpisodeWeights = field(default_factory=EpisodeWeights)

    def count_positions(self, name: str, positions: Ints, values: Floats | None = None) -> None:
        self.positions[name] = np.bincount(positions, values, _MOST_POSITIONS)[:_MOST_POSITIONS].astype(np.float64)

    def add(self, other: "StepTallies") -> "StepTallies":
        self.counts.update(other.counts)
        self.taken.update(other.taken)
        if len(self.taken) > MAX_ACTIONS or self.counts[_TOO_MANY]:  # ids from a catalogue have no other limit
            self.taken, self.counts[_TOO_MANY] = Counter(), 1
        self.possible.update(other.possible)
        for name, spread in other.spreads.items():
            self.spreads[name] = self.spreads[name].merged(spread)
        self.sample = self.sample.merged(other.sample, SAMPLED_STEPS)
        self.rewarded = self.rewarded.merged(other.rewarded, SAMPLED_REWARDS)
        self.findings.add(other.findings)
        self.episode_weights.add(other.episode_weights)
        self.positions |= {name: self.positions.get(name, 0) + own for name, own in other.positions.items()}
        return self


def tallies_of(stats: Stats) -> StepTallies:
    return stats.measured or StepTallies()
