"""These DAGs for Airflow 3 build a dataset every night and train on it. docs/nightly.md is the guide."""

from rlprep.errors import require

_installed = require("airflow", "airflow").__version__
if int(_installed.partition(".")[0]) < 3:
    raise ImportError(
        f"rlprep's DAGs need Airflow 3, and this is Airflow {_installed}.\n"
        "Upgrade Airflow, or run this from a BashOperator with depends_on_past: rlprep build SPEC --date {{ ds }}"
    )

from rlprep.airflow_dags.nightly import Nightly, nightly  # noqa: E402

__all__ = ["Nightly", "nightly"]
