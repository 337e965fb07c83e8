"""This module maps the columns of a dataset's episodes to LeRobot's features, for the export."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.images.index import HeldClips, numbers
from rlprep.pipelines.actions import action_space
from rlprep.pipelines.codecs.damage import RaggedError
from rlprep.pipelines.exports import values
from rlprep.pipelines.exports.episodes import Export
from rlprep.pipelines.formats.lerobot.roles import DONE, REWARD, TRUNCATED
from rlprep.pipelines.sources.episodic.episode import LARGE_METADATA
from rlprep.pipelines.sources.episodic.trees import Path, children, to_numpy
from rlprep.schemas.images import CLIPS, ImageKind, clip_columns

_REWRITTEN = {"index", "task_index", "step_timestamp", "frame_index", "episode_index"}  # by the export itself
_TASKS = ("task", "language_instruction", "observation.natural_language_instruction")
_FINAL = "final observations are left out, because LeRobot stores only steps"
_ABSENT = "states or actions lack some features, which are written as 0"


@dataclass(frozen=True)
class EncodedCamera:
    """These are an episode's encoded images. Like an array, it has a shape and can be sliced, which decodes."""

    clips: HeldClips
    kind: ImageKind
    keys: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.keys), *self.kind.shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.kind.dtype)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.clips.images(self.kind, self.keys[rows])


@dataclass(frozen=True)
class Steps:
    """This is an episode under LeRobot's names. Each feature has an entry for every step."""

    id: str
    features: dict[str, Any]  # arrays, or an `EncodedCamera`
    tasks: list[str]


