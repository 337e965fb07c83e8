"""This module looks for episodes in a log that has no ids for them, and whose rows are in order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.endings import EndFlags
from rlprep.pipelines.suggest.fields import Field
from rlprep.pipelines.suggest.logged_ids import counters, environments
from rlprep.pipelines.suggest.motion import CHANCE
from rlprep.pipelines.suggest.orders import Order, is_key, repeats, speaks_of_bandits, speaks_of_environments
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.suspects import state_fields

_TOO_FEW_ROWS = 40  # for the state to show anything, so that names decide
_MOST_ENVS = 256  # that take turns with no column to tell them apart


@dataclass(frozen=True)
class Verdict:
    """Holds the likeliest order of a log, and whether to go by it."""

    order: Order
    is_chosen: bool
    doubt: str = ""  # why the sample does not settle it


def by_flags(roles: Roles, flags: EndFlags) -> Verdict:
    """Judge whether the flags cut streams of steps into episodes, or only happen to have such a name."""
    orders = list(streams(roles, flags))
    if shown := next((order for order in orders if order.shows_episodes), None):
        return Verdict(shown, True)
    order, name = orders[0], flags.named
    is_agent, is_product = speaks_of_environments(roles), speaks_of_bandits(roles)
    if flags.rows[roles.is_step].all():
        return Verdict(order, False)
    if not is_product and ((is_agent and order.motion.is_smooth) or _are_spaced(order)):
        return Verdict(order, True)
    is_plausible = len(flags.fields) > 1 or len(roles.rows) < _TOO_FEW_ROWS
    has_envs = len(order.ids) > 1 and order.ids[-1].is_named(names.ENVIRONMENT) and order.ids[-1].kind == "integer"
    is_likely = is_agent or (not is_product and (is_plausible or has_envs or _closes_files(order)))
    if not flags.rows.any():
        return Verdict(order, is_likely, f"{name} is named like an end flag, and is never set in the sample")
    return Verdict(order, is_likely, f"{name} is named like an end flag, and no state is seen to start afresh after it")


def by_files(roles: Roles, flags: EndFlags) -> Verdict:
    """Judge whether a log with no end flag holds episodes: one to a file, or as a step's number starts again."""
    order, is_agent = next(streams(roles, flags)), speaks_of_environments(roles)
    if counted := by_counter(roles, flags):
        is_sure = is_agent or counted.is_chained or counted.motion.is_smooth
        doubt = "" if is_sure else f"{counted.number.path} starts again and again, as a step's number would"
        return Verdict(counted, is_sure or not speaks_of_bandits(roles), doubt)
    steps = order.steps
    is_closed = len(steps.inner) > 0 and np.array_equal(~roles.is_step, steps.next[:-1] < 0)
    if order.is_chained or is_closed:
        return Verdict(order, True)
    is_smooth, has_many = order.motion.is_smooth, roles.rows.files > 1 and not speaks_of_bandits(roles)
    is_numbered = has_many and order.number.path != "_row" and repeats(order.number)
    if is_smooth and is_agent and is_numbered:
        return Verdict(order, True)
    if is_smooth or is_numbered or (is_agent and not speaks_of_bandits(roles)):
        sign = "each row's state is near the last one's" if is_smooth else "the columns are named as an agent's are"
        return Verdict(
            order, (is_smooth and (is_agent or has_many)) or is_numbered, f"{sign}, and no column marks an end"
        )
    return Verdict(order, False)


