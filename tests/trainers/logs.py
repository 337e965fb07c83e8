"""Logs with every kind of ending, and the transitions that they hold, worked out without rlprep.

`python -m tests.trainers.logs FOLDER` builds and exports them for the checks that .ci/trainers runs.
"""

import sys
from pathlib import Path

import numpy as np

NAMES = ("discrete", "continuous", "pixels", "chained")  # the last is the first without an episodes table
ACTIONS = [5000, -1, 7, 9]  # the last is never taken
EPISODES = 24


def episodes(name):
    """Each episode ends in turn terminated or truncated, with a final state or without one."""
    rng = np.random.default_rng(0)
    for number in range(EPISODES):
        steps, has_final, terminated = 1 + number % 5, number % 2, number % 4 < 2
        states = rng.normal(size=(steps + has_final, 3)).astype(np.float32)
        if name == "pixels":
            states = rng.integers(0, 256, (steps + has_final, 42, 42, 3), np.uint8)
        actions = (
            rng.uniform(-1, 1, (steps, 2)).astype(np.float32) if name == "continuous" else rng.integers(0, 3, steps)
        )
        yield f"e{number}", states, actions, rng.integers(1, 99, steps) / 4, terminated


def transitions(name):
    """Return (state, action, reward, next state or None at a termination, terminated, truncated) in sorted order."""
    found = []
    for _, states, actions, rewards, terminated in episodes(name):
        count = len(actions) if terminated else len(states) - 1
        for at in range(count):
            ends, following = at == count - 1, states[min(at + 1, len(states) - 1)]
            found.append(
                row(states[at], actions[at], rewards[at], following, ends and terminated, ends and not terminated)
            )
    return sorted(found)


def row(state, action, reward, following, terminated, truncated):
    def flat(values):
        return tuple(np.ravel(values).tolist())

    return (
        flat(state),
        flat(action),
        *flat(reward),
        () if terminated else flat(following),
        *flat([terminated, truncated]),
    )


def of_d3rlpy(episodes):
    """Return the same from d3rlpy's episodes, as its BasicTransitionPicker reads them."""
    found = []
    for each in episodes:
        states = np.moveaxis(each.observations, 1, 3) if each.observations.ndim == 4 else each.observations
        assert len(states) == len(each.actions) == len(each.rewards)
        count, terminated = len(states) - (not each.terminated), bool(each.terminated)
        for at in range(count):
            flags = (at == count - 1 and terminated, at == count - 1 and not terminated)
            found.append(row(states[at], each.actions[at], each.rewards[at], states[(at + 1) % len(states)], *flags))
    return sorted(found)


def build(folder, name):
    import pyarrow as pa

    import rlprep
    from rlprep.loader.columns import to_arrow

    rows, seen = [], []
    for mdp_id, states, actions, rewards, terminated in episodes(name):
        seen.append(states)
        for at in range(len(states)):
            is_last, is_step = at == len(states) - 1, at < len(actions)
            action = is_step and (actions[at].tolist() if name == "continuous" else ACTIONS[actions[at]])
            step = {"action": action, "reward": rewards[at], "action_probability": 0.25} if is_step else {}
            flags = {"terminated": is_last and terminated, "truncated": is_last and not terminated}
            rows.append({"mdp_id": mdp_id, "sequence_number": at, **step, **flags})
    log = pa.Table.from_pylist(rows).append_column("seen", to_arrow(np.concatenate(seen)))
    spec = {
        "output": {"path": folder, "tables": ["transitions"] + ["episodes"] * (name != "chained"), "shard_rows": 30},
        "columns": {"state_features": None, "observations": ["seen"]}
        if name == "pixels"
        else {"state_features": "seen"},
        "actions": {} if name == "continuous" else {"names": list(map(str, ACTIONS))},
        "checks": {"enabled": False},
    }
    rlprep.build(spec, data=log)
    return folder


if __name__ == "__main__":
    from rlprep.pipelines.exports import export

    for name in NAMES:
        dataset = build(Path(sys.argv[1], name), name)
        for to in ("d3rlpy", "rllib", "minari") if name != "chained" else ():
            export(dataset, Path(sys.argv[1], f"{name}-{to}"), to)
