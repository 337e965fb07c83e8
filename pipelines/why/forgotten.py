"""A dataset that has forgotten something filters those rows from every build. This notes which ones, as it happens."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.arrays import keep, take
from rlprep.pipelines.erasure.hashes import ID, Forgotten
from rlprep.pipelines.erasure.later_builds import PastErasures
from rlprep.pipelines.kernels.segments import Flags, plain
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.job import Job
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.pipelines.stages.screen import Screen
from rlprep.pipelines.stages.stats import Stats
from rlprep.pipelines.why.asked import Asked
from rlprep.pipelines.why.causes import FORGOTTEN
from rlprep.schemas.manifest import Manifest
from rlprep.storage import Folder

_NOTED = ("id", "number", "section", "piece", "position", "file", "unit")


def is_forgotten(folder: Folder, manifest: Manifest, asked: Asked) -> bool:
    forgotten, ids = Forgotten.read(folder, manifest), pa.array(list(asked.logged_ids))
    return bool((forgotten.of(ID).has(ids) | forgotten.episodes.has(ids)).any())


def screened(folder: Folder, job: Job) -> Job:
    return PastErasures(Publication(folder)).screened(job)


def noting(job: Job, asked: Asked, filtered: list[dict[str, Any]], logs: tuple[str, ...]) -> Job:
    """Return the job that adds the id's forgotten rows to `filtered`, as it reads these logs and as it assembles."""
    screen = _NotingScreen(job.reading.screen, asked, filtered, logs)
    return replace(job, reading=replace(job.reading, screen=screen), episodes=replace(job.episodes, screen=screen))


@dataclass(frozen=True)
class _NotingScreen(Screen):
    screen: Screen
    asked: Asked
    filtered: list[dict[str, Any]]
    logs: tuple[str, ...]

    def decoded(self, log: str, table: pa.Table, is_bad: Flags, parts: list[LoggedRows]) -> tuple[pa.Table, Flags]:
        table, goes = self.screen.decoded(log, table, is_bad, parts)
        if log in self.logs:
            own = table.select([name for name in _NOTED if name in table.column_names])
            self._note(keep(own, goes & self.asked.is_logged(plain(table["id"]))).to_pylist())
        return table, goes

    def sifted(self, bucket: Bucket) -> tuple[Bucket, Stats]:
        rest, stats = self.screen.sifted(bucket)
        for before, after in ((bucket.rows, rest.rows), (bucket.rewards, rest.rewards)):
            gone = before.where(~np.isin(before.index, after.index))
            episodes = take(bucket.ids, gone.episode).to_pylist()
            rows = pa.table({name: gone[name] for name in _NOTED if name in gone}).to_pylist()
            self._note(
                [
                    row | {"id": self.asked.stream_of(id_), "episode": id_}
                    for row, id_ in zip(rows, episodes, strict=True)
                ]
            )
        return rest, stats

    def _note(self, rows: list[dict[str, Any]]) -> None:
        self.filtered.extend(row | {"cause": FORGOTTEN} for row in rows)
