"""This module pairs each part of the state with the column that holds its next value, by the data and by names."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rlprep.pipelines.kernels.segments import Flags, Ints
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.fields import Field
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.steps import Steps
from rlprep.transform.values import fold

_AGREE = 0.75  # of the pairs of rows; the rest may lie across ends that no flag marks
_PROBES = 8
_NUMBERED = re.compile(r"(.*?)([_.\[]?\d+\]?)?")


@dataclass(frozen=True)
class NextStates:
    pairs: dict[Field, Field] = field(default_factory=dict)  # from a part of the state to its next value
    proved: dict[Field, Field] = field(default_factory=dict)  # those that the data shows

    @property
    def fields(self) -> set[Field]:
        return {each for following in self.pairs.values() for each in following.walk()}

    def continues(self, steps: Steps, rows: Ints) -> Flags:
        """Mark the rows whose next state is the state of the row after them."""
        equal = [_agree(state, following, rows, steps) for state, following in self.proved.items()]
        return np.all([np.ones(len(rows), bool), *equal], axis=0)

    def are_most_of(self, states: list[Field]) -> bool:
        """Say whether the pairs cover a column that is named as the state, or else most of these fields."""
        covered = {each for state in self.pairs for each in state.walk()}
        is_named = any(state.is_named(names.STATE) or state.stem in names.OBSERVED for state in self.pairs)
        return is_named or 2 * len(covered.intersection(states)) > len(set(states) - self.fields)


def find_next_states(roles: Roles, steps: Steps) -> NextStates:
    taken = roles.taken - {
        each for role in ("state_features", "next_state_features") for own in roles.of(role) for each in own.walk()
    }
    fields = [each for each in roles.fields if each not in taken and each.kind not in ("empty", "time")]
    proved = {state: each for state, each in _by_data(fields, steps).items() if not _is_lag(state, each, roles)}
    pairs = dict(proved)
    for state, following in (*_by_names(fields), *_by_place(fields, proved, steps)):
        _add(pairs, state, following)
    return NextStates(pairs, proved)


def final_states(roles: Roles, states: list[Field]) -> list[Field]:
    """Return the columns that hold the state at which an episode ended, if the log has one for each of these."""
    found = [roles.at(f"final_{state.path}") or roles.at(f"terminal_{state.path}") for state in states]
    if len(states) == 1 and not found[0]:
        return [each for each in roles.fields if each.is_named(names.FINAL_STATE) and each.kind == states[0].kind][:1]
    return [each for each in found if each] if all(found) else []


def _add(pairs: dict[Field, Field], state: Field, following: Field) -> None:
    """Add a pair, unless one of its fields overlaps with a field that is paired already."""
    own = {*state.walk(), *following.walk()}
    if state is not following and all(own.isdisjoint(each.walk()) for pair in pairs.items() for each in pair):
        pairs[state] = following


def _agree(state: Field, following: Field, rows: Ints, steps: Steps) -> Flags:
    one, other = following.fingerprints[rows], state.fingerprints[steps.next[rows]]
    return (one == other) | (np.isnan(one) & np.isnan(other))


def _by_data(fields: list[Field], steps: Steps) -> dict[Field, Field]:
    """Pair the fields of which one equals the other a row later, where that other one changes."""
    rows = steps.inner
    if len(rows) < 3 or not fields:
        return {}
    values, found = np.stack([each.fingerprints for each in fields], axis=1), []
    for place, state in enumerate(fields):
        now, then = values[rows, place], values[steps.next[rows], place]
        moved = rows[(now != then) & ~np.isnan(now) & ~np.isnan(then)]
        if len(moved) < (3 if state.kind in ("float", "list", "map") else 8) or _is_counter(state, then - now):
            continue
        probes = moved[np.linspace(0, len(moved) - 1, _PROBES).astype(int)]
        hits = (values[probes] == values[steps.next[probes], place, None]).sum(axis=0)
        for other in np.flatnonzero(2 * hits >= _PROBES):
            shares = [_agree(state, fields[other], own, steps).mean() for own in (moved, rows)]
            if min(shares) >= _AGREE and not _is_mirror(values[rows, other], now):
                found.append((not state.members, -round(sum(shares), 2), place, other))
    pairs: dict[Field, Field] = {}
    for *_, place, other in sorted(found):
        _add(pairs, fields[place], fields[other])
    return pairs


def _is_lag(state: Field, following: Field, roles: Roles) -> bool:
    """Say whether both were known before the action, as `prev_price` and `price` are if they come before its column."""
    words = set(re.findall("[a-z]+", "_".join(state.words)))
    if not words & names.HISTORY_WORDS or words.intersection(names.OBSERVED) or "after" in following.words:
        return False
    places = [roles.fields.index(each) for each in (state, *roles.of("action")[:1], following)]
    return len(places) < 3 or places != sorted(places)


def _is_counter(state: Field, moves: np.ndarray) -> bool:
    """Say whether a field counts rows or time, so that any counter that is one ahead would pass for its next value."""
    is_plain = state.stem not in names.OBSERVED and state.kind == "integer"
    return state.is_named(names.CLOCK) or (is_plain and bool((moves == np.nanmedian(moves)).mean() > 0.95))


def _is_mirror(following: np.ndarray, state: np.ndarray) -> bool:
    """Say whether two fields of two values just say the same, as two columns of a one-hot code do."""
    return len(np.unique(state)) <= 2 and len(np.unique(np.stack([following, state]), axis=1).T) <= 2


def _by_names(fields: list[Field]) -> Iterator[tuple[Field, Field]]:
    by_path = {fold(each.path): each for each in fields}
    for state in fields:
        for name in _next_names(fold(state.path)):
            if following := by_path.get(name):
                yield state, following
    states = [each for each in fields if each.is_named(names.STATE)]
    for following in (each for each in fields if each.is_named(names.NEXT_STATE)):
        yield from ((state, following) for state in states if state.kind == following.kind)


def _next_names(name: str) -> Iterator[str]:
    stem, number = _NUMBERED.fullmatch(name).groups("") if "\n" not in name else (name, "")  # type: ignore[union-attr]
    yield from (f"{prefix}{name}" for prefix in ("next_", "next.", "next"))
    for mark in ("'", "_next", "_prime", "_tp1"):
        yield from (f"{name}{mark}", f"{stem}{mark}{number}")
    if stem.endswith("_t"):
        yield from (f"{stem}{mark}{number}" for mark in ("p1", "1", "+1"))
    if stem in (*names.OBSERVED, "o", "x"):  # beside another name, these would mean something else
        yield from (f"new_{name}", f"n{name}", f"{name}_new", f"{stem}p{number}", f"{stem}_{number}")
        yield from [f"{stem}2{number}"] if number[:1] in "_.[" else []


def _by_place(fields: list[Field], proved: dict[Field, Field], steps: Steps) -> Iterator[tuple[Field, Field]]:
    """Pair the columns that never change in the sample, if they lie as far apart as the proved pairs do."""
    places = {each: place for place, each in enumerate(fields)}
    offsets = Counter(places[following] - places[state] for state, following in proved.items())
    for offset in offsets if len(offsets) == 1 else ():
        for place, state in enumerate(fields):
            if 0 <= place + offset < len(fields) and _agree(state, fields[place + offset], steps.inner, steps).all():
                yield state, fields[place + offset]
