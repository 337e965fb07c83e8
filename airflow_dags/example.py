"""Copy this into Airflow's dags folder, and set RLPREP_SPEC to the spec that `rlprep demo --days 5` wrote."""

import os

from rlprep.airflow_dags import nightly


def train(path: str, version: int) -> dict[str, float]:
    """Fit a linear value function. Put your own training here."""
    import numpy as np

    import rlprep

    data = rlprep.load(path, version=version)
    batch = data.sample(10_000, seed=0)
    weights = np.linalg.lstsq(batch.state_features, batch.episode_value)[0]
    error = np.mean((batch.state_features @ weights - batch.episode_value) ** 2)
    return {"version": version, "transitions": len(data), "squared_error": float(error)}


nightly(os.environ["RLPREP_SPEC"], name="courier", start="2026-03-03", end="2026-03-05", engine="local", train=train)
