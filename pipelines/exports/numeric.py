"""This module gives an export's episodes to trainers that take only numbers, and discrete actions as ids from 0."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rlprep.errors import InputError, listing
from rlprep.loader.for_d3rlpy import check_actions
from rlprep.pipelines.exports.episodes import Episode, Export
from rlprep.pipelines.sources.episodic.trees import leaves


def numeric_splits(export: Export, library: str) -> Iterator[tuple[str, Iterator[Episode]]]:
    """Yield what `Export.splits` does, with a reward for every step, and count what the library has no place for."""
    check_actions(export.manifest.action_kind, library)
    values = export.action_values
    ranking = None if values is None else np.argsort(values)
    if values is not None and (values != np.arange(len(values))).any():
        export.notices.append(f"Actions are written as ids. From 0, they stand for: {listing(values)}.")
    if not export.observations.is_one_array and len(export.observations.parts) > 1:
        export.notices.append(f"The observation's parts come in this order: {listing(export.observations.parts)}.")
    if export.manifest.spec["returns"]["clock"] != "steps":
        export.notices.append(f"{library} discounts by the step, and not by returns.clock.")

    def converted(episode: Episode) -> Episode:
        if texts := [".".join(path) for path, part in leaves(episode.observation) if part.dtype.kind not in "biuf"]:
            raise InputError(
                f"{library} takes numbers of a fixed shape, and the observation {texts[0]} is not.\n"
                "Pick other parts with --observation."
            )
        steps = len(episode.action)
        if episode.discount is not None:
            lost = int((episode.discount[: steps - episode.terminated] != 1).sum())
            export.counts[f"steps have a logged discount below 1, which {library} has no place for"] += lost
        if episode.reward is None:
            export.counts[f"steps have no reward, which {library} requires, so 0 is written"] += steps
            episode = replace(episode, reward=np.zeros(steps))
        if values is None or ranking is None:
            return episode
        return replace(episode, action=ranking[np.searchsorted(values, episode.action, sorter=ranking)])

    return ((split, map(converted, episodes)) for split, episodes in export.splits())