def streams(roles: Roles, flags: EndFlags) -> Iterator[Order]:
    """Yield the ways in which rows could form streams, likeliest first."""
    file, row, cut = roles.rows.order["_file"], roles.rows.order["_row"], {"flags": True} if flags.fields else {}
    envs, part = environments(roles), "stream of steps" if cut else "episode"

    def order(ids: list[Field], why: str) -> Order:
        numbers = (
            field for field in counters(roles) if is_key(roles, [*ids, field]) and "_env" not in roles.rows.order
        )
        return Order(roles, ids, next(numbers, row), flags.rows, why, cut)

    plain = order([file, *envs], f"each {'environment of each ' * bool(envs)}file is one {part}")
    if cut and file.distinct > 1 and plain.number is not row and is_key(roles, [*envs, plain.number]):
        one = Field.of_integers(roles.new_name("stream"), np.zeros(len(roles.rows), int), "0")
        plain = order(envs or [one], f"{plain.number.path} counts on from file to file")
    if not envs and _sees_every_row(roles) and (count := _turns(roles)):
        env = Field.of_integers(roles.new_name("env"), row.numbers.astype(int) % count, f"_row % {count}")
        taking_turns = order([file, env], f"the rows of {count} environments take turns")
        yield from [taking_turns] if taking_turns.shows_episodes else []
    yield plain
    for field in filter(repeats, roles.named(names.PRODUCER, names.IDS)[:2] if cut and not envs else ()):
        why = f"each {field.path} is one {part}"
        times = [time for time in roles.of("timestamp") if is_key(roles, [field, time])]
        yield Order(roles, [field], times[0], flags.rows, why, cut) if times else order([file, field], why)


def by_counter(roles: Roles, flags: EndFlags) -> Order | None:
    """Return the episodes of a log in which a step's number goes up by one with each row, or starts again."""
    file, row = roles.rows.order["_file"], roles.rows.order["_row"]
    for number in counters(roles)[:1] if _sees_every_row(roles) and not environments(roles) else ():
        values, is_next = number.numbers, np.diff(row.numbers) == 1
        goes_on, restarts = (np.diff(values) == 1) & is_next, (values[1:] == np.min(values)) & is_next
        if restarts.any() and goes_on.any() and np.array_equal(goes_on | restarts, is_next):
            start = (row.numbers - values).astype(int)
            episode = Field.of_integers(roles.new_name("episode"), start, f"_row - {number.as_sql}")
            return Order(roles, [file, episode], number, flags.rows, f"an episode begins where {number.path} does")
    return None


def _sees_every_row(roles: Roles) -> bool:
    """Say whether the sampled rows are as far apart as their `_row` is."""
    return not (roles.draft.value("input.where") or roles.draft.value("input.filter"))


def _turns(roles: Roles) -> int | None:
    """Return how many streams take turns, if each state is much nearer to the one that many rows later."""
    heads = roles.rows.run == 0
    values = np.hstack([np.empty((heads.sum(), 0)), *(each.coordinates[heads] for each in state_fields(roles)[:32])])
    values = np.nan_to_num(values[:2000, :32], posinf=0, neginf=0).clip(-1e100, 1e100)
    values = values / np.maximum(values.std(axis=0), 1e-30)
    lags = range(1, min(_MOST_ENVS, len(values) // 10) + 1)
    moves = np.array([np.abs(values[lag:] - values[:-lag]).sum(axis=1).mean() for lag in lags])
    return int(moves.argmin()) + 1 if len(moves) and moves.min() < 0.6 * moves[0] else None


def _are_spaced(order: Order) -> bool:
    """Say whether the flags keep further apart, or more evenly, than flags that are set at random would."""
    lengths = order.steps.lengths
    if len(lengths) < 2 or lengths.min() < 2:
        return False
    rate = 1 / lengths.mean()
    is_even = lengths.min() == lengths.max() and rate ** (len(lengths) - 1) < CHANCE
    return bool(is_even or (1 - rate) ** (len(lengths) * (lengths.min() - 1)) < CHANCE)


def _closes_files(order: Order) -> bool:
    """Say whether the flag is rare, and is set on the last row of each file that was read to its end."""
    last = np.flatnonzero(order.steps.rows.closes_file)
    return bool(len(last) and order.is_flagged[last].all() and order.is_flagged.mean() ** len(last) < 0.25)
