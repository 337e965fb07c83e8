"""Findings are what the checks saw in the rows. Those of any two tasks add up, in any order."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from rlprep.errors import excerpt

MOST_EXAMPLES = 5
Extreme = tuple[float, str]  # a value, and the name of a row that has it


@dataclass
class Findings:
    """For each check, this counts the rows that were judged and those that broke it, and names a few of those."""

    broken: Counter[str] = field(default_factory=Counter)
    judged: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    steps: Counter[str] = field(default_factory=Counter)  # by table
    extremes: dict[str, tuple[Extreme, Extreme]] = field(default_factory=dict)  # the lowest and highest, by column

    def widen(self, column: str, lowest: Extreme, highest: Extreme) -> None:
        """Widen the recorded range of a column so that it includes these two values."""
        low, high = self.extremes.get(column, (lowest, highest))
        self.extremes[column] = min(low, lowest), max(high, highest)

    def note(self, check: str, count: int, examples: Iterable[str]) -> None:
        """Record that `count` more rows or files break a check. The examples are ignored if the count is 0."""
        if count:
            self.broken[check] += count
            self.examples[check] = sorted({*self.examples.get(check, ()), *examples})[:MOST_EXAMPLES]

    def add(self, other: "Findings") -> "Findings":
        self.judged.update(other.judged)
        self.steps.update(other.steps)
        for column, extremes in other.extremes.items():
            self.widen(column, *extremes)
        for check, count in other.broken.items():
            self.note(check, count, other.examples[check])
        return self


def name_row(mdp_id: str | None, number: int | None) -> str:
    return f"episode {excerpt(mdp_id)}" + ("" if number is None else f", number {number}")
