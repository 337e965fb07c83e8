"""Behaviour cloning from the episodes that went best.

rlprep demo
python examples/behaviour_cloning.py rlprep-demo/dataset
"""

import sys

import numpy as np
import torch
from play import compare
from torch import nn

import rlprep

torch.manual_seed(0)
torch.set_num_threads(1)  # the network is too small to gain from more

data = rlprep.load(sys.argv[1])
episodes = data.episodes()
good_enough = np.quantile([episode.rews.sum() for episode in episodes], 0.8)
policy = nn.Sequential(nn.Linear(len(data.features), 64), nn.ReLU(), nn.Linear(64, len(data.actions)))
optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)

for batch in episodes.batches(256, padded=True, repeat=60):
    best = batch[batch.total_reward >= good_enough].to_torch()
    steps = best.step_mask
    logits = policy(best.state_features[:, :-1][steps])  # the last state has no action
    logits = logits.masked_fill(~best.possible_actions_mask[steps], -torch.inf)
    loss = nn.functional.cross_entropy(logits, best.action[steps])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

compare(policy, data.transform, data.actions)
