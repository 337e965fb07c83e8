"""This adapter holds every use of the private parts of Airflow's `SparkSubmitHook`.

The deploy mode comes from the operator or from its connection, and only the hook knows which of them has won.
"""

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator


def is_cluster_mode(operator: SparkSubmitOperator) -> bool:
    """Tell whether the driver will run on the cluster. The operator also forgets the hook of any earlier try."""
    operator._hook = None
    return bool(operator._get_hook()._connection["deploy_mode"] == "cluster")
