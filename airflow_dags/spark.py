"""This operator builds a day through spark-submit. It has its own module because it needs the Spark provider."""

from collections.abc import Sequence
from datetime import date
from importlib.resources import files
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from rlprep.airflow_dags.operators import FINAL, build_day
from rlprep.airflow_dags.spark_hook import WatchedSubmission


class SparkBuild(SparkSubmitOperator):
    template_fields = ()

    def __init__(self, *, spec: str, first_day: date, arguments: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec, self.first_day, self.arguments = spec, first_day, arguments

    def execute(self, context: Context) -> dict[str, Any]:
        return build_day(self, context, lambda words: self._submit(words, context))

    def _submit(self, words: list[str], context: Context) -> None:
        self.application, self.application_args = str(files("rlprep.jobs") / "spark_main.py"), words
        submission = WatchedSubmission(self)
        try:
            super().execute(context)
        except AirflowException:
            if submission.error and (why := FINAL.get(submission.exit_status)):
                raise AirflowFailException(f"{why}. {submission.error}") from None
            raise
