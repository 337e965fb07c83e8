"""From sound episodes to steps that know their successor, their discount and their value."""

from dataclasses import dataclass

import numpy as np

from rlprep.arrays import take
from rlprep.errors import InputError, excerpt
from rlprep.pipelines.kernels.packed import unpack
from rlprep.pipelines.kernels.returns import episode_values, steps_within, window_sums
from rlprep.pipelines.kernels.segments import HIGHEST, Flags, Floats, Ints, Segments, owners, sums
from rlprep.pipelines.stages.faults import allows_nothing, closing_rows, ends_by_its_own_word, timeline_of
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.rows import Rows


@dataclass(frozen=True)
class Linked:
    """Each array has one entry for each step."""

    steps: Rows
    episodes: Segments  # in a joined log, the chains
    follower: Ints  # the next row of the episode, as a place in the bucket; -1 if there is none
    from_follower: Flags  # the next state is that row's state, and not this row's logged next state
    has_next: Flags  # the next state is known
    ends_terminated: Flags  # how the step's episode ends
    unflagged: Flags
    step_reward: Floats
    value: Floats  # NaN where a joined log gives none
    complete: Flags
    reach: Ints  # steps within the horizon, this one included
    covered: Ints  # steps that the transition covers; 0 if the step makes none
    reward: Floats
    discount: Floats
    time_diff: Ints
    terminated: Flags
    truncated: Flags


def link(plan: Plan, rows: Rows, rewards: Floats, is_open: Flags) -> Linked:
    """`rewards` and `is_open` have an entry for each row. An open episode goes on in a later build."""
    if (overflows := rows.episodes.at_last(rows.number) - rows.number < 0).any():
        raise InputError(
            f"the sequence numbers of the episode {excerpt(rows['id'][int(overflows.argmax())].as_py())} "
            "lie further apart than int64 holds.\nMend the log."
        )
    return (
        _link_joined(plan, rows, rewards) if plan.spec.episodes.joined else _link_logged(plan, rows, rewards, is_open)
    )


def _link_logged(plan: Plan, rows: Rows, rewards: Floats, is_open: Flags) -> Linked:
    is_step = ~closing_rows(plan, rows)
    steps = rows.where(is_step)
    episodes, here = steps.episodes, np.flatnonzero(is_step)
    has_follower = ~rows.episodes.last[here]
    after = here + has_follower
    is_closed = episodes.last & has_follower

    terminated, unflagged = _endings(plan, rows, episodes, here, after)
    logs_next = _logs_next(plan, steps)
    is_outdone = logs_next & is_empty(rows, "state")[after]  # a logged next state says more than an empty closing one
    from_follower = has_follower & (~episodes.last | (_has_state(plan, rows)[after] & ~is_outdone))
    has_next = from_follower | logs_next
    step_reward = rewards[here] + np.where(is_closed, rewards[after], 0)
    gap = np.where(has_follower, rows.number[after] - steps.number, 1)
    factor = _factors(plan, steps, np.where(has_follower, gap, plan.tick))
    value, reach, is_filled = _values(plan, steps, episodes, step_reward, factor)

    transitions_left = episodes.remaining + (terminated | episodes.at_last(has_next))
    covered = np.minimum(transitions_left, plan.spec.returns.n_step)
    reward, discount = (
        (step_reward, factor) if plan.spec.returns.n_step == 1 else window_sums(step_reward, factor, covered)
    )
    end = np.arange(len(steps)) + np.maximum(covered - 1, 0)
    reaches_last = covered == transitions_left
    return Linked(
        steps=steps,
        episodes=episodes,
        follower=np.where(has_follower, rows.index[after], -1),
        from_follower=from_follower,
        has_next=has_next,
        ends_terminated=terminated & ~is_open[here],
        unflagged=unflagged,
        step_reward=step_reward,
        value=value,
        complete=terminated | is_filled,
        reach=reach,
        covered=covered,
        reward=reward,
        discount=np.where(reaches_last & terminated, 0, discount),
        time_diff=steps.number[end] + gap[end] - steps.number,
        terminated=reaches_last & terminated,
        truncated=reaches_last & ~terminated & ~is_open[here],
    )


def _endings(plan: Plan, rows: Rows, episodes: Segments, here: Ints, after: Ints) -> tuple[Flags, Flags]:
    """Whether each step's episode terminated, and whether `episodes.unflagged` had to say so."""
    if plan.is_bandit:
        return np.ones(len(here), bool), np.zeros(len(here), bool)
    last, closing = here[episodes.ends], after[episodes.ends]
    terminated, truncated = (
        rows.values(name, False)[np.stack([last, closing])].any(axis=0) for name in ("terminated", "truncated")
    )
    is_stuck = np.zeros(len(last), bool)
    if "possible" in rows:
        is_stuck = (closing != last) & allows_nothing(plan, take(rows.columns["possible"], rows.index[closing]))
    unflagged = ~(terminated | truncated | is_stuck)
    terminated |= (is_stuck & ~truncated) | (unflagged & (plan.layout.unflagged == "terminated"))
    return episodes.spread(terminated), episodes.spread(unflagged)


