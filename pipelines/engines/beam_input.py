"""This ends a caller's pipeline by writing a PCollection's rows to the scratch folder, where the build reads them."""

import sys
import uuid
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.timestamp import Timestamp

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.engines.beam_transforms import Mailbox
from rlprep.pipelines.sources.base import SPLIT_BYTES
from rlprep.pipelines.sources.staged import Staged, StagedFile, stage

_NAME = "the PCollection"
_ROWS_PER_FILE = 20_000


def stage_rows(rows: Any, mailbox: Mailbox) -> None:
    """Add the transforms that write the rows, and that post the list of their files as the result."""
    if not rows.is_bounded:
        raise InputError(f"{_NAME} is a stream.\nWrite it to files, and build from those by the day.")
    if hasattr(rows.pipeline, "_extra_context"):  # set by Pipeline.__enter__, and there is no public sign of that
        raise InputError(
            "rlprep.build runs the pipeline, and leaving its `with` block would run it again.\n"
            "Make it with pipeline = beam.Pipeline(...), and call rlprep.build in place of pipeline.run."
        )
    _ = rows | f"rlprep input {uuid.uuid4().hex[:6]}" >> _Stage(mailbox)


def staged_rows(files: list[StagedFile]) -> Staged:
    return Staged("PCollection", _NAME, sorted(files, key=lambda file: file.digest), is_ordered=False)


class _Stage(beam.PTransform):
    def __init__(self, mailbox: Mailbox) -> None:
        super().__init__()
        self._mailbox = mailbox

    def expand(self, rows: Any) -> Any:
        return (
            rows
            | beam.WindowInto(beam.window.GlobalWindows())
            | beam.BatchElements(SPLIT_BYTES, SPLIT_BYTES, element_size_fn=_size_of)
            | "Write" >> beam.FlatMap(_write, self._mailbox)
            | beam.combiners.ToList()
            | "Report" >> beam.Map(_report, self._mailbox)
        )


def _size_of(element: Any) -> int:
    if isinstance(element, pa.RecordBatch | pa.Table):
        return max(element.nbytes, 1)
    values = element.values() if isinstance(element, Mapping) else element if _has_fields(element) else ()
    return max(sum(map(sys.getsizeof, values)), SPLIT_BYTES // _ROWS_PER_FILE)


def _write(elements: list[Any], mailbox: Mailbox) -> Iterator[Any]:
    with mailbox.keeping_errors():
        for schema, group in groupby(elements, _schema_of):
            alike = list(group)
            rows = list(map(_row, alike)) if schema is None else pa.concat_tables(map(pa.table, alike))
            if len(rows):
                yield stage(rows, mailbox.folder, mailbox.scratch)


def _report(files: Any, mailbox: Mailbox) -> None:
    mailbox.post("result", files)


def _schema_of(element: Any) -> pa.Schema | None:
    return element.schema if isinstance(element, pa.RecordBatch | pa.Table) else None


def _row(element: Any) -> Any:
    if not isinstance(element, Mapping) and not _has_fields(element):
        raise InputError(
            f"{_NAME} holds {excerpt(element)}.\n"
            "Give each step as a dict, a beam.Row or a named tuple, or give Arrow batches of steps."
        )
    return _plain(element)


def _has_fields(value: Any) -> bool:
    return isinstance(value, beam.Row | tuple) and hasattr(value, "_asdict")


def _plain(value: Any) -> Any:
    """Return a value with dicts in place of Beam's rows, and datetimes in place of its times, at any depth."""
    if isinstance(value, Timestamp):
        return value.to_utc_datetime(has_tz=True)
    if _has_fields(value):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
