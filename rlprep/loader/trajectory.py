"""This module presents one episode under the names that the imitation library uses."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlprep.errors import InputError
from rlprep.infos import decode_info
from rlprep.loader.batch import Batch
from rlprep.loader.keys import observed, one_or_all


class Infos(Sequence[Any]):
    """This sequence decodes each step's info on first access. A step that logged none has an empty dict."""

    def __init__(self, mdp_id: str, texts: Sequence[str | None], trust: bool) -> None:
        self._mdp_id, self._texts, self._trust = mdp_id, texts, trust
        self._decoded: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, index: Any) -> Any:
        step = range(len(self))[index]
        if isinstance(step, range):
            return [self[number] for number in step]
        if step not in self._decoded:
            text = self._texts[step]
            try:
                self._decoded[step] = {} if text is None else decode_info(text, self._trust)
            except InputError as error:
                raise InputError(f"episode {self._mdp_id!r}, step {step}: {error}") from None
        return self._decoded[step]

    def __repr__(self) -> str:
        return f"<{len(self)} infos>"


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A trajectory has the T steps of one episode. `obs` has T + 1 entries if the final state is known, else T."""

    mdp_id: str
    obs: Any
    acts: Any
    infos: Infos | None
    terminated: bool
    truncated: bool
    columns: Batch = field(repr=False)  # everything stored for the episode, by its stored name

    @property
    def terminal(self) -> bool:
        return self.terminated or self.truncated

    def __len__(self) -> int:
        return len(self.acts)


@dataclass(frozen=True, eq=False)
class RewardedTrajectory(Trajectory):
    rews: np.ndarray


def to_trajectory(episode: Batch, observations: Sequence[str], trust: bool) -> Trajectory:
    states = {name: episode[name] for name in observed(observations, episode)}
    nothing_seen = np.zeros((episode.length + episode.has_final_state, 0), np.float32)
    shared = (
        episode.mdp_id,
        one_or_all(Batch._of(states)) if states else nothing_seen,
        episode.action,
        Infos(episode.mdp_id, episode.info, trust) if "info" in episode else None,
        bool(episode.terminated),
        bool(episode.truncated),
        episode,
    )
    return RewardedTrajectory(*shared, episode.reward) if "reward" in episode else Trajectory(*shared)
