"""This holds what the engines for Spark and for Spark Connect have in common. It needs no JVM."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rlprep.errors import InputError, RlprepError, RunError, require
from rlprep.pipelines.stages.blocks import Keyed, dump
from rlprep.pipelines.stages.stats import STATS, Stats

Record = tuple[int, tuple[bool, bytes]]  # the partition to go to, whether it is a `Report`, and the bytes


@dataclass
class Report:
    """A task's report to the driver travels in the shuffle, so it counts once however often the task runs.

    A task's error travels here too. If it were raised, Spark would retry the task and log a stack each time.
    """

    stats: Stats = field(default_factory=Stats)
    shards: set[int] = field(default_factory=set)  # those that have rows
    error: RlprepError | None = None

    def add(self, other: "Report") -> None:
        self.stats.add(other.stats)
        self.shards |= other.shards
        self.error = self.error or other.error


def records_of(keyed: Iterator[Keyed], report: Report) -> Iterator[Record]:
    """Yield a stage's blocks as records, and put its statistics or its error into the report."""
    try:
        for key, block in keyed:
            if key == STATS:
                report.stats.add(block)
            else:
                yield key, (False, dump(block).to_pybytes())
    except RlprepError as error:
        report.error = error


def raise_any(results: Iterable[object]) -> None:
    for result in results:
        if isinstance(result, RlprepError):
            raise result


def table_of(session: Any, name: str, where: str | None) -> Any:
    try:
        frame = session.table(name)
        frame = frame.where(where) if where else frame
        frame.schema  # noqa: B018  (Spark Connect looks at a frame only when it must)
    except require("pyspark.errors", "spark").AnalysisException as error:
        cause = re.split(r"\n| SQLSTATE", str(error).strip())[0]
        raise InputError(
            f"cannot read the table {name}: {cause}\nCheck --table and --where. "
            "For a Hive metastore, pass --conf spark.sql.catalogImplementation=hive to spark-submit."
        ) from None
    return frame


def explained(error: Exception) -> RlprepError:
    """Give the cause in one line, which is the last of a task's Python traceback or else the first of the JVM's."""
    text = str(error)
    in_task = re.search(r"Traceback \(most recent call last\):\n(?: .*\n)+(.+)", text)
    in_jvm = re.search(r"^: (.+)", text, re.MULTILINE)
    cause = (found[1] if (found := in_task or in_jvm) else text.strip().partition("\n")[0])[:600]
    if cause.startswith("ModuleNotFoundError"):
        return InputError(f"Spark's executors lack a package: {cause}\ndocs/clusters.md shows how to ship it to them.")
    return RunError(f"Spark failed: {cause}\nThe dataset is as it was. Fix that, then run the build again.")
