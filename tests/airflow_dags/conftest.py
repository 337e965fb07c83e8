import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def environment_at(home):
    """For an Airflow that sends nothing anywhere."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")} | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__METRICS__OTEL_ON": "false",
        "AIRFLOW__METRICS__STATSD_ON": "false",
        "AIRFLOW__TRACES__OTEL_ON": "false",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        "OTEL_SDK_DISABLED": "true",
        "SCARF_ANALYTICS": "false",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }


@pytest.fixture(scope="session")
def _database(tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    subprocess.run(["airflow", "db", "migrate"], env=environment_at(home), check=True, capture_output=True)
    return home


@pytest.fixture
def home(_database, tmp_path):
    (folder := tmp_path / "airflow-home" / "dags").mkdir(parents=True)
    for file in _database.glob("airflow.db*"):
        shutil.copy(file, folder.parent)
    return folder.parent
