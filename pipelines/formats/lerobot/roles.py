"""This module decides which of a LeRobot dataset's features are the observation, the action and the metadata."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from rlprep.errors import InputError, listing
from rlprep.pipelines.formats.lerobot.metadata import Info
from rlprep.pipelines.sources.episodic.trees import Path
from rlprep.schemas.limits import MAX_FEATURES

REWARD, DONE, TRUNCATED = "next.reward", "next.done", "next.truncated"
_POSITIONS = ("timestamp", "frame_index", "episode_index")


@dataclass(frozen=True)
class Roles:
    observed: dict[str, Path]  # by feature, its path within the observation
    action: dict[str, Path]
    metadata: list[str]
    state: str | None  # the dotted path of the vector that gives the state features

    @classmethod
    def of(cls, info: Info) -> Self:
        """Besides LeRobot's own names, this knows `state` and `actions`, as openpi's datasets have them."""
        features = info.features
        seen = {
            name: name.removeprefix("observation.")
            for name, feature in features.items()
            if name.startswith("observation.") or (feature.is_camera and not name.startswith("next."))
        }
        if "state" in features and "observation.state" not in features:
            seen["state"] = "state"
        if len(set(seen.values())) < len(seen):  # as with both "image" and "observation.image"
            seen = {name: short if name.startswith("observation.") else f"{name}_" for name, short in seen.items()}
        whole = next((name for name in ("action", "actions") if name in features), None)
        parts: dict[str, Path] = {name: (name[len("action.") :],) for name in features if name.startswith("action.")}
        action: dict[str, Path] = {whole: ()} if whole else parts
        for role, found in (("observation", seen), ("action", action)):
            if not found:
                raise InputError(
                    f'{info.root} has no feature named "{role}" or "{role}.*". It has: {listing(features)}.\n'
                    "Rename one, or name only its data folder as the input and map the columns in a spec."
                )
        state = next((features[name] for name, short in seen.items() if short == "state"), None)
        is_vector = state and state.dtype.startswith(("float", "int", "uint")) and len(state.shape) == 1
        return cls(
            {name: _path(short, seen.values()) for name, short in seen.items()},
            action,
            [name for name in features if name not in (*seen, *action, *_POSITIONS, REWARD)],
            "observation.state" if state and is_vector and state.shape[0] <= MAX_FEATURES else None,
        )


def _path(name: str, names: Collection[str]) -> Path:
    """Nest a name at its dots, except below another feature: beside "state", "state.joints" is one key."""
    parts = name.split(".")
    depth = next((at for at in range(1, len(parts)) if ".".join(parts[:at]) in names), len(parts))
    return (*parts[: depth - 1], ".".join(parts[depth - 1 :]))
