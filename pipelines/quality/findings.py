"""Rows that break an invariant or an expectation: how many, and a few of them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from rlprep.errors import excerpt

MOST_EXAMPLES = 5


@dataclass
class Findings:
    """Each count and list goes by the name of its check."""

    broken: Counter[str] = field(default_factory=Counter)
    judged: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def note(self, check: str, count: int, examples: Iterable[str]) -> None:
        if count:
            self.broken[check] += count
            self.examples[check] = sorted({*self.examples.get(check, ()), *examples})[:MOST_EXAMPLES]

    def add(self, other: "Findings") -> "Findings":
        self.judged.update(other.judged)
        for check, count in other.broken.items():
            self.note(check, count, other.examples[check])
        return self


def name_row(mdp_id: str | None, number: int | None) -> str:
    return f"episode {excerpt(mdp_id)}" + ("" if number is None else f", number {number}")
