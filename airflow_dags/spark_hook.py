"""This adapter holds every use of the private parts of Airflow's `SparkSubmitHook`.

The deploy mode comes from the operator or from its connection, and only the hook knows which of them has won.
"""

import sys

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator


def prepare_hook(operator: SparkSubmitOperator) -> bool:
    """Give an operator the hook that its next `execute` will use, and tell whether the driver runs on this machine."""
    hook = operator._hook = operator._get_hook()
    runs_here = hook._connection["deploy_mode"] != "cluster"
    if runs_here:
        hook._conf.setdefault("spark.pyspark.driver.python", sys.executable)  # the one in which rlprep is installed
    else:
        hook._conf.setdefault("spark.yarn.maxAppAttempts", "1")  # Airflow decides what is worth another try
    return bool(runs_here)
