"""This operator builds a day through spark-submit. It has its own module because it needs the Spark provider.

The exit status of spark-submit cannot tell a failed gate from a failed cluster, and on Kubernetes it is 0 for both.
So the operator asks the dataset what happened.
"""

import sys
from collections.abc import Sequence
from datetime import date
from importlib.resources import files
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from rlprep.airflow_dags.operators import FINAL, build_day, day_of, open_dataset
from rlprep.airflow_dags.spark_hook import is_cluster_mode


class SparkBuild(SparkSubmitOperator):
    template_fields = ()
    application: str
    conf: dict[str, Any] | None

    def __init__(self, *, spec: str, first_day: date, arguments: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec, self.first_day, self.arguments = spec, first_day, arguments
        self.durable = kwargs.get("durable", False)  # the provider's default refuses YARN's cluster mode as it comes

    def execute(self, context: Context) -> dict[str, Any]:
        return build_day(self, context, lambda words: self._submit(words, context))

    def _submit(self, words: list[str], context: Context) -> None:
        day, dataset = day_of(context), open_dataset(self.spec)
        before, submission = dataset.build_id(day), dataset.submission()
        if is_cluster_mode(self):
            words = words[1:]  # the driver cannot see the spec's file
            own = {"spark.yarn.maxAppAttempts": "1"}  # Airflow decides what is worth another try
        else:
            own = {"spark.pyspark.driver.python": sys.executable}  # the one in which rlprep is installed
        self.conf = own | (self.conf or {})
        self.application = self.application or str(files("rlprep.jobs") / "spark_main.py")
        self.application_args = [*words, f"--submission={submission.encoded()}"]
        try:
            super().execute(context)
            cause = "spark-submit ended, and the day has not been published. See the log of Spark's driver."
        except AirflowException as error:
            cause = str(error)
        failure = submission.take_failure()
        if dataset.build_id(day) != before:
            return
        if failure and failure[0] in FINAL:
            raise AirflowFailException(f"{FINAL[failure[0]]}: {failure[1]}")
        raise AirflowException(failure[1] if failure else cause)
