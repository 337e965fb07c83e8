"""Random episodes, and their forms in the formats."""

import numpy as np


def vectors(rng, steps):
    return rng.normal(size=(steps, 8)).astype(np.float32)


def images(rng, steps, side=64):
    """A scene that scrolls, with enough noise that it compresses about as a camera's does."""
    rows, columns = np.ogrid[:side, : side + steps]
    waves = np.sin(rows[..., None] / rng.uniform(3, 20, 3) + columns[..., None] / rng.uniform(3, 20, 3))
    scene = (waves * 100 + 120).astype(np.uint8)
    frames = np.stack([scene[:, at : at + side] for at in range(steps)])
    return frames + rng.integers(0, 4, frames.shape, np.uint8)


def episodes(count, steps=(2, 9), observe=vectors, act=None, seed=0):
    rng = np.random.default_rng(seed)
    made = []
    for number in range(count):
        length = int(rng.integers(*steps))
        made.append(
            {
                "obs": observe(rng, length + 1),
                "acts": act(rng, length) if act else rng.integers(0, 4, length),
                "rews": rng.normal(size=length).astype(np.float32).astype(np.float64),
                "terminated": number % 2 == 0,
            }
        )
    return made


def tensor(dtype, *shape, **options):
    return "Tensor", {"dtype": dtype, "shape": shape, **options}


def rlds_features(observation, action=None, **more):
    flags = {name: tensor(np.bool_) for name in ("is_first", "is_last", "is_terminal")}
    steps = {"observation": observation, "action": action or tensor(np.int64), "reward": tensor(np.float64), **flags}
    return {"steps": ("Dataset", steps | more, {})}


def rlds_record(episode, **more):
    """`more` gives further features, with a value for each observation."""
    count = len(episode["rews"])

    def pick(tree, at):
        return {name: pick(part, at) for name, part in tree.items()} if isinstance(tree, dict) else tree[at]

    steps = [
        {
            "observation": pick(episode["obs"], at),
            "action": pick(episode["acts"], min(at, count - 1)),
            "reward": episode["rews"][at] if at < count else 0.0,
            "is_first": at == 0,
            "is_last": at == count,
            "is_terminal": at == count and episode["terminated"],
            **pick(more, at),
        }
        for at in range(count + 1)
    ]
    return {"steps": steps}


def d4rl_arrays(made):
    def joined(part):
        return np.concatenate([part(each) for each in made])

    def flags(each, ending):
        return (np.arange(len(each["rews"])) == len(each["rews"]) - 1) & (each["terminated"] == ending)

    return {
        "observations": joined(lambda each: each["obs"][:-1]),
        "next_observations": joined(lambda each: each["obs"][1:]),
        "actions": joined(lambda each: each["acts"]),
        "rewards": joined(lambda each: each["rews"]),
        "terminals": joined(lambda each: flags(each, True)),
        "timeouts": joined(lambda each: flags(each, False)),
    }
