"""A healthy log, which each test spoils in one way."""

import numpy as np

import rlprep
from rlprep.pipelines.quality.measures import read_measures
from rlprep.storage import Folder
from tests.support import Built, build

ACTIONS = ["left", "right", "wait"]


def healthy(episodes=300, seed=0, policy=(0.5, 0.3, 0.2), steps=(2, 7), day="2026-03-01"):
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        length = int(rng.integers(*steps))
        for number, choice in enumerate(rng.choice(len(ACTIONS), length, p=policy).tolist()):
            state = {"speed": rng.normal(), "load": rng.exponential(), "road": "wet" if rng.random() < 0.3 else "dry"}
            rows.append(
                {
                    "mdp_id": f"{day}-{episode}",
                    "sequence_number": number,
                    "timestamp": f"{day}T12:{number:02d}:00Z",
                    "state_features": state | ({"alarm": 1.0} if rng.random() < 0.2 else {}),
                    "action": ACTIONS[choice],
                    "action_probability": policy[choice],
                    "possible_actions": ACTIONS,
                    "reward": rng.normal(),
                    "terminated": number == length - 1,
                }
            )
    return rows


def changed(rows, **changes):
    """Each change is a value, or a function of the row."""
    return [row | {key: new(row) if callable(new) else new for key, new in changes.items()} for row in rows]


def without(rows, *columns):
    return [{key: value for key, value in row.items() if key not in columns} for row in rows]


def with_feature(rows, name, value_of):
    return changed(rows, state_features=lambda row: row["state_features"] | {name: value_of(row)})


def checked(path, rows, **spec):
    return build(path, rows, **spec | {"checks": {"enabled": True, "max_quarantined": 0.01} | spec.get("checks", {})})


def checked_day(path, rows, day, **spec):
    spec = {"output": {"path": path}, "episodes": {"idle_timeout": "1h"}} | spec
    return Built(path, rlprep.build(spec, rows, date=day))


def warned(built):
    return {warning["check"]: warning["message"] for warning in built.result.warnings}


def measures_of(built):
    return read_measures(Folder(built.path), built.manifest.latest)


def page_of(built):
    return built.path / built.manifest.latest.files["report"]
