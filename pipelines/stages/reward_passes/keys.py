"""With `rewards.key`, this pass gives each reward the id and the number of the step that has its key."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, take
from rlprep.pipelines.decode.rewards import stepless_ids
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows, arrays_of, conformed
from rlprep.pipelines.kernels.segments import (
    HIGHEST,
    LOWEST,
    Flags,
    Ints,
    Segments,
    is_valid,
    latest_before,
    pick,
    ranks,
    to_numpy,
)
from rlprep.pipelines.stages import blocks
from rlprep.pipelines.stages.assemble.ids import Copies, digest_halves
from rlprep.pipelines.stages.blocks import Keyed
from rlprep.pipelines.stages.counts import Remarks, RewardLedger
from rlprep.pipelines.stages.job import Job, Work
from rlprep.pipelines.stages.marks import keyed_marks, routes
from rlprep.pipelines.stages.read import Task, read
from rlprep.pipelines.stages.read.logs import StepLog, step_key
from rlprep.pipelines.stages.reward_passes.base import RewardPass, by_route
from rlprep.pipelines.stages.stats import STATS, Stats

_KEYS = pa.schema(
    {
        "section": pa.int16(), "key": pa.string(), "id": pa.string(), "number": pa.int64(), "time": pa.int64(),
        "half": pa.uint64(), "other_half": pa.uint64(),  # of the digest of a row that has no id
    }
)  # fmt: skip


@dataclass(frozen=True)
class KeyPass(RewardPass):
    role = "key"

    log: StepLog

    def narrowed(self, work: Work) -> Work:
        steps = [
            task
            for task in work.tasks
            if task.log == "steps" and all(each.split == "steps" and each.table == "carry" for each in task.stored)
        ]
        return replace(work, tasks=[*steps, *super().narrowed(work).tasks])

    def send(self, job: Job, task: Task, buckets: int) -> Iterator[Keyed]:
        if task.log != "steps":
            yield from super().send(job, task, buckets)
            return
        log = job.reading.logs["steps"]
        assert isinstance(log, StepLog)
        rules = replace(job.reading, logs={"steps": log.for_keys()})
        for key, block in read(rules, replace(job.partitions, buckets=1), task):
            if key == STATS or blocks.kind_of(block) != "steps":
                continue  # the build itself counts these rows
            columns = {name: block[name] for name in ("id", "number", "time") if name in block.column_names}
            if not log.layout.ids:
                merged = blocks.merge(log.packing, [block])
                columns["half"], columns["other_half"] = digest_halves(
                    log.packing, merged.tables["steps"], merged.tokens
                )
            for section in log.keys:
                own = {"key": block[step_key(section)], "section": np.full(len(block), section, np.int16)}
                table = keep(conformed(pa.table(columns | own), _KEYS), own["key"].is_valid())
                yield from by_route(job, "keys", table, routes(table["key"].combine_chunks(), "key", section), buckets)

    def settled(
        self, job: Job, rewards: EpisodeRows, marks: Arrays, tables: dict[str, pa.Table]
    ) -> tuple[Arrays, Stats]:
        steps, rows = arrays_of(tables.get("keys") or _KEYS.empty_table()), rewards.where(rewards.has("key"))
        asked = rows["key"].dictionary_encode()
        place, sections = to_numpy(pc.index_in(steps["key"], asked.dictionary), -1), len(job.reading.logs)
        steps = {name: keep(column, place >= 0) for name, column in steps.items()}
        if not self.log.layout.ids:
            steps["id"] = _digest_ids(steps, job.episodes.increment.day)
        key = place[place >= 0].astype(np.int64) * sections + to_numpy(steps["section"])
        own = self._distinct(EpisodeRows(steps, np.arange(len(key)), key))
        wanted, time = (
            to_numpy(asked.indices).astype(np.int64) * sections + rows.values("section", 0),
            rows.values("time", HIGHEST),
        )

        step_time = own.values("time", LOWEST)
        found = latest_before(own.episode, step_time, wanted, time)
        first, end = (np.searchsorted(own.episode, wanted, side) for side in ("left", "right"))
        is_late = _published_time(rows, marks, time) > np.append(step_time, LOWEST)[found]
        found = np.select([is_late | (first == end), found < 0], [-1, first], found)

        seen = marks["mark"].to_numpy()
        was_seen = np.isin(keyed_marks(rows, np.ones(len(rows), bool))[1], seen)
        was_seen |= np.isin(keyed_marks(rows, np.zeros(len(rows), bool))[1], seen) & (found < 0)
        is_repeat = np.where(rows.has("event"), rows.values("is_repeat", False), was_seen)
        is_shared = (end - first > 1) & (found >= 0) & ~is_repeat & (rows.values("piece") >= 0)
        shared = np.bincount(rows.values("section", 0)[is_shared])
        counts = (Stats.of_reward_log(at, RewardLedger(), Remarks(shared_keys=n)) for at, n in enumerate(shared))
        return _changed(rewards, steps, np.append(own.index, -1)[found], is_late, is_repeat), Stats().add(*counts)

    def _distinct(self, steps: EpisodeRows) -> EpisodeRows:
        """Return one copy of each step, the one that the build keeps, in order of key, time, id and number."""
        if Segments(np.sort(steps.episode)).first.all():
            return steps.where(np.argsort(steps.episode))
        ids, time = ranks(steps["id"]), steps.values("time", LOWEST)
        order = np.lexsort((time, steps.number, ids, steps.episode))
        copies = Segments(steps.episode[order], ids[order], steps.number[order])
        kept = order[copies.ends if self.log.spec.episodes.on_conflict == "latest" else copies.starts]
        return steps.where(kept[np.lexsort((time[kept], steps.episode[kept]))])


def _digest_ids(steps: Arrays, day: date | None) -> pa.Array:
    """Return the ids that the build will give these steps. A step is here once for each log, and that is no copy."""
    halves = np.stack([to_numpy(steps["half"]), to_numpy(steps["other_half"])])
    order = np.argsort(section := to_numpy(steps["section"]))
    by_log = np.split(order, Segments(section[order]).starts[1:])
    return take(pa.concat_arrays([Copies(day).ids(halves[:, own]) for own in by_log]), np.argsort(order))


def _published_time(rewards: EpisodeRows, marks: Arrays, time: Ints) -> Ints:
    """Return the time of the latest step with each reward's key that an earlier day finished, or LOWEST."""
    steps = EpisodeRows.each_alone(marks, np.flatnonzero(is_valid(marks["time"])))
    asked = routes(rewards["key"], "key", rewards.values("section", 0)).view(np.int64)
    times = steps.values("time", LOWEST)
    return np.append(times, LOWEST)[latest_before(steps.values("mark").view(np.int64), times, asked, time)]


def _changed(rewards: EpisodeRows, steps: Arrays, found: Ints, is_late: Flags, is_repeat: Flags) -> Arrays:
    """Return the rewards' new columns, given these for the ones that have a key."""
    has_key, columns = rewards.has("key"), rewards.columns
    step, late, repeat = np.full(len(rewards), -1), np.zeros(len(rewards), bool), rewards.values("is_repeat", False)
    step[has_key], late[has_key], repeat[has_key] = found, is_late, is_repeat
    ids = pc.coalesce(pick(steps["id"], step), stepless_ids(columns["key"]), columns["id"])
    number = pc.if_else(has_key, pick(steps["number"], step), columns["number"])
    return {
        "id": ids,
        "number": number,
        "route": pick(steps["half"], step),
        "is_late": pa.array(late),
        "is_repeat": pa.array(repeat),
    }
