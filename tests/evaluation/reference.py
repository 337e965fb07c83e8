"""The estimators as Thomas and Brunskill state them, one episode and one step at a time."""

import numpy as np


def reference(episodes):
    """Each step is a dict of its `ratio`, `reward`, `q`, `v`, and the `discount` that reaches it."""
    count, longest = len(episodes), max(map(len, episodes))
    weights = np.ones((count, longest + 1))  # w[t] is in column t + 1
    for row, steps in zip(weights, episodes, strict=True):
        for t in range(longest):
            row[t + 1] = row[t] * (steps[t]["ratio"] if t < len(steps) else 1)
    means = weights.mean(axis=0)
    shares = weights / np.where(means > 0, means, 1)
    found = dict.fromkeys(["ips", "snips", "dm", "dr", "wdr"], 0.0)
    for number, steps in enumerate(episodes):
        found["dm"] += steps[0]["v"] / count
        for t, step in enumerate(steps):
            for sampled, robust, w in (("ips", "dr", weights[number]), ("snips", "wdr", shares[number])):
                found[sampled] += step["discount"] * w[t + 1] * step["reward"] / count
                found[robust] += step["discount"] * (w[t + 1] * (step["reward"] - step["q"]) + w[t] * step["v"]) / count
    last = weights[:, -1]
    return found, (last.sum() ** 2 / (last**2).sum() if last.any() else 0)
