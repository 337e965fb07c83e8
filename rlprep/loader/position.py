"""This module saves how far an iterator has come, and resumes from there with any number of ranks and workers."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeAlias

from rlprep.errors import InputError, listing
from rlprep.loader.order import Order, whole_number
from rlprep.loader.schedule import Left, Schedule, left_after

State: TypeAlias = Mapping[str, Any]
Saved: TypeAlias = State | Sequence[State]  # of one rank, or of each
Lane: TypeAlias = tuple[int, int]  # a rank, and one of its workers
_BATCHING = ("batch_size", "drop_last", "even")  # may change along with the number of ranks
_DEALING = (*_BATCHING, "world_size", "workers")


class Position:
    """This counts the batches that one worker has given of its schedule. It holds no data."""

    def __init__(self, order: Order, total: int, version: int, identity: dict[str, Any]) -> None:
        self.schedule, self._version, self._identity = Schedule(order, total, Left()), version, identity
        self.done = 0
        self.is_finished = False  # a batch was asked for after the last

    def state_dict(self) -> dict[str, Any]:
        counts = {"batches": self.done, "finished": self.is_finished, "left": self.schedule.left.to_json()}
        return {**counts, "version": self._version, **self._identity, **asdict(self.schedule.order)}

    def check(self, states: list[State], names: Iterable[str] = ()) -> None:
        """Refuse positions that were saved on other data, in another shuffle or with other values of these settings."""
        own = self.state_dict()
        for state in states:
            refuse_changes(state, {name: own[name] for name in (*self._identity, "shuffle", "seed", *names)})

    def load(self, states: list[State], epoch: int) -> None:
        """Go on from these positions, of a pass that began with `epoch`."""
        order, total = replace(self.schedule.order, epoch=epoch), self.schedule.total
        self.check(states, _BATCHING if states[0].get("world_size") == order.world_size else ())
        for state in states:
            refuse_changes(state, {"epoch": epoch})
        earlier = _Earlier(states, order, total)
        is_alike = all(getattr(earlier.order, name) == getattr(order, name) for name in _DEALING)
        # Only a loader that gives each worker its own position also restores whose turn it is.
        if is_alike and (order.workers == 1 or len(states) == 1):
            self.schedule, self.done = Schedule(order, total, earlier.left), earlier.done((order.rank, order.worker))
        else:
            self.schedule, self.done = _dealt(order, total, earlier.left_over()), 0
        # A rank that had run out must still say so, or its next position would stand for ranks that were further.
        self.is_finished = self.done >= self.schedule.batches and earlier.went_beyond(self.done) and is_alike

    def has_ended(self, states: list[State]) -> bool:
        """Say whether these positions leave nothing to give."""
        return _Earlier(states, self.schedule.order, self.schedule.total).has_ended()


class _Earlier:
    """This works out how far every worker of every rank had come, from the positions of one rank or of all."""

    def __init__(self, states: list[State], now: Order, total: int) -> None:
        shared = [{name: state.get(name) for name in (*_DEALING, "left")} for state in states]
        lanes = [tuple(whole_number(name, state.get(name), 0) for name in ("rank", "worker")) for state in states]
        counts = [whole_number("batches", state.get("batches"), 0) for state in states]
        self._done: dict[Any, int] = dict(zip(lanes, counts, strict=True))
        if shared.count(shared[0]) < len(shared) or [self._done[lane] for lane in lanes] != counts:
            raise InputError("these positions are not of one run at one moment.\nGive one for each rank.")
        self._is_finished = all(state.get("finished") for state in states)
        settings = {name: states[0].get(name) for name in _DEALING} | {"repeat": states[0].get("repeat", now.repeat)}
        self.order = replace(now, rank=0, worker=0, **settings)  # type: ignore[arg-type]
        self.left, self._total = Left.from_json(states[0].get("left", [0]), total), total

    def done(self, lane: Lane) -> int:
        if lane in self._done:
            return self._done[lane]
        (rank, worker), count = next(iter(self._done.items()))
        if self.order.workers > 1 and worker == lane[1] and self._batch_counts(rank) == self._batch_counts(lane[0]):
            return count
        return self._of_rank(lane[0])[lane[1]]

    def went_beyond(self, batches: int) -> bool:
        return self._is_finished or max(self._done.values()) > batches

    def left_over(self) -> Left:
        progress = [
            (schedule, schedule.rows_in(int(min(done, schedule.batches))))
            for rank in range(self.order.world_size)
            for schedule, done in zip(self._schedules(rank), self._of_rank(rank), strict=True)
        ]
        return left_after(progress)

    def has_ended(self) -> bool:
        if len(self._done) < self.order.workers:
            return all(done >= self._schedules(rank)[worker].batches for (rank, worker), done in self._done.items())
        left = self.left_over()
        return not left.stretches and self.order.epochs is not None and left.epochs >= self.order.epochs

    def _schedules(self, rank: int) -> list[Schedule]:
        orders = (replace(self.order, rank=rank, worker=worker) for worker in range(self.order.workers))
        return [Schedule(order, self._total, self.left) for order in orders]

    def _batch_counts(self, rank: int) -> list[tuple[int, int]]:
        return [schedule.batch_counts for schedule in self._schedules(rank)]

    def _of_rank(self, rank: int) -> list[int]:
        """Return the batches that each of a rank's workers had given. One rank's position stands for all, in step."""
        ranks, workers = sorted({own for own, _ in self._done}), range(self.order.workers)
        if set(self._done) != set(itertools.product(ranks, workers)):
            raise InputError(
                f"this position is of one among {len(workers)} workers, and cannot resume other ranks or workers.\n"
                "Pass the loader's whole state to load_state_dict of data.torch(...), and not to the loader."
            )
        if len(ranks) > 1 and ranks != list(range(self.order.world_size)):
            raise InputError(
                f"these positions are of the ranks {listing(ranks)}, and there were {self.order.world_size} ranks.\n"
                "Give those of all ranks, or of one if the ranks went in step."
            )
        known = rank if rank in ranks else ranks[0]
        given = [self._done[known, worker] for worker in workers]
        if self._batch_counts(known) == self._batch_counts(rank):
            return given
        steps, most = sum(given) + self._is_finished, [each.batches for each in self._schedules(rank)]
        was_in_turn = given == _in_turn(sum(given), [each.batches for each in self._schedules(known)])
        if sum(most) > steps if self._is_finished else not was_in_turn:
            raise InputError(
                f"the ranks had unequal numbers of batches, so rank {known} cannot say how far rank {rank} had come.\n"
                "Give a list with the positions of all ranks."
            )
        return _in_turn(steps, most)


def _in_turn(steps: int, most: list[float]) -> list[int]:
    """Return how many of its first `steps` batches a DataLoader takes from each worker, given how many they have."""
    taken = [0] * len(most)
    while steps and (busy := [worker for worker, limit in enumerate(most) if taken[worker] < limit]):
        turns = max(int(min(steps // len(busy), *(most[worker] - taken[worker] for worker in busy))), 1)
        for worker in busy[:steps]:
            taken[worker], steps = taken[worker] + turns, steps - turns
    return taken


def _dealt(order: Order, total: int, left: Left) -> Schedule:
    """Deal out what is left. If it is too little for as many batches on every rank, the next epoch joins it."""
    try:
        return Schedule(order, total, left)
    except InputError:
        if order.epochs is not None and left.epochs >= order.epochs:
            raise
        return Schedule(order, total, Left(left.epochs + 1, (*left.stretches, (left.epochs, 0, total))))


def states_in(saved: Saved) -> list[State]:
    """Return each position in what was saved: a position, the state of a StatefulDataLoader, or a list of either."""

    def found(value: Any) -> Iterator[State]:
        if isinstance(value, Mapping) and "batches" in value:
            yield value
        elif isinstance(value, Mapping):
            if value.get("_steps_since_snapshot"):
                raise InputError(
                    "this loader's state was saved between two snapshots, so it lacks the latest batches.\n"
                    "Load it into the loader, or save at a multiple of snapshot_every_n_steps."
                )
            yield from found(list(value.values()))
        elif isinstance(value, list | tuple):
            yield from itertools.chain.from_iterable(map(found, value))

    if states := list(found(saved)):
        return states
    raise InputError("this is not a saved position.\nGive what state_dict returned, or a list with that of each rank.")


def refuse_changes(state: State, settings: Mapping[str, Any]) -> None:
    if changed := [name for name, value in settings.items() if state.get(name) != value]:
        was = listing(f"other {name}" if name == "data" else f"{name}={state.get(name)}" for name in changed)
        raise InputError(
            f"this position was saved with {was}.\n"
            f"Resume with the same arguments, split and days, on rlprep.load(..., version={state.get('version')})."
        )
