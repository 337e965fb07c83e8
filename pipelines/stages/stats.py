"""The tasks' statistics are all that reaches the driver, and they merge in any order."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from rlprep.errors import excerpt, listing
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.stages.counts import Counts, Decoded, Endings, Handover, Ledger, Remarks, RewardLedger
from rlprep.pipelines.stages.profiles import Profile, sample_size
from rlprep.pipelines.stages.surveyed import Surveyed

STATS = -1  # the key under which a task sends its `Stats` along with its blocks
EXAMPLES_PER_REASON = 5
_MOST_NOTICES = 20


def _counters() -> dict[str, Counter[Token]]:
    return {"state": Counter(), "action": Counter()}


@dataclass
class Stats:
    """A step returns one of these with the fields that it counts, and `add` gathers them into a total."""

    ledger: Ledger = field(default_factory=Ledger)
    reward_ledger: RewardLedger = field(default_factory=RewardLedger)
    decoded: Decoded = field(default_factory=Decoded)
    endings: Endings = field(default_factory=Endings)
    remarks: Remarks = field(default_factory=Remarks)
    handover: Handover = field(default_factory=Handover)
    quarantine: Counter[str] = field(default_factory=Counter)  # rows by reason
    unknown_actions: Counter[str] = field(default_factory=Counter)  # how often the quarantined rows name each
    transitions: Counter[str] = field(default_factory=Counter)  # by split
    steps: Counter[str] = field(default_factory=Counter)  # by split, also those that make no transition
    vectors: Counter[str] = field(default_factory=Counter)  # states or actions that were logged, by space
    rounded: Counter[tuple[str, str]] = field(default_factory=Counter)  # values too large for float32, by feature
    reward_delays: Counter[int] = field(default_factory=Counter)  # matched rewards by n: under 2^n seconds
    by_reward_log: Counter[tuple[int, str]] = field(default_factory=Counter)  # see `reward_log`
    train: dict[str, Counter[Token]] = field(default_factory=_counters)  # entries that the transform is fitted on
    elsewhere: dict[str, Counter[Token]] = field(default_factory=_counters)  # entries in the other splits
    profiles: dict[str, dict[str, Profile]] = field(default_factory=lambda: {"state": {}, "action": {}})
    surveyed: Surveyed = field(default_factory=Surveyed)  # the statistics and the ids of train
    prepared: Counter[str] = field(default_factory=Counter)  # what expressions and lookups count for their notices
    examples: list[dict[str, Any]] = field(default_factory=list)  # the first quarantined rows for each reason
    extents: dict[int, int] = field(default_factory=dict)  # how many positions each input split used
    roles_met: set[str] = field(default_factory=set)
    forgotten: set[tuple[str, str]] = field(default_factory=set)  # hashes that later days must filter by too
    notices: set[str] = field(default_factory=set)
    measured: Any = None  # what the `Observer` measured, which has an `add` of its own

    @classmethod
    def of_reward_log(cls, section: int, ledger: RewardLedger, remarks: Remarks) -> "Stats":
        """Return the counts of one reward log, which also go into those of all together."""
        own = Counter({(section, name): int(count) for name, count in (vars(ledger) | vars(remarks)).items() if count})
        return cls(reward_ledger=ledger, remarks=remarks, by_reward_log=own)

    def reward_log(self, section: int) -> tuple[RewardLedger, Remarks]:
        """Return the ledger and the remarks of one reward log."""
        ledger, remarks = (
            {name: self.by_reward_log[section, name] for name in vars(kind())} for kind in (RewardLedger, Remarks)
        )
        return RewardLedger(**ledger), Remarks(**remarks)

    def add(self, *others: "Stats") -> "Stats":
        for other in others:
            for name, mine in vars(self).items():
                if isinstance(mine, Counts):
                    setattr(self, name, mine + getattr(other, name))
                elif isinstance(mine, Counter | set) or name == "extents":
                    mine.update(getattr(other, name))
            for space in self.profiles:
                self.train[space].update(other.train[space])
                self.elsewhere[space].update(other.elsewhere[space])
                self.add_profiles(space, other.profiles[space])
            self.surveyed = self.surveyed.merged(other.surveyed)
            self._add_examples(other.examples)
            if other.measured:
                self.measured = self.measured.add(other.measured) if self.measured else other.measured
        self.notices = set(sorted(self.notices)[:_MOST_NOTICES])
        return self

    def met(self, space: str) -> Counter[Token]:
        """Count the entries of a space in all splits."""
        return self.train[space] + self.elsewhere[space]

    def name_unknown_actions(self) -> str:
        """List the unknown actions for a message, the commonest first."""
        ranked = sorted(self.unknown_actions, key=lambda name: (-self.unknown_actions[name], name))
        return listing(map(excerpt, ranked), 8)

    def add_profiles(self, space: str, profiles: dict[str, Profile]) -> None:
        mine = self.profiles[space]
        size = sample_size(len(mine.keys() | profiles.keys())) if profiles else 0
        for name, profile in profiles.items():
            mine[name] = mine[name].merged(profile, size) if name in mine else profile

    def _add_examples(self, rows: list[dict[str, Any]]) -> None:
        seen: Counter[tuple[str, str]] = Counter()
        ordered, self.examples = sorted(self.examples + rows, key=lambda row: (row["piece"], row["position"])), []
        for row in ordered:
            seen[row["log"], row["reason"]] += 1
            if seen[row["log"], row["reason"]] <= EXAMPLES_PER_REASON:
                self.examples.append(row)
