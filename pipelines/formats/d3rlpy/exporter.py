"""This module exports to the file that d3rlpy 2 dumps and `ReplayBuffer.load` reads, one for each split."""

from pathlib import Path

import numpy as np

from rlprep.loader import for_d3rlpy
from rlprep.pipelines.exports.episodes import REPEATED, Export
from rlprep.pipelines.exports.numeric import numeric_splits
from rlprep.pipelines.formats.hdf5 import h5py
from rlprep.pipelines.sources.episodic.trees import leaves

HOLDS_BYTES = False
ONLY_METADATA = ()
_CLOSED = "truncated episodes end with one more entry, whose observation is the final one and which is no transition"
_TUPLE = "episodes have a tuple as their observation: the images first, then all other parts as one vector"
_TURNED = "episodes have images whose channels are moved first, as d3rlpy needs"


def write(export: Export, folder: Path) -> None:
    for split, episodes in numeric_splits(export, "d3rlpy"):
        with h5py.File(folder / f"{split}.h5", "w") as file:
            count, highest, seems_discrete = 0, -1, None
            for each in episodes:
                parts = {".".join(path): np.asarray(part) for path, part in leaves(each.observation)}
                episode = for_d3rlpy.episode(parts, each.action, each.reward, each.terminated)
                for name, value in episode._asdict().items():
                    if isinstance(value, list):
                        file.update({f"{name}_{count}_{place}": part for place, part in enumerate(value)})
                    else:
                        file[f"{name}_{count}"] = value
                export.counts[_CLOSED] += not each.terminated
                export.counts[_TUPLE] += isinstance(episode.observations, list)
                export.counts[_TURNED] += any(map(for_d3rlpy.has_channels_last, parts.values()))
                seems_discrete = seems_discrete if count else bool((episode.actions % 1 == 0).all())
                count, highest = count + 1, max(highest, episode.actions.max())
            file.update(columns=for_d3rlpy.Episode._fields, num_episodes=count, version="2.1")
        # The file has no place for the action space, which d3rlpy guesses from the first episode and the highest id.
        size, is_discrete = len(export.manifest.actions), export.action_values is not None
        if seems_discrete != is_discrete or (is_discrete and highest + 1 != size):
            space = "DISCRETE" if is_discrete else "CONTINUOUS"
            export.notices.append(
                f"ReplayBuffer.load would guess the wrong actions for {split}.h5. Give its episodes to "
                f"ReplayBuffer(..., action_space=d3rlpy.ActionSpace.{space}, action_size={size})."
            )
    del export.counts[REPEATED]  # d3rlpy holds no observation after a termination
