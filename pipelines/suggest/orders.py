"""An order is one way in which a log's rows might form episodes. This module holds what the sample says of one."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rlprep.pipelines.kernels.segments import Flags
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.draft import Choice
from rlprep.pipelines.suggest.fields import Field, combined
from rlprep.pipelines.suggest.motion import Motion
from rlprep.pipelines.suggest.next_states import NextStates, find_next_states
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.steps import Steps
from rlprep.pipelines.suggest.suspects import is_observed, state_fields


@dataclass(frozen=True, eq=False)
class Order:
    roles: Roles
    ids: list[Field]
    number: Field
    is_flagged: Flags
    why: str  # these ids were chosen
    cut: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.roles.rows, self.ids, self.number, self.is_flagged)

    @cached_property
    def next_states(self) -> NextStates:
        return find_next_states(self.roles, self.steps)

    @cached_property
    def motion(self) -> Motion:
        others = self.next_states.fields.union(self.ids)
        return Motion(self.steps, [each for each in state_fields(self.roles) if each not in others])

    @property
    def is_chained(self) -> bool:
        """Say whether each row's next state is the state of the row after it."""
        return bool(self.next_states.proved) and self.next_states.are_most_of(state_fields(self.roles))

    @property
    def shows_episodes(self) -> bool:
        """Say whether the values leave no doubt that each row follows from the one before."""
        return self.is_chained or any(map(self.motion.resets, (0, 1, -1)))

    @property
    def shows_steps(self) -> bool:
        """Say whether the values suggest that each row follows from the one before."""
        return self.shows_episodes or self.motion.is_smooth

    @property
    def choice(self) -> Choice:
        derived = {each.path: each.sql for each in self.ids if each.sql}
        keys = {"input.derive": derived, "columns.mdp_id": self.paths, "columns.sequence_number": self.number.path}
        keys |= {f"episodes.cut.{key}": value for key, value in self.cut.items()}
        return Choice("a log of episodes", {key: value for key, value in keys.items() if value})

    @property
    def paths(self) -> str | list[str]:
        return self.ids[0].path if len(self.ids) == 1 else [each.path for each in self.ids]

    def write(self) -> None:
        """Put the order into the draft."""
        draft = self.roles.draft
        for each in self.ids:
            if each.sql:
                draft.derive(each.path, each.sql, self.why)
        if len(self.ids) == 1:
            self.roles.assign("mdp_id", self.ids[0], self.why)
        else:
            draft.guess("columns.mdp_id", self.paths, self.why)
        is_row = self.number.path == "_row"
        why = "the rows are in order in their file" if is_row else "orders the steps of an episode"
        self.roles.assign("sequence_number", self.number, why)
        if self.cut:
            where = "after each end flag" if self.cut.get("flags") else "where nothing is logged for this long"
            draft.guess("episodes.cut", self.cut, f"an episode ends {where}")


def is_key(roles: Roles, fields: list[Field]) -> bool:
    """Say whether rows that agree in these fields nearly always are copies of each other."""
    known = np.all([each.present for each in fields], axis=0)
    if not roles.is_step.any() or known[roles.is_step].mean() < 0.9:
        return False
    key = combined(*(each.codes[known] for each in fields))
    others = [*roles.of("action"), *roles.of("reward"), *roles.of("action_probability")]
    others += [each for each in roles.top if each.kind in ("float", "map", "list")][:3]
    rows = combined(key, *(each.codes[known] for each in others if each not in roles.of("timestamp")))
    return bool(rows.max() - key.max() <= 0.02 * len(key))


def repeats(each: Field) -> bool:
    return bool(each.distinct < each.present.sum())


def speaks_of_bandits(roles: Roles) -> bool:
    """Say whether the columns are named as in a log of recommendations or experiments."""
    has_items = any(each.is_named((*names.ITEM, *names.SLATE)) for each in roles.of("action"))
    has_clicks = any(each.is_named(names.REWARD) and not each.is_named(names.PAYOFF) for each in roles.of("reward"))
    has_context = any(each.stem in ("context", "ctx") for each in roles.top)
    return has_items or has_clicks or has_context or names_decisions(roles)


def names_decisions(roles: Roles) -> bool:
    """Say whether the log has what is only logged to evaluate single decisions: a propensity, or a request's id."""
    return bool(roles.of("action_probability") or roles.named(names.DECISION, names.IDS))


def speaks_of_environments(roles: Roles) -> bool:
    """Say whether the state is named as in a log of an agent's steps. A `state` of text may be in an address."""
    observed = filter(is_observed, roles.fields)
    return any(each.kind != "text" or each.stem != "state" for each in observed)
