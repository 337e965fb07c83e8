"""This module logs the courier's trips as a service would: out of order, partly repeated, and now and then wrong."""

import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from rlprep.jobs.demo.simulator import Courier, logging_policy

Row = dict[str, Any]
START = datetime(2026, 3, 1, tzinfo=UTC)
_MINUTES_PER_STEP = 10
_FILES = 3


def play(name: str, began: datetime, rng: np.random.Generator) -> list[Row]:
    """Play one episode, and return a row for each step and a closing row with the final state."""
    courier, has_ended = Courier(rng), False
    rows: list[Row] = []
    while True:
        at = began + timedelta(minutes=_MINUTES_PER_STEP * len(rows))
        row: Row = {
            "mdp_id": name,
            "sequence_number": len(rows),
            "timestamp": at.isoformat(),
            "state_features": courier.state(),
        }
        rows.append(row)
        if has_ended:
            return rows
        possible = courier.possible_actions()
        probabilities = logging_policy(possible)
        choice = rng.choice(len(possible), p=probabilities)
        reward, terminated, truncated = courier.step(possible[choice])
        row |= {"action": possible[choice], "action_probability": probabilities[choice], "possible_actions": possible}
        row |= {"reward": reward, "terminated": terminated, "truncated": truncated}
        has_ended = terminated or truncated


def write_logs(folder: Path, episodes: int, days: int, seed: int = 0) -> None:
    """Write the episodes as JSON lines, in a folder ds=DAY for each day."""
    rng = np.random.default_rng(seed)
    files: dict[Path, list[str]] = defaultdict(list)
    for number in range(episodes):
        rows = play(f"trip-{number}", START + timedelta(seconds=int(rng.integers(days * 86_400))), rng)
        if number % 500 == 77:
            rows[0]["possible_actions"].remove(rows[0]["action"])
        elif number % 500 == 333:
            rows[0]["reward"] = None
        elif number % 50 == 21:
            del rows[max(len(rows) // 2, 2) :]  # the app was closed
        for row in rows:
            if datetime.fromisoformat(row["timestamp"]) < START + timedelta(days=days):
                for _ in range(1 + (rng.random() < 0.02)):
                    files[folder / f"ds={row['timestamp'][:10]}" / f"part-{rng.integers(_FILES)}.jsonl"].append(
                        json.dumps(row)
                    )
    for path, lines in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{lines[place]}\n" for place in rng.permutation(len(lines))))
