"""Made-up robot episodes. Both rlprep's environment and LeRobot's import this, so it needs only NumPy."""

import numpy as np


def scene(seed, steps, height, width):
    """A textured table under a swaying camera, with a block that moves, and a sensor's noise."""
    random = np.random.default_rng(seed)
    down, across = np.mgrid[: height + 16, : width + 16].astype(np.float32)
    table = np.full((height + 16, width + 16, 3), 120, np.float32)
    for period in (200, 90, 40, 17, 9):
        angle, phase = random.uniform(0, 6.3, 2)
        wave = np.sin((down * np.cos(angle) + across * np.sin(angle)) * 6.3 / period + phase)
        table += wave[..., None] * (random.uniform(0.5, 1, 3) * period**0.5 * 2.5).astype(np.float32)
    noise = random.normal(0, 1.5, (height + 16, width + 16, 1)).astype(np.float32)
    for step in range(steps):
        top, left = (int(8 + 7 * np.sin(step / pace + seed)) for pace in (11, 7))
        y, x = random.integers(16, size=2)
        frame = table[top : top + height, left : left + width] + noise[y : y + height, x : x + width]
        y, x = step * 3 % (height * 3 // 4), step * 7 % (width * 3 // 4)
        frame[y : y + height // 4, x : x + width // 4] = 200, 90, 60
        yield frame.clip(0, 255).astype(np.uint8)


def motion(seed, steps, joints):
    return np.random.default_rng(seed).normal(0, 0.05, (steps, joints)).cumsum(axis=0).astype(np.float32)
