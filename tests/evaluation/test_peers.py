import csv

import numpy as np
import pytest

import rlprep
from tests.evaluation.logs import built, values

COLUMNS = {
    "mdp_id": None,
    "state_features": ["position"],
    "action": "item_id",
    "reward": "click",
    "action_probability": "propensity_score",
}


@pytest.mark.parametrize("logger", ["bts", "random"])
def test_the_open_bandit_dataset_gives_the_estimates_of_vw_estimators(tmp_path, corpus, logger):
    from estimators.bandits import ips, snips

    path = corpus / "obd" / logger / "men" / "men.csv"
    data = built(tmp_path, None, input={"path": path}, columns=COLUMNS)
    by_position = np.random.default_rng(0).dirichlet(np.ones(34), 4)
    policies = [("uniform", np.full((4, 34), 1 / 34))]
    policies.append((lambda batch: by_position[batch.state_features[:, 0].astype(int)], by_position))
    for policy, chances in policies:
        theirs = {"ips": ips.Estimator(), "snips": snips.Estimator()}
        for row in csv.DictReader(path.read_text().splitlines()):
            for each in theirs.values():
                chance = chances[int(row["position"]), int(row["item_id"])]
                each.add_example(float(row["propensity_score"]), float(row["click"]), chance)
        expected = {name: each.get() for name, each in theirs.items()}
        assert values(rlprep.evaluate(data, policy)) == pytest.approx(expected, rel=1e-6)
