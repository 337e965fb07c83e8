"""The Beam engine runs a build's transforms as one pipeline, and waits for it."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any

from rlprep.errors import InputError, RunError, listing, require
from rlprep.pipelines.engines.base import Engine, Progress
from rlprep.pipelines.stages.job import JobResult, Work
from rlprep.storage import Folder


@contextmanager
def _quiet(level: int) -> Iterator[None]:
    """Beam warns of cloud packages that a build has no use for, and logs a traceback for what it also raises."""
    before = logging.root.manager.disable
    logging.disable(max(level, before))
    try:
        yield
    finally:
        logging.disable(before)


with _quiet(logging.WARNING):
    beam = require("apache_beam", "beam")

from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions, WorkerOptions  # noqa: E402
from apache_beam.runners.runner import PipelineState  # noqa: E402

from rlprep.pipelines.engines.beam_transforms import Build, Mailbox, listeners  # noqa: E402

# Beam's own default, DirectRunner, first tries to download a program.
_IN_PROCESS = "FnApiRunner"


def _alone(pipeline: Any, build: Any) -> object:
    return pipeline | build


class BeamEngine(Engine):
    """Runs a build on Beam. `options` are Beam's pipeline options, as flags.

    `compose(pipeline, build)` applies the build, a PTransform, to the pipeline, and may add transforms of its own.
    The dataset is published only if all of them succeed. `result` is Beam's `PipelineResult` for the last run.
    """

    def __init__(
        self,
        options: Sequence[str] = (),
        compose: Callable[[Any, Any], object] = _alone,
        workers: int | None = None,
    ) -> None:
        self._flags, self._compose, self._asked = [f"--runner={_IN_PROCESS}", *options], compose, workers
        self._has_options = bool(options)
        self._ended: Any = None  # the pipeline of the caller's PCollection, whose options then stand in for these
        self.result: Any = None
        # Another runner may know options that Beam's Python side does not.
        if options and self._options().view_as(StandardOptions).runner == _IN_PROCESS:
            known = PipelineOptions([]).get_all_options()
            with _quiet(logging.WARNING):
                given = self._options().get_all_options(retain_unknown_options=True)
            if unknown := [f"--{name}" for name in given if name not in known]:
                raise InputError(f"neither rlprep nor Beam has the option {listing(unknown)}.\nCheck its spelling.")

    @property
    def workers(self) -> int:
        return self._asked or self._options().view_as(WorkerOptions).num_workers or 1

    def staged(self, data: Any, folder: Folder, scratch: str) -> Any:
        if not isinstance(data, beam.PCollection):
            return data
        from rlprep.pipelines.engines.beam_input import stage_rows, staged_rows

        mailbox = Mailbox(folder, scratch)
        stage_rows(data, mailbox)
        self._ended = None if self._has_options else data.pipeline
        return staged_rows(self._result_of(data.pipeline, mailbox))

    def run(self, work: Work, progress: Progress) -> JobResult:
        if work.frame is not None:
            raise InputError('Beam cannot read a Spark frame.\nUse engine="spark", or write the frame to Parquet.')
        mailbox = Mailbox(work.job.writing.folder, work.scratch)
        try:
            pipeline = beam.Pipeline(copy(self._ended.runner) if self._ended else None, self._options())
        except ValueError as error:
            raise InputError(f"Beam refuses these options: {' '.join(str(error).split())}\nFix them.") from None
        (_alone if work.is_pass else self._compose)(pipeline, Build(work, mailbox))
        with _following(mailbox, work, progress):
            return self._result_of(pipeline, mailbox)

    def _result_of(self, pipeline: Any, mailbox: Mailbox) -> Any:
        """Run a pipeline, and return what it has posted."""
        try:
            with _quiet(logging.ERROR if type(pipeline.runner).__name__ == _IN_PROCESS else 0):
                self._run(pipeline)
        except Exception as error:
            if own := mailbox.take("error"):
                raise own from None
            cause = str(error).strip().rpartition("\n")[2][:600]
            raise RunError(
                f"Beam failed: {type(error).__name__}: {cause}\n"
                "The dataset is as it was. Fix that, then run the build again."
            ) from error
        result = mailbox.take("result")
        if result is None:
            raise RunError(
                f"the pipeline ended, and left no result in {mailbox.folder}.\n"
                "Give an output that this machine and the workers share, and apply the build to the pipeline."
            )
        return result

    def _run(self, pipeline: Any) -> None:
        self.result = pipeline.run()
        try:
            self.result.wait_until_finish()
        except BaseException:
            with suppress(Exception):  # it may have ended already
                self.result.cancel()
            raise
        if self.result.state != PipelineState.DONE:
            raise RuntimeError(f"the pipeline is {self.result.state}")

    def _options(self) -> Any:
        """Return new pipeline options each time, since a runner writes to them."""
        if self._ended:
            with _quiet(logging.WARNING):
                given = self._ended.options.get_all_options(drop_default=True, retain_unknown_options=True)
            return PipelineOptions.from_dictionary(given)
        return PipelineOptions(self._flags)


@contextmanager
def _following(mailbox: Mailbox, work: Work, progress: Progress) -> Iterator[None]:
    totals = {"read": len(work.tasks), "assemble": work.job.partitions.buckets, "write": work.job.partitions.shards}
    done: Counter[str] = Counter()
    rows: Counter[str] = Counter()

    def listen(stage: str, more: int) -> None:
        done[stage] += 1
        rows[stage] += more
        progress(stage, min(done[stage], totals[stage]), totals[stage], rows[stage])

    listeners[mailbox.name] = listen
    try:
        yield
    finally:
        del listeners[mailbox.name]