def _link_joined(plan: Plan, steps: Rows, rewards: Floats) -> Linked:
    terminated = ends_by_its_own_word(plan, steps.columns).take(steps.index)
    to_next_row = np.where(steps.episodes.last, 1, np.roll(steps.number, -1) - steps.number)
    gap = np.where(steps.has("time_diff"), steps.values("time_diff", 0), to_next_row)
    breaks = steps.episodes.last | terminated | (gap != to_next_row)
    chains = Segments(np.cumsum(breaks) - breaks)
    factor = _factors(plan, steps, np.where(steps.has("time_diff") | ~steps.episodes.last, gap, plan.tick))
    value, reach, is_filled = _values(plan, steps, chains, rewards, factor)
    ends_terminated = chains.at_last(terminated)
    complete = ends_terminated | is_filled
    if plan.layout.number is None:
        value, complete = np.full(len(steps), np.nan), np.zeros(len(steps), bool)
    if "reward_timeline" in plan.layout.roles:
        has_timeline, timeline_value, spans_horizon = _timeline_values(plan, steps)
        value = np.where(has_timeline, timeline_value, value)
        complete = np.where(has_timeline, ends_terminated | spans_horizon, complete)
    if plan.layout.has_state:
        has_next = steps.has("next_state") & (~terminated | _logs_next(plan, steps))
    else:
        has_next = _logs_next(plan, steps) | (not plan.layout.observations)
    return Linked(
        steps=steps,
        episodes=chains,
        follower=np.where(breaks, -1, np.roll(steps.index, -1)),
        from_follower=np.zeros(len(steps), bool),
        has_next=has_next,
        ends_terminated=ends_terminated,
        unflagged=np.zeros(len(steps), bool),
        step_reward=rewards,
        value=value,
        complete=complete,
        reach=reach,
        covered=(has_next | terminated).astype(np.int64),
        reward=rewards,
        discount=np.where(terminated, 0, factor),
        time_diff=gap,
        terminated=terminated,
        truncated=steps.values("truncated", False) & ~terminated,
    )


def _factors(plan: Plan, steps: Rows, gap: Ints) -> Floats:
    """What going on to the next step multiplies by."""
    returns = plan.spec.returns
    by_clock = returns.gamma if returns.clock == "steps" else np.power(returns.gamma, gap / plan.tick)
    return by_clock * steps.values("discount", 1.0)


def clock_of(plan: Plan, steps: Rows) -> tuple[Ints, int]:
    """Each step's time on the clock that the horizon is measured by, and the length of a tick on it."""
    return (np.arange(len(steps)), 1) if plan.spec.returns.clock == "steps" else (steps.number, plan.tick)


def _values(plan: Plan, steps: Rows, episodes: Segments, rewards: Floats, factor: Floats) -> tuple[Floats, Ints, Flags]:
    """Each step's value, how many steps that sums, and whether the episode fills the horizon."""
    horizon = plan.spec.returns.horizon
    if horizon is None:
        return episode_values(rewards, factor * ~episodes.last), episodes.remaining + 1, np.zeros(len(steps), bool)
    clock, tick = clock_of(plan, steps)
    reach = steps_within(clock, episodes.remaining, min(horizon * tick, HIGHEST))
    is_filled = episodes.at_last(clock) - clock >= min((horizon - 1) * tick, HIGHEST)
    return window_sums(rewards, factor, reach)[0], reach, is_filled


def _timeline_values(plan: Plan, steps: Rows) -> tuple[Flags, Floats, Flags]:
    """Which rows have a timeline, its value, and whether it fills the horizon. Its keys are gaps, as `time_diff` is."""
    counts, ahead, rewards = timeline_of(steps["carried.reward_timeline"])
    horizon, ticks = plan.spec.returns.horizon or np.inf, ahead / plan.tick
    terms = np.where(ticks < horizon, rewards * np.power(plan.spec.returns.gamma, ticks), 0)
    return counts > 0, sums(terms[np.lexsort((ahead, owners(counts)))], counts), sums(ticks >= horizon - 1, counts) > 0


def _has_state(plan: Plan, rows: Rows) -> Flags:
    """Whether a closing row gives a final state."""
    parts = [f"carried.{name}" for name in plan.layout.observations]
    return np.logical_or.reduce(
        [rows.has(name) for name in (["state"] if "state" in rows else parts)] or [rows.has("id")]
    )


def is_empty(rows: Rows, name: str) -> Flags:
    """The rows whose features are logged, with none present."""
    return rows.has(name) & (unpack(rows.columns[name])[0].take(rows.index) == 0) if name in rows else rows.has(name)


def _logs_next(plan: Plan, steps: Rows) -> Flags:
    if "next_state" in steps:
        return unpack(steps.columns["next_state"])[0].take(steps.index) > 0
    logged = [steps.has(f"next.{name}") for name in plan.layout.logs_next if "state" not in steps]
    return np.logical_or.reduce([np.zeros(len(steps), bool), *logged])
