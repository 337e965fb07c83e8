"""This adapter holds every use of the private parts of Airflow's `SparkSubmitHook`.

spark-submit exits with status 1 both when a quality gate fails and when Spark itself does, and only the second is worth
a retry. rlprep's error message tells them apart, but the hook has no public way to read the output or the status.
"""

import sys
from collections.abc import Iterable, Iterator

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator


class WatchedSubmission:
    """This gives an operator the hook that its next `execute` will use, and records what rlprep says through it."""

    def __init__(self, operator: SparkSubmitOperator) -> None:
        self.error: str | None = None  # the first line of rlprep's error message
        self._hook = hook = operator._hook = operator._get_hook()
        if hook._connection["deploy_mode"] != "cluster":  # The driver runs here, where rlprep is installed.
            hook._conf.setdefault("spark.pyspark.driver.python", sys.executable)
        log_lines = hook._process_spark_submit_log
        hook._process_spark_submit_log = lambda lines: log_lines(self._watch(lines))

    @property
    def exit_status(self) -> int:
        return self._hook._submit_sp.returncode

    def _watch(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if line.startswith("error: "):
                self.error = line.strip()
            yield line
