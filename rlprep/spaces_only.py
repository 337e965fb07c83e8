"""A Minari export names this environment, since some tools ask Minari for one only to learn its spaces.

Exported files hold this module's name and the class's, so neither may change. It needs Minari and nothing else.
"""

import warnings
from typing import Any, NoReturn

import gymnasium
from minari.serialization import deserialize_space


class SpacesOnly(gymnasium.Env):
    """This has the spaces of a logged dataset, and no dynamics."""

    def __init__(self, observation_space: str, action_space: str) -> None:
        self.observation_space = deserialize_space(observation_space)
        self.action_space = deserialize_space(action_space)
        warnings.warn(
            "this environment has a logged dataset's spaces, and cannot be run. If d3rlpy 2.8's get_minari asked for "
            "it, note that get_minari pairs observations with the wrong actions after the first episode of any Minari "
            "dataset. To train in d3rlpy, use: rlprep export --to d3rlpy",
            stacklevel=2,
        )

    def reset(self, **options: Any) -> NoReturn:
        raise NotImplementedError("logs hold no simulator.\nMake the real environment with gymnasium.make.")

    def step(self, action: Any) -> NoReturn:
        self.reset()
