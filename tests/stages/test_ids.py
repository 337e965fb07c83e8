import numpy as np
import pyarrow as pa

from rlprep.pipelines.planning import sizing
from rlprep.pipelines.stages.assemble import ids
from tests.support import build


def test_equal_bandit_rows_get_the_same_ids_when_their_bucket_is_taken_in_groups(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    kinds = np.where(rng.random(3000) < 0.7, 0, rng.integers(200, size=3000))
    log = pa.table({"state_features": [[kind, 1.0] for kind in kinds], "action": kinds % 3, "reward": kinds % 2})
    whole = build(tmp_path / "whole", log, columns={"mdp_id": None})
    assert len(set(whole.column("mdp_id"))) == len(log)

    sizes, number = [], ids.Copies.number
    monkeypatch.setattr(ids.Copies, "number", lambda self, halves: sizes.append(len(halves.T)) or number(self, halves))
    monkeypatch.setattr(ids, "_GROUP_BYTES", 30_000)
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 200_000)
    monkeypatch.setattr(ids, "_MOST_ROWS", 70)
    grouped = build(tmp_path / "grouped", log, columns={"mdp_id": None})
    assert grouped.table() == whole.table() and grouped.result.ledger == whole.result.ledger
    assert max(sizes) < 400