class FeatureMap:
    def __init__(self, export: Export) -> None:
        self._export, manifest, stored = export, export.manifest, export.schema.names
        self.robot: dict[str, Any] = export.about.get("robot") or {}
        self._action = "raw_action" if "raw_action" in stored else "action"
        kind = export.schema.field(self._action).type.value_type
        if action_space(manifest.action_kind).is_slate or not values.is_tensor(kind):
            raise InputError(
                "LeRobot's actions are numbers of one shape, and this dataset's are text or slates.\nExport it to rlds."
            )
        self._metadata = [name for name in export.metadata if name not in (*_REWRITTEN, LARGE_METADATA)]
        if LARGE_METADATA in export.metadata:
            export.notices.append(f"{LARGE_METADATA} is left out, because LeRobot would repeat it on every step.")
        core = ["mdp_id", "length", "terminated", "has_final_state", "reward", "discount", "action_presence"]
        wanted = {*core, self._action, *export.observations.columns, *self._metadata, *clip_columns(manifest)}
        self._columns = [name for name in stored if name in wanted]
        self._has_done = "reward" in stored or any(run.endings["terminated"] for run in manifest.runs)
        self._names: dict[str, Any] = {"action": manifest.actions if export.action_values is None else None}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def names_of(self, feature: str, shape: tuple[int, ...]) -> Any:
        """Return the names of a feature's entries: those of the LeRobot input, or else the dataset's own."""
        own = self._names.get(feature) or []
        raw = list(dict.fromkeys(name.partition("=")[0] for name in own))  # an ENUM has one raw value
        for names in (self.robot.get("names", {}).get(feature), own, raw):
            listed = [name for group in names.values() for name in group or ()] if isinstance(names, dict) else names
            if listed and (len(listed),) == shape and listed != list(map(str, range(len(listed)))):
                return names
        return None

    def episodes(self, split: str) -> Iterator[Steps]:
        for table in self._export.tables(split, self._columns):
            for row in range(len(table["mdp_id"])):
                yield self._steps({name: column.slice(row, 1) for name, column in table.items()})

    def _steps(self, row: dict[str, pa.Array]) -> Steps:
        export, count = self._export, row["length"][0].as_py()
        clips = HeldClips(row[CLIPS]) if clip_columns(export.manifest) else None
        export.counts[_FINAL] += row["has_final_state"][0].as_py()
        for name in {"state_features_presence", "action_presence"} & row.keys():
            export.counts[_ABSENT] += int((~to_numpy(row[name].flatten()[:count]).all(axis=1)).sum())

        features = self._observed(row, count, clips)
        action = values.as_array(row[self._action].flatten())
        features["action"] = action if export.action_values is None else export.action_values[action]
        if "reward" in row:
            features[REWARD] = to_numpy(row["reward"].flatten()).astype(np.float32)
        if "discount" in row:
            features["discount"] = to_numpy(row["discount"].flatten().fill_null(1))
        for path, part in (part for name in self._metadata for part in _parts(row[name].flatten(), (name,))):
            _add(features, ".".join(path), self._array(path, part, clips, path in export.as_json))
        self._mark_ending(features, count, row["terminated"][0].as_py())

        task = next((name for name in _TASKS if name in features and features[name].dtype == object), None)
        tasks = features[task].tolist() if task and features[task].ndim == 1 else [export.name] * count
        if task == "task":
            del features[task]
        elif "task" in features:  # LeRobot's loader gives the text under that name
            _add(features, "task_", features.pop("task"))
        for name, array in features.items():
            if self._shapes.setdefault(name, array.shape[1:]) != array.shape[1:]:
                raise _no_fixed_shape(name, f"one is {list(self._shapes[name])}, and another {list(array.shape[1:])}")
        return Steps(row["mdp_id"][0].as_py(), features, tasks)

    def _observed(self, row: dict[str, pa.Array], count: int, clips: HeldClips | None) -> dict[str, Any]:
        observations, found = self._export.observations, dict[str, Any]()
        for column in observations.columns:
            if column != "state_features_presence":
                for path, part in _parts(row[column].flatten()[:count], (column.removeprefix("raw_"),)):
                    name = ".".join(path[1:] if path[0] == "observation" and len(path) > 1 else path)
                    if name in observations.parts:
                        found[name] = self._array(path, part, clips, values.needs_json(part.type, False))
        if observations.is_one_array and len(found) > 1:
            return {"observation.state": np.hstack([found[name][:].reshape(count, -1) for name in observations.parts])}
        features: dict[str, Any] = {}
        for name, array in found.items():
            key = "observation." + name.removeprefix("observation.")
            if name == "observation":
                key = "observation.image" if len(array.shape) == 4 else "observation.state"
            elif name == "state_features":
                key = key if "observation.state" in features else "observation.state"
                self._names[key] = self._export.manifest.features
            _add(features, key, array)
        return features

    def _array(self, path: Path, part: pa.Array, clips: HeldClips | None, is_json: bool) -> Any:
        if clips and (kind := ImageKind.of(part.type)):
            return EncodedCamera(clips, kind, numbers(part.flatten()[0]))
        fillers: dict[Path, Any] = {("info",): "{}", ("action_probability",): float("nan")}
        part = part.fill_null(fillers[path]) if path in fillers else part
        try:
            return values.as_json(part) if is_json else values.as_array(part)
        except RaggedError as error:
            raise _no_fixed_shape(".".join(path), str(error)) from None

    def _mark_ending(self, features: dict[str, Any], count: int, terminated: bool) -> None:
        """Flags that were kept stay as they are on the earlier rows. The last row says how the episode ended here."""
        if self._has_done or DONE in features:
            features.setdefault(DONE, np.zeros(count, bool))
        was_cut = TRUNCATED in features and bool(np.ravel(features[TRUNCATED])[-1])
        for name, value in ((DONE, terminated), (TRUNCATED, False)):
            if name in features and (terminated or (name == DONE and not was_cut)):
                features[name] = features[name].copy()
                features[name][-1] = value


def _parts(array: pa.Array, path: Path) -> Iterator[tuple[Path, pa.Array]]:
    if pa.types.is_struct(array.type) and not ImageKind.of(array.type):
        for name, child in children(array).items():
            yield from _parts(child, (*path, name))
    else:
        yield path, array


def _add(features: dict[str, Any], name: str, array: Any) -> None:
    """Add a feature under a name that is free, and that is safe in LeRobot's paths and keys."""
    name = re.sub(r"[^\w.-]", "_", name)
    while name in features or name == "timestamp":
        name += "_"
    features[name] = array


def _no_fixed_shape(name: str, cause: str) -> InputError:
    return InputError(f"{name} has no fixed shape, which LeRobot needs: {cause}.\nBuild the dataset without it.")
