import subprocess
import sys

import pytest

# This runs in a process of its own, since the other tests share one Spark.
SCRIPT = """
import psutil
from pyspark import SparkConf, SparkContext
from rlprep.pipelines.engines.spark_session import given_context, is_given, local_context

assert not is_given()
with local_context(1) as ours:
    assert ours.getConf().get("spark.shuffle.compress") == "false"
assert not is_given()
assert not [child for child in psutil.Process().children() if child.name() == "java"]

settings = {"spark.master": "local[1]", "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
with SparkContext(appName="theirs", conf=SparkConf().setAll(settings.items())) as theirs:
    assert theirs.getConf().get("spark.shuffle.compress") is None
    assert is_given()
    with given_context() as found:
        assert found is theirs
    assert is_given()
"""


@pytest.mark.engine
def test_our_jvm_ends_with_the_build_and_a_later_session_is_the_caller_s_own():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
