"""Make Decision Transformer's batches from a dataset: python examples/decision_transformer.py DIR"""

import sys

import torch

import rlprep

CONTEXT = 20
data = rlprep.load(sys.argv[1])
episodes = data.episodes()
is_discrete = episodes[0].acts.ndim == 1
scale = max(abs(episode.rews.sum()) for episode in episodes[:1000]) or 1

windows = episodes.windows(64, length=CONTEXT, pad="left", returns_to_go=True, one_hot_action=is_discrete)
for batch in windows:
    batch.to_torch(torch.float32)
    # These are the arguments of DecisionTransformerModel, in Hugging Face's transformers.
    inputs = {
        "states": batch.state_features[:, :-1],  # the last state follows the window's last action
        "actions": batch.action,
        "returns_to_go": batch.returns_to_go[..., None] / scale,
        "timesteps": batch.step_index,
        "attention_mask": batch.step_mask.long(),
    }
    # Train here, with the loss over the steps where batch.step_mask is true.

for name, tensor in inputs.items():
    print(name, list(tensor.shape), tensor.dtype)
