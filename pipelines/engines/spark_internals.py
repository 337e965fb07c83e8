"""This adapter holds every use of the private attributes of `SparkContext`.

pyspark has no public way to ask whether a context is running without starting one. It also keeps its first JVM for
the life of the process, so the settings of rlprep's local Spark would reach any session that the caller starts later.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark import SparkContext


def running_context() -> SparkContext | None:
    return SparkContext._active_spark_context


def has_jvm() -> bool:
    return SparkContext._gateway is not None


@contextmanager
def using_jvm(gateway: Any) -> Iterator[None]:
    """Make new contexts use the JVM behind this gateway. Afterwards, end it and make pyspark forget it."""
    SparkContext._gateway, SparkContext._jvm = gateway, gateway.jvm
    try:
        yield
    finally:
        SparkContext._gateway = SparkContext._jvm = None
        gateway.close()
        gateway.proc.communicate()  # This closes the JVM's stdin, which tells it to end.
