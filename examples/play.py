"""Score a policy in the demo's simulator."""

from collections.abc import Callable

import numpy as np
import torch

import rlprep
from rlprep.jobs.demo.simulator import Courier, logging_policy

Policy = Callable[[Courier], str]
TRIPS = 300


def mean_return(policy: Policy) -> float:
    rng, total = np.random.default_rng(1), 0.0
    for _ in range(TRIPS):
        courier, has_ended = Courier(rng), False
        while not has_ended:
            reward, terminated, truncated = courier.step(policy(courier))
            total, has_ended = total + reward, terminated or truncated
    return total / TRIPS


def compare(network: torch.nn.Module, transform: rlprep.FeatureTransform, actions: list[str]) -> None:
    """Print the returns of the policy that wrote the log, and of the network's best possible action."""
    rng = np.random.default_rng(0)

    def logged(courier: Courier) -> str:
        possible = courier.possible_actions()
        return possible[rng.choice(len(possible), p=logging_policy(possible))]

    def learned(courier: Courier) -> str:
        scores = network(torch.from_numpy(transform([courier.state()])))[0].tolist()
        return max(courier.possible_actions(), key=lambda action: scores[actions.index(action)])

    print(f"logging policy: {mean_return(logged):.2f}")
    print(f"learned policy: {mean_return(learned):.2f}")
