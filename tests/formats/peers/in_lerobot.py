import os
import time

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from scenes import motion, scene

FPS = 30


def write(root, lengths, cameras, encoder=None):
    """`cameras` gives each one's kind, height and width. Episodes of odd lengths end with next.done."""
    from lerobot.configs.video import RGBEncoderConfig

    joints = {"dtype": "float32", "shape": (6,), "names": [f"joint_{at}" for at in range(6)]}
    features = {"observation.state": joints, "action": joints}
    features["next.reward"] = {"dtype": "float32", "shape": (1,), "names": None}
    features["next.done"] = {"dtype": "bool", "shape": (1,), "names": None}
    for name, (kind, *size) in cameras.items():
        features[name] = {"dtype": kind, "shape": (*size, 3), "names": ["height", "width", "channels"]}
        if kind == "depth":
            features[name] |= {"dtype": "video", "shape": (*size, 1), "info": {"is_depth_map": True}}
    dataset = LeRobotDataset.create(
        "local/made", FPS, features, root, "toy_arm", rgb_encoder=RGBEncoderConfig(**encoder or {}),
        streaming_encoding=all(kind == "video" for kind, *_ in cameras.values()), encoder_queue_maxsize=max(lengths),
    )  # fmt: skip
    for episode, steps in enumerate(lengths):
        states, actions = motion(episode, steps, 6), motion(episode + 1000, steps, 6)
        views = {name: scene(episode * 9 + at, steps, *cameras[name][1:]) for at, name in enumerate(cameras)}
        for step in range(steps):
            frame = {name: next(view) for name, view in views.items()}
            frame |= {name: frame[name][..., :1] * np.uint16(12) for name in cameras if cameras[name][0] == "depth"}
            frame |= {"observation.state": states[step], "action": actions[step], "task": f"Task {step // 9 % 3}."}
            frame["next.reward"] = np.float32([step / 7])
            frame["next.done"] = np.array([step == steps - 1 and steps % 2 == 1])
            dataset.add_frame(frame)
        dataset.save_episode()
    dataset.finalize()


def read(root, backend):
    """Every item by feature, with images as height, width and channels, and what the metadata says."""
    dataset = LeRobotDataset("local/made", root, video_backend=backend)
    items = [dataset[at] for at in range(len(dataset))]
    steps = {name: np.array([np.asarray(item[name]) for item in items]) for name in items[0]}
    for name in dataset.meta.camera_keys:
        frames = np.moveaxis(steps[name], 1, -1)
        steps[name] = frames if name in getattr(dataset.meta, "depth_keys", ()) else (frames * 255).round().astype("u1")
    names = {name: feature["names"] for name, feature in dataset.meta.features.items()}
    about = {"fps": dataset.fps, "robot": dataset.meta.robot_type, "names": names}
    statistics = {name: {key: each.tolist() for key, each in own.items()} for name, own in dataset.meta.stats.items()}
    # Lists, because the two environments' NumPy may differ.
    arrays = {name: (each.dtype.str, each.shape, each.tobytes()) for name, each in steps.items()}
    return arrays, about, statistics


def steps_per_second(root, backend, workers, batch_size, batches, history, chunk):
    """Per second on the clock, once the workers have started, and per second of CPU time."""
    cameras = [name for name in LeRobotDataset("local/made", root).meta.features if name.startswith("observation.")]
    deltas = {name: [at / FPS for at in range(1 - history, 1)] for name in cameras}
    deltas["action"] = [at / FPS for at in range(chunk)]
    dataset = LeRobotDataset("local/made", root, delta_timestamps=deltas, video_backend=backend, return_uint8=True)
    warm = max(workers, 1)
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=batch_size * (batches + warm))
    cpu = sum(os.times()[:4])
    loader = iter(torch.utils.data.DataLoader(dataset, batch_size, sampler=sampler, num_workers=workers))
    for _ in range(warm):
        next(loader)
    started = time.perf_counter()
    steps, finished = 0, started
    for batch in loader:
        steps, finished = steps + len(batch["action"]), time.perf_counter()
    return steps / (finished - started), len(sampler) / (sum(os.times()[:4]) - cpu)
