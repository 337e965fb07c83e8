"""Masked Q-learning from logged transitions.

rlprep demo
python examples/q_learning.py rlprep-demo/dataset
"""

import copy
import sys

import torch
from play import compare
from torch import nn

import rlprep

STEPS = 3000

torch.manual_seed(0)
torch.set_num_threads(1)  # the network is too small to gain from more

data = rlprep.load(sys.argv[1])
q = nn.Sequential(
    nn.Linear(len(data.features), 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, len(data.actions))
)
optimizer = torch.optim.Adam(q.parameters(), lr=1e-2)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)

for step, batch in zip(range(STEPS), data.torch(256, repeat=True), strict=False):
    if step % 100 == 0:
        frozen = copy.deepcopy(q).requires_grad_(False)
    best = frozen(batch.next_state_features).masked_fill(~batch.possible_next_actions_mask, -torch.inf).amax(dim=1)
    # A termination allows no next action, and its discount of 0 times -inf would be NaN.
    target = batch.reward + batch.discount * best.where(batch.not_terminal, 0)
    loss = nn.functional.mse_loss(q(batch.state_features).gather(1, batch.action[:, None])[:, 0], target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()

compare(q, data.transform, data.actions)
