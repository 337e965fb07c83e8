"""This module chooses which columns an export gives as the observation, and decodes them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.codecs.damage import RaggedError
from rlprep.pipelines.exports import values
from rlprep.pipelines.sources.episodic.trees import Path, Tree, grow
from rlprep.schemas.manifest import Manifest


class Observations:
    """This class decodes all that was observed as an array or a dict, or the parts that a user picked as one array."""

    def __init__(self, manifest: Manifest, schema: pa.Schema, picked: Sequence[str], holds_bytes: bool) -> None:
        names = list(manifest.inferred.get("observations", ()))
        # Where the features were taken from an observation, that has them already, in their logged type.
        sources = np.ravel(manifest.spec["columns"].get("state_features", "state_features") or []).tolist()
        are_copies = bool(sources) and all(any(f"{each}.".startswith(f"{name}.") for name in names) for each in sources)
        self._stored = {name: name for name in names}
        if "state_features" in schema.names and (picked or not are_copies):
            self._stored["state_features"] = (
                "raw_state_features" if "raw_state_features" in schema.names else "state_features"
            )
        self._stored |= {f"{name}_ids": f"{name}_ids" for name in manifest.inferred.get("id_lengths", ())}
        types = {
            path: part.type
            for name, column in self._stored.items()
            for path, part in values.parts(pa.array([], schema.field(column).type.value_type), (name,))
        }
        if not types:
            raise InputError(
                "the dataset has no state features or observations to export.\n"
                "Build it with columns.state_features or columns.observations."
            )
        self._is_joined = bool(picked)
        self._paths = [path for name in picked for path in _matches(name, list(types))] or list(types)
        self._shapes: dict[Path, tuple[int, ...]] = {}
        self.as_json = [path for path in self._paths if values.needs_json(types[path], holds_bytes)]
        self.parts = [_short(path) for path in self._paths]
        self.is_one_array = self._is_joined or [len(path) for path in self._paths] == [1]
        self.columns = [self._stored[name] for name in dict.fromkeys(path[0] for path in self._paths)]
        if any(path[0] == "state_features" for path in self._paths):
            self.columns.append("state_features_presence")
        texts = [_short(path) for path in self._paths if not values.is_tensor(types[path])]
        if self._is_joined and len(self._paths) > 1 and texts:
            raise InputError(f"only numbers can be joined into one array, and {texts[0]} is not.\nPick other parts.")

    def decode(self, table: dict[str, pa.Array]) -> Tree:
        names = dict.fromkeys(path[0] for path in self._paths)
        stored = dict(part for name in names for part in values.parts(table[self._stored[name]].flatten(), (name,)))
        arrays = [self._array(path, stored[path]) for path in self._paths]
        if self._is_joined and len(arrays) > 1:
            return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)
        if self._is_joined:
            return arrays[0]
        return grow({path[len(names) == 1 :]: array for path, array in zip(self._paths, arrays, strict=True)})

    def _array(self, path: Path, part: pa.Array) -> np.ndarray:
        try:
            array = values.as_json(part) if path in self.as_json else values.as_array(part)
            if self._shapes.setdefault(path, array.shape[1:]) != array.shape[1:]:
                raise RaggedError(f"one is {list(self._shapes[path])}, and another {list(array.shape[1:])}")
        except RaggedError as error:
            raise InputError(
                f"the observation {_short(path)} has no fixed shape: {error}.\nPick other parts with --observation."
            ) from None
        return array


def _short(path: Path) -> str:
    return ".".join(path[1:] if path[0] == "observation" and len(path) > 1 else path)


def _matches(name: str, paths: list[Path]) -> list[Path]:
    """Return the parts at or below a dotted path, which may leave out a leading `observation`."""
    wanted = f"{name.replace('/', '.')}."
    for spelling in (".".join, _short):
        if found := [path for path in paths if f"{spelling(path).replace('/', '.')}.".startswith(wanted)]:
            return found
    raise InputError(f'the observation has no part "{name}".\nIts parts are: {listing(map(_short, paths))}.')
