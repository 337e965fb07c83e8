"""This module reads from the rows after each end flag how the environment was reset.

Gymnasium's vector environments reset in one of two ways. By default they spend a step on it, whose row holds the final
state, an ignored action and a reward of 0. In same-step mode there is no such row, and the last step returns the next
episode's first state in place of the final one.
"""

import numpy as np

from rlprep.pipelines.kernels.segments import Ints
from rlprep.pipelines.suggest.draft import Choice
from rlprep.pipelines.suggest.orders import Order

_CLEAR = 3  # a difference in surprise, at which one account is 20 times as likely as the other


def has_false_steps(order: Order) -> tuple[bool, str]:
    """Say whether the row after each end flag is no step. If the sample does not settle it, also say why."""
    roles, steps = order.roles, order.steps
    ends = steps.ends[roles.is_step[steps.next[steps.ends]]]
    if not len(ends):
        return False, "" if len(steps.ends) else "the sample has no such row"
    after = steps.next[ends]
    if (_is_paid(order, after) | steps.is_flagged[after]).mean() > 0.01:
        return False, ""
    if order.next_states.proved and order.next_states.continues(steps, ends).mean() < 0.9:
        return False, ""
    if not order.cut and (steps.next[after] < 0).all():  # each episode's id has one more row
        return True, ""
    # The zeros count for as much as the rows after them are paid. Where rewards come only at the end, that is nothing.
    later = steps.next[after][steps.next[after] >= 0]
    later = np.concatenate([later, np.setdiff1d(steps.inner, after)[: max(20 - len(later), 0)]])
    unpaid = 1 - _is_paid(order, later).sum() / (len(later) + 1)
    by_state, by_reward = _by_state(order), bool(unpaid ** len(after) < 0.05)
    if by_state or (by_state is None and by_reward and unpaid < 0.5):
        return True, ""
    if by_state is None:
        return by_reward, "its reward is always 0, as many others are"
    return False, "its reward is always 0, yet its state is a first one" if by_reward and unpaid < 0.5 else ""


def guess_resets(order: Order) -> None:
    draft, is_vector = order.roles.draft, len(order.ids) > 1 or order.ids[0].path != "_file"
    is_reset, doubt = has_false_steps(order)
    if is_reset:
        why = "the row after each end has the final state and no reward, as Gymnasium's vector environments log it"
        draft.guess("episodes.autoreset", True, why)
    if doubt and (is_vector or len(order.steps.ends)) and "episodes.autoreset" not in draft.given:
        step, reset = Choice("a step", {"episodes.autoreset": False}), Choice("a reset", {"episodes.autoreset": True})
        question = "whether the row after an end is a step, or the reset that Gymnasium's vector environments log"
        draft.doubt(f"{question}: {doubt}", *((reset, step) if is_reset else (step, reset)))
    motion = order.motion
    if motion.jumps(-1) and not motion.resets(0) and not motion.resets(1):
        draft.warn(
            "the state starts afresh on the flagged row, so the flag seems to mark an episode's first step, as in "
            "CleanRL's PPO; rlprep needs it on the last, so save the flags one step earlier"
        )


def hides_final_state(order: Order) -> bool:
    """Say whether the last step's next state is really the first state of the next episode."""
    steps = order.steps
    ends = steps.ends[order.roles.is_step[steps.next[steps.ends]]]
    if order.roles.draft.value("episodes.autoreset") or not order.next_states.proved or not len(ends):
        return False
    # An episode may also be cut where nothing is reset, as at the loss of a life.
    goes_on = order.motion.is_smooth and order.motion.surprise(0).mean() < 1.3 and not order.motion.resets(0)
    return bool(order.next_states.continues(steps, ends).all() and not goes_on)


def _is_paid(order: Order, rows: Ints) -> np.ndarray:
    rewards = (np.nan_to_num(field.numbers[rows]) != 0 for field in order.roles.of("reward"))
    return np.any([np.zeros(len(rows), bool), *rewards], axis=0)


def _by_state(order: Order) -> bool | None:
    """Say whether the state starts afresh two rows after a flag, and not one."""
    motion = order.motion
    early, late = motion.restarts(0), motion.restarts(1)
    if (early & ~late).any() != (late & ~early).any():
        return bool((late & ~early).any())
    first, second = motion.surprise(0), motion.surprise(1)
    if not len(second):
        return None
    low, high = sorted((first.mean(), second.mean()))
    return bool(second.mean() > first.mean()) if (high - low) * len(second) > _CLEAR and high > 1.3 * low else None
