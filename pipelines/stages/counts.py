"""The steps of a build return these typed counts, which add up in any order."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Counts:
    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: int(count + getattr(other, name)) for name, count in vars(self).items()})


@dataclass(frozen=True)
class Balance(Counts):
    """Counts the rows of a log that came in. A subclass adds the outcomes, of which each row has one."""

    read: int = 0
    carried_in: int = 0

    @property
    def rows_in(self) -> int:
        return self.read + self.carried_in

    @property
    def outcomes(self) -> dict[str, int]:
        return {name: count for name, count in vars(self).items() if name not in ("read", "carried_in")}


@dataclass(frozen=True)
class Ledger(Balance):
    published: int = 0
    closing: int = 0
    duplicate: int = 0
    no_next_state: int = 0
    quarantined: int = 0
    filtered: int = 0
    carried_out: int = 0


@dataclass(frozen=True)
class RewardLedger(Balance):
    joined: int = 0
    duplicate: int = 0
    late: int = 0
    unmatched: int = 0
    quarantined: int = 0
    filtered: int = 0
    carried_out: int = 0


@dataclass(frozen=True)
class Decoded(Counts):
    """This is what the read stage really sent on, which planning could only estimate from a sample."""

    steps: int = 0
    step_bytes: int = 0
    rewards: int = 0


@dataclass(frozen=True)
class Endings(Counts):
    terminated: int = 0
    truncated: int = 0
    unflagged: int = 0  # of those episodes, the ones that `episodes.unflagged` decided


@dataclass(frozen=True)
class Remarks(Counts):
    """The notices and the gates draw on these counts."""

    null_like_ids: int = 0  # rows whose id is a word such as NULL
    gapped_episodes: int = 0  # a filter took a row from their middle
    flagged_twice: int = 0  # episodes that are marked both terminated and truncated
    broken_chains: int = 0  # places where a joined log's `time_diff` skips a row
    stateless_steps: int = 0
    empty_final_states: int = 0
    empty_actions: int = 0
    unpaid_steps: int = 0  # no row of the reward log has joined them
    payable_episodes: int = 0  # those that are kept, counted for a reward log with `scope: episode`
    unpaid_episodes: int = 0  # of those, the ones that no row of it has joined
    unusable_rewards: int = 0  # quarantined as they were read
    filtered_rewards: int = 0  # taken by their own log's filter, and so not judged by the gate
    waiting_rewards: int = 0  # carried in the hope that their step is still to come
    contested_rewards: int = 0  # they lie in the windows of two steps
    stranded_rewards: int = 0  # of a whole episode, whose last step makes no transition
    differing_repeats: int = 0  # rewards that count as duplicates, though a column without a role differs
    shared_keys: int = 0  # rewards whose key several steps have
    longer_parts: int = 0  # episodes of two rows or more that flags cut from a stream, without `autoreset`
    paid_first_rows: int = 0  # of those, the ones whose first row has a reward
    paid_second_rows: int = 0


@dataclass(frozen=True)
class Handover(Counts):
    """These counts tell whether a day that is built again hands the next day the same rows as before."""

    digest: int = 0  # the sum of the carried rows' hashes
    misled_ids: int = 0  # a later day was built on other seen rows of these ids than it would find now
