"""This module puts shuffled steps back into their episodes, without sorting them, and checks that none is missing."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rlprep.errors import InputError
from rlprep.evaluation.log import Log, Steps
from rlprep.loader.batch import Batch

_MOST_TIMES = 256  # in a block; the estimators hold that many numbers for each resample


def places(batch: Batch, log: Log) -> Steps:
    """Return each step's place in its episode. Steps that are episodes of their own need none."""
    if log.has_one_step:
        return {}
    found = {"index": batch.step_index.copy()}
    if log.is_joined or (log.horizon and log.tick):
        found["number"] = batch.sequence_number.copy()
    if log.is_joined:
        found["next_number"] = batch.sequence_number + np.where(batch.terminated, 0, batch.time_diff)
    return found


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


def lay_out(parts: list[Steps], log: Log) -> Episodes:
    """Join the batches' steps, emptying `parts`, and keep those within the horizon of their episode's start."""
    steps = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    if log.has_one_step:
        return Episodes(steps, np.array([len(steps["reward"])]), 0)
    episode, index = log.episode_numbers(), steps.pop("index")
    number, next_number = steps.pop("number", None), steps.pop("next_number", None)
    lengths = np.bincount(episode)
    if (is_broken := _breaks(episode, index, lengths, number, next_number)).any():
        raise InputError(
            f"{log.title} is missing steps: the rows of the episode {log.name_of(int(is_broken.argmax()))} do not "
            "form one chain.\nA joined log needs each step of an episode, and an id for each episode. Drop the others "
            "with episodes.filter."
        )
    # A joined log need not flag its truncations.
    is_cut = ~steps.pop("terminated") & (index == lengths[episode] - 1)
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


def _breaks(
    episode: np.ndarray, index: np.ndarray, lengths: np.ndarray, number: np.ndarray | None, leads_to: np.ndarray | None
) -> np.ndarray:
    """Mark steps that show a gap. An episode has each place from 0 once, and in a joined log each leads to the next."""
    ends = np.cumsum(lengths)[episode]
    at = ends - lengths[episode] + index
    if (is_beyond := at >= ends).any():
        return is_beyond
    if (counts := np.bincount(at)).max() > 1 or number is None or leads_to is None:
        return counts[at] > 1
    in_order = np.zeros(len(number) + 1, np.int64)
    in_order[at] = number
    return (at + 1 < ends) & (in_order[at + 1] != leads_to)
