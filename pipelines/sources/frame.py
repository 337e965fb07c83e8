"""This reads a Spark frame. The driver sees its first rows and its count, and the executors read the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.sources.base import CHUNK_BYTES, Chunk, InputSplit, Source, Wanted
from rlprep.pipelines.sources.chunking import regrouped, widened
from rlprep.schemas.spec import Spec
from rlprep.transform.values import fold, text_of

FRAME = "the frame"
_SAMPLE_ROWS = 2_000
_NUMBER = r"^ *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *$"


@dataclass(frozen=True)
class PartitionSplit(InputSplit):
    """This is one partition of the frame. It is made on the executor that reads it."""

    partition: int
    batches: Iterator[pa.RecordBatch]
    sampled: pa.Schema  # Spark labels times UTC on the driver, and with the session's zone on an executor

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        rows = 0
        for batch in regrouped(self.batches, widened(CHUNK_BYTES, len(self.sampled))):
            positions, rows = np.arange(len(batch)) + rows + 1, rows + len(batch)
            yield Chunk(batch.cast(self.sampled), positions, extent=rows)

    def place(self, position: int) -> str:
        return f"{self.path}, partition {self.partition}, row {position}"


@dataclass(frozen=True)
class _SampleSplit(InputSplit):
    """This holds the frame's first rows for planning, while its `size` is that of the whole frame."""

    rows: pa.Table

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        yield Chunk(self.rows, np.arange(len(self.rows)) + 1, self.rows.nbytes / max(self.size, 1))


def open_frame(frame: Any, spec: Spec) -> Source:
    if is_remote(frame):
        raise InputError("the frame is of Spark Connect, and this engine cannot read it.\nLeave `engine` out.")
    refuse_stream(frame)
    likely = _likely_kept(frame, _on_logged_columns(spec))
    sample = _collected(likely.limit(_SAMPLE_ROWS))
    if not len(sample) and likely is not frame:
        likely, sample = frame, _collected(frame.limit(_SAMPLE_ROWS))
    rows = likely.count() if len(sample) == _SAMPLE_ROWS else len(sample)
    size = sample.nbytes * rows // max(len(sample), 1)
    samples = [sample]
    if (spec.input.filter is not None or _on_logged_columns(spec) != spec.input.where) and rows > len(sample):
        # The first rows may all be filtered, by a test that Spark cannot make.
        samples.append(_collected(likely.sample(_SAMPLE_ROWS / rows, seed=0)))
    return Source("Spark frame", [_SampleSplit(FRAME, size // len(samples), each) for each in samples], frame=frame)


def is_remote(frame: Any) -> bool:
    """Tell whether a frame belongs to a session of Spark Connect."""
    return ".connect." in type(frame).__module__


def refuse_stream(frame: Any) -> None:
    if frame.isStreaming:
        raise InputError("the frame is a stream.\nWrite it to a table or to files, and build from those by the day.")


def _collected(frame: Any) -> pa.Table:
    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    schema = sampled_schema(frame)  # Spark 3.5 has only the private method that became toArrow
    return pa.Table.from_batches([batch.cast(schema) for batch in frame._collect_as_arrow()], schema)


def _on_logged_columns(spec: Spec) -> dict[str, list[Any]]:
    """Return the tests of `input.where` whose columns the preparation leaves as they are."""
    made = set(map(fold, [*spec.input.derive, *spec.lookups]))
    tests = {} if spec.input.transform else spec.input.where
    return {
        name: values for name, values in tests.items() if made.isdisjoint((fold(name), fold(name.partition(".")[0])))
    }


def sampled_schema(frame: Any) -> pa.Schema:
    if hasattr(type(frame), "toArrow"):
        return frame.limit(0).toArrow().schema
    return import_module("pyspark.sql.pandas.types").to_arrow_schema(frame.schema)


def narrowed(frame: Any, wanted: Wanted) -> Any:
    """Drop the columns that no task would read, so that Spark need not read them either."""
    return frame.select([_column(frame, name) for name in frame.columns if wanted(name)])


def _likely_kept(frame: Any, where: dict[str, list[Any]]) -> Any:
    """Narrow the frame to the rows that `input.where` is likely to keep, for the sample. The tasks still decide."""
    names = {fold(name): name for name in frame.columns}
    for path, values in where.items():
        head, *fields = [path] if fold(path) in names else path.split(".")
        if fold(head) not in names:
            continue
        column = _column(frame, names[fold(head)])
        if fields and not dict(frame.dtypes)[names[fold(head)]].startswith(("struct", "map")):
            continue
        for field in fields:
            column = column[field]
        text, texts = column.cast("string"), [text_of(value) for value in values]
        numbers = [float(value) for value in values if isinstance(value, int | float)]
        # Spark 3.5 has no try_cast, and a plain cast of other text fails in ANSI mode.
        number = import_module("pyspark.sql.functions").when(text.rlike(_NUMBER), text.cast("double"))
        is_kept = text.isin([each for each in texts if each]) | number.isin(numbers)
        frame = frame.where(is_kept if all(texts) else is_kept | text.isNull() | (text == ""))
    return frame


def _column(frame: Any, name: str) -> Any:
    return frame["`" + name.replace("`", "``") + "`"]
