"""This module puts shuffled steps back into their episodes, without sorting them, and checks that none is missing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from rlprep.errors import InputError, excerpt
from rlprep.evaluation.log import Log, Steps
from rlprep.loader.batch import Batch

_MOST_TIMES = 64  # in a block; the estimators hold that many numbers for each resample


class EpisodeNumbers:
    """This numbers the episodes as they are met. An id that returns on another day begins another episode."""

    def __init__(self, log: Log) -> None:
        self._log, following = log, count().__next__
        self._days: dict[str | None, dict[str, int]] = defaultdict(lambda: defaultdict(following))

    def places(self, day: str | None, batch: Batch) -> Steps:
        """Return each step's episode and its place there. Steps that are episodes of their own need neither."""
        log = self._log
        if log.has_one_step:
            return {}
        episodes = np.fromiter(map(self._days[day].__getitem__, batch.mdp_id.tolist()), np.intp, len(batch.mdp_id))
        places = {"episode": episodes, "index": batch.step_index.copy()}
        if log.is_joined or (log.horizon and log.tick):
            places["number"] = batch.sequence_number.copy()
        if log.is_joined:
            places["next_number"] = batch.sequence_number + np.where(batch.terminated, 0, batch.time_diff)
        return places

    def refuse(self, episode: int) -> InputError:
        name = next(name for ids in self._days.values() for name, number in ids.items() if number == episode)
        return InputError(
            f"{self._log.title} is missing steps: the rows of the episode {excerpt(name)} do not form one chain.\n"
            "A joined log needs each step of an episode, and an id for each episode. Drop the others with "
            "episodes.filter."
        )


@dataclass(frozen=True)
class Episodes:
    """The steps lie in order of time, and those of one time in order of their episodes, the longest first."""

    steps: Steps
    running: np.ndarray  # at t, the number of episodes that have a step t
    cut_short: int  # episodes that were truncated before their horizon

    @property
    def count(self) -> int:
        return int(self.running[0])

    def blocks(self) -> Iterator[tuple[Steps, Steps]]:
        """Yield the steps as arrays of [times, episodes], inside which none ends, and those of the time after them."""
        times, starts = len(self.running), np.cumsum(np.concatenate([[0], self.running, [0]]))
        edges = np.union1d(np.flatnonzero(np.diff(self.running)) + 1, [*range(0, times, _MOST_TIMES), times])
        for first, stop in pairwise(edges.tolist()):
            rows, after = slice(starts[first], starts[stop]), slice(starts[stop], starts[stop + 1])
            block = {name: values[rows].reshape(stop - first, -1) for name, values in self.steps.items()}
            yield block, {name: values[after] for name, values in self.steps.items()}


def lay_out(parts: list[Steps], numbers: EpisodeNumbers, log: Log) -> Episodes:
    """Join the batches' steps, emptying `parts`, and keep those within the horizon of their episode's start."""
    steps = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    if log.has_one_step:
        return Episodes(steps, np.array([len(steps["reward"])]), 0)
    episode, index, is_cut = steps.pop("episode"), steps.pop("index"), steps.pop("truncated")
    number, next_number = steps.pop("number", None), steps.pop("next_number", None)
    lengths = np.bincount(episode)
    _check_chains(episode, index, lengths, number, next_number, numbers)
    if log.horizon:
        elapsed, tick = index, log.tick or 1
        if log.tick and number is not None:
            starts = np.zeros(len(lengths), np.int64)
            starts[episode[index == 0]] = number[index == 0]
            elapsed = number - starts[episode]
        is_cut, counts = is_cut & (elapsed < (log.horizon - 1) * tick), elapsed < log.horizon * tick
        episode, index, steps = episode[counts], index[counts], {name: each[counts] for name, each in steps.items()}
        lengths = np.bincount(episode)

    ranks = np.empty(len(lengths), np.intp)
    ranks[np.argsort(-lengths, kind="stable")] = np.arange(len(lengths))
    running = np.bincount(index)
    order = np.empty(len(index), np.intp)
    order[(np.cumsum(running) - running)[index] + ranks[episode]] = np.arange(len(index))
    return Episodes({name: steps.pop(name).take(order) for name in list(steps)}, running, int(is_cut.sum()))


def _check_chains(
    episode: np.ndarray,
    index: np.ndarray,
    lengths: np.ndarray,
    number: np.ndarray | None,
    next_number: np.ndarray | None,
    numbers: EpisodeNumbers,
) -> None:
    """Refuse an episode unless it has each step from 0 once and, in a joined log, each row leads to the next."""
    ends = np.cumsum(lengths)
    places = (ends - lengths)[episode] + index
    is_broken = places >= ends[episode]
    if not is_broken.any():
        is_broken = (np.bincount(places) > 1)[places]
    if not is_broken.any() and number is not None and next_number is not None:
        in_order = np.empty(len(number) + 1, np.int64)
        in_order[places] = number
        is_broken = (places + 1 < ends[episode]) & (in_order[places + 1] != next_number)
    if is_broken.any():
        raise numbers.refuse(int(episode[is_broken.argmax()]))
