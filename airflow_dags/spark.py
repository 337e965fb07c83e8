"""The build through spark-submit. Apart from the other tasks, since only it needs the Spark provider."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from importlib.resources import files
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from rlprep.airflow_dags.operators import FINAL, build_day


class SparkBuild(SparkSubmitOperator):
    template_fields = ()

    def __init__(self, *, spec: str, first_day: date, arguments: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec, self.first_day, self.arguments = spec, first_day, arguments

    def execute(self, context: Context) -> dict[str, Any]:
        return build_day(self, context, lambda words: self._submit(words, context))

    def _submit(self, words: list[str], context: Context) -> None:
        self.application, self.application_args = str(files("rlprep.jobs") / "spark_main.py"), words
        self._hook = hook = self._get_hook()
        if hook._connection["deploy_mode"] != "cluster":
            hook._conf.setdefault("spark.pyspark.driver.python", sys.executable)
        # spark-submit also exits 1 when Spark itself fails, which is worth a retry. rlprep's message tells them apart.
        messages, log_lines = [], hook._process_spark_submit_log

        def watched(lines: Iterable[str]) -> Iterator[str]:
            for line in lines:
                if line.startswith("error: "):
                    messages.append(line.strip())
                yield line

        hook._process_spark_submit_log = lambda lines: log_lines(watched(lines))
        try:
            super().execute(context)
        except AirflowException:
            if messages and (why := FINAL.get(hook._submit_sp.returncode)):
                raise AirflowFailException(f"{why}. {messages[-1]}") from None
            raise
