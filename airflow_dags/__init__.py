"""These DAGs for Airflow 3 build a dataset every night and train on it. docs/nightly.md is the guide."""

from rlprep.airflow_dags.nightly import Nightly, nightly

__all__ = ["Nightly", "nightly"]
