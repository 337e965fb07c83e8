"""An action is possible from the first day that has it. Each run records its launches, so reruns keep to that."""

from collections.abc import Collection
from dataclasses import dataclass

from rlprep.pipelines.incremental.full import FullBuild


@dataclass(frozen=True)
class Launches:
    """These are the ids that were launched before the day being built, by its last run, and after it."""

    earlier: frozenset[int]
    own: frozenset[int]
    later: frozenset[int]

    @classmethod
    def of(cls, build: FullBuild) -> "Launches":
        runs, today = build.previous.runs if build.previous and build.fit else [], str(build.day)
        launches = [(run.day or "", action) for run in runs for action in run.launched]
        return cls(
            frozenset(action for day, action in launches if day < today),
            frozenset(action for day, action in launches if day == today),
            frozenset(action for day, action in launches if day > today),
        )

    def first_count(self, known: list[str]) -> int:
        """Return how many actions the dataset began with."""
        return min(self.earlier | self.own | self.later, default=len(known))

    def today(self, actions: list[str], known: int, met: Collection[str]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the ids that this day launches, and those that it must not allow. The first `known` are not new."""
        waiting = self.later - self.earlier - self.own
        early = {action for action in waiting if actions[action] in met}
        return tuple(sorted({*self.own, *early, *range(known, len(actions))})), tuple(sorted(waiting - early))
