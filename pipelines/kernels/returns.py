"""These discounted sums only multiply and add, so no episode is too long for them."""

import numpy as np

from rlprep.pipelines.kernels.segments import Floats, Ints


def episode_values(rewards: Floats, discounts: Floats) -> Floats:
    """Return G, where G[t] = rewards[t] + discounts[t] * G[t+1], for episodes laid end to end.

    `discounts` is 0 on each episode's last step, which keeps the episodes apart. Each pass doubles the steps summed.
    """
    values, reach, span = rewards.copy(), discounts.copy(), 1
    while span < len(values) and reach.any():
        values[:-span] += reach[:-span] * values[span:]
        reach[:-span] = reach[:-span] * reach[span:]
        span *= 2
    return values + 0.0


def window_sums(rewards: Floats, discounts: Floats, lengths: Ints) -> tuple[Floats, Floats]:
    """Return the discounted sum of the `lengths[t]` rewards from t on, and the product of their discounts.

    A window is put together from spans of 1, 2, 4, ... steps, one for each bit of its length.
    """
    total, factor, cursor = np.zeros(len(rewards)), np.ones(len(rewards)), np.arange(len(rewards))
    span_sum, span_factor, span = rewards.copy(), discounts.copy(), 1
    longest = lengths.max(initial=0)
    while span <= longest:
        rows = np.flatnonzero(lengths & span)
        at = cursor[rows]
        total[rows] += factor[rows] * span_sum[at]
        factor[rows] *= span_factor[at]
        cursor[rows] += span
        span_sum[:-span] += span_factor[:-span] * span_sum[span:]
        span_factor[:-span] = span_factor[:-span] * span_factor[span:]
        span *= 2
    return total, factor


def steps_within(clock: Ints, remaining: Ints, distance: int) -> Ints:
    """Count the steps from t on that lie less than `distance` ahead, on a clock that rises in each episode."""
    rows = np.arange(len(clock))
    ahead = np.zeros(len(clock), np.int64)
    for bit in reversed(range(int(remaining.max(initial=0)).bit_length())):
        trial = np.minimum(ahead + (1 << bit), remaining)
        ahead = np.where(clock[rows + trial] - clock < distance, trial, ahead)
    return ahead + (distance > 0)
