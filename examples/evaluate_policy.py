"""Estimate from held-out logs what the learned policy earns, and compare that with the simulator.

rlprep demo --days 30
python examples/evaluate_policy.py rlprep-demo/dataset
"""

import sys
from collections.abc import Callable

import numpy as np
import torch
from q_learning import data, q  # trains on the split `train`

import rlprep
from rlprep.jobs.demo.simulator import Courier, logging_policy

GAMMA = 0.95  # as in the demo's spec
TRIPS = 10_000


@torch.no_grad()
def values(batch: rlprep.Batch) -> np.ndarray:
    return np.where(batch.possible_actions_mask, q(torch.from_numpy(batch.state_features)).numpy(), -np.inf)


def greedy(batch: rlprep.Batch) -> np.ndarray:
    return np.eye(len(data.actions))[values(batch).argmax(axis=1)]


def cautious(batch: rlprep.Batch) -> np.ndarray:
    """At each step, follow the learned policy or the logging one, with equal chance."""
    logging = batch.possible_actions_mask * logging_policy(data.actions)
    return (greedy(batch) + logging / logging.sum(axis=1, keepdims=True)) / 2


def true_value(policy: Callable[[rlprep.Batch], np.ndarray]) -> float:
    """Play all trips side by side, and return their mean discounted return."""
    rng, total, discount = np.random.default_rng(1), 0.0, 1.0
    couriers = [Courier(rng) for _ in range(TRIPS)]
    while couriers:
        states = data.transform([each.state() for each in couriers])
        masks = [
            [action in possible for action in data.actions] for possible in map(Courier.possible_actions, couriers)
        ]
        chances = policy(rlprep.Batch(state_features=states, possible_actions_mask=np.array(masks)))
        chosen = (chances / rng.exponential(size=chances.shape)).argmax(axis=1)  # one draw from each row
        steps = [each.step(data.actions[action]) for each, action in zip(couriers, chosen, strict=True)]
        total, discount = total + discount * sum(reward for reward, *_ in steps), discount * GAMMA
        couriers = [each for each, (_, *ended) in zip(couriers, steps, strict=True) if not any(ended)]
    return total / TRIPS


held_out = rlprep.load(sys.argv[1], "valid")
for policy in (greedy, cautious):
    found = rlprep.evaluate(held_out, policy, values)
    print(f"\n{policy.__name__}: its true discounted return in the simulator is {true_value(policy):.2f}")
    print(found, *(f"  notice: {notice}" for notice in found.notices), sep="\n")
