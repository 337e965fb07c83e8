"""On the night that the transform grows, the engine writes the other days' shards again at the new width.

So every reader finds one width in the files themselves. The old shards stay for the versions that name them.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa
import xxhash

from rlprep.arrays import take
from rlprep.errors import InputError, counted
from rlprep.loader.shards import ShardFile
from rlprep.pipelines.codecs.parquet.file import to_parquet
from rlprep.pipelines.codecs.parquet.pages import Part
from rlprep.pipelines.incremental.growth.columns import Padding
from rlprep.pipelines.incremental.same_dataset import check_same_columns
from rlprep.pipelines.kernels.segments import plain
from rlprep.pipelines.stages import write
from rlprep.pipelines.stages.blocks import Keyed
from rlprep.pipelines.stages.job import Job, JobResult, Work
from rlprep.pipelines.stages.pass_job import after_passes
from rlprep.pipelines.stages.passes import Pass, Results
from rlprep.pipelines.stages.read import Task
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.manifest import Manifest, Shard, day_span
from rlprep.schemas.tables import decode_schema, encode_schema
from rlprep.transform.stored import Fit

_TASK_BYTES = 8 << 20  # of files; a larger shard is a task of its own


def widen_days(
    manifest: Manifest, today: str, old: Fit, new: Fit, work: Work, execute: Callable[[Work], JobResult]
) -> tuple[Manifest, list[str]]:
    """Return the manifest with wide shards in place of the other days' narrow ones, and a notice of that."""
    padding, wide = Padding.between(old, new), work.job.schemas(new)
    narrow = {table: decode_schema(manifest.schemas[table]) for table in wide if table in manifest.schemas}
    schemas = {table: encode_schema(schema) for table, schema in wide.items()}
    padded = {table: encode_schema(padding.schema(schema, wide[table])) for table, schema in narrow.items()}
    check_same_columns(schemas, padded)
    chosen = [shard for shard in manifest.shards if shard.table in wide and shard.day != today]
    if not chosen:
        return replace(manifest, schemas=schemas), []
    (done,) = after_passes(work, [_Widening(chosen, padding, narrow, wide)], execute).tasks
    written = {shard.path: shard for shard in done.stored}
    successors = {shard: written[_path(work.job, shard)] for shard in chosen}
    days = counted(len({shard.day for shard in chosen}), "other day")
    notices = [f"rewrote {counted(len(chosen), 'file')} of {days} at the new width"]
    if later := [run.day for run in manifest.runs if run.day and run.day > today]:
        notices.append(
            "on the later days the new features are absent and the new actions are not possible; "
            f"to change that, rebuild with --date {day_span(later)}"
        )
    return replace(manifest, schemas=schemas, shards=[successors.get(each, each) for each in manifest.shards]), notices


@dataclass(frozen=True)
class _Widening(Pass):
    """Each task writes its shards' successors, and sends on only their descriptions."""

    shards: list[Shard]
    padding: Padding
    narrow: dict[str, pa.Schema]
    wide: dict[str, pa.Schema]

    def narrowed(self, work: Work) -> Work:
        tasks: list[Task] = []
        size = math.inf
        for shard in self.shards:
            if size + shard.bytes > _TASK_BYTES:
                tasks.append(Task("steps", stored=[]))
                size = 0
            tasks[-1].stored.append(shard)
            size += shard.bytes
        return replace(work, tasks=tasks, size=sum(each.bytes for each in self.shards), frame=None, reads_natively=True)

    def buckets(self, work: Work) -> int:
        return 1

    def send(self, job: Job, task: Task, buckets: int) -> Iterator[Keyed]:
        yield 0, pa.Table.from_pylist([asdict(self._rewritten(job, shard)) for shard in task.stored])

    def applied(self, work: Work, results: Results, stats: Stats) -> Work:
        """Return work whose one task lists the wide shards."""
        shards = [Shard(**row) for block in results.load(0) for row in block.to_pylist()]
        return replace(work, tasks=[Task("steps", stored=shards)])

    def _rewritten(self, job: Job, shard: Shard) -> Shard:
        folder, checksum, sizes = job.writing.folder, xxhash.xxh3_128(), []
        data = folder.read(shard.path) if folder.info(shard.path).is_file else b""
        if xxhash.xxh3_128_hexdigest(data) != shard.checksum:  # its successor's checksum would hide the damage
            raise InputError(
                f"{folder.locate(shard.path)} is missing or damaged.\nWrite it again with --date {shard.day}"
            )

        def hashed() -> Iterator[Part]:
            for part in to_parquet(self._groups(data, shard.table), job.writing.compression):
                checksum.update(part)
                sizes.append(len(part))
                yield part

        folder.write_parts(_path(job, shard), hashed())
        return replace(shard, path=_path(job, shard), bytes=sum(sizes), checksum=checksum.hexdigest())

    def _groups(self, data: bytes, table: str) -> Iterator[pa.Table]:
        """Yield the padded row groups. One that grows a lot is cut up, since it is the loader's unit of memory."""
        file, narrow, wide = ShardFile(pa.BufferReader(data), is_remote=False), self.narrow[table], self.wide[table]
        for number in range(file.metadata.num_row_groups):
            group = file.read_lean(number, narrow.names)
            columns = {each.name: plain(group[each.name]).cast(each.type) for each in narrow}
            size = (
                sum(each.nbytes for each in columns.values())
                * _numbers_in(pa.struct(wide))
                / _numbers_in(pa.struct(narrow))
            )
            count = min(math.ceil(size / (2 * write.ROW_GROUP_BYTES)), len(group))
            for rows in np.array_split(np.arange(len(group)), count):
                part = columns if count == 1 else {name: take(column, rows) for name, column in columns.items()}
                yield self.padding.table(part, wide)


def _numbers_in(kind: pa.DataType) -> int:
    """Return how many values a type holds if each list of no fixed size has one item."""
    inner = sum(_numbers_in(kind.field(at).type) for at in range(kind.num_fields)) or 1
    return int(inner * (kind.list_size if pa.types.is_fixed_size_list(kind) else 1))


def _path(job: Job, shard: Shard) -> str:
    """A successor keeps its shard's name, and so its place in the order of the day's files."""
    return f"{job.writing.directory}/{shard.table}/{shard.split}/{shard.day}/{shard.path.rpartition('/')[2]}"
