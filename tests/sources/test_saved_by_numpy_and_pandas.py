"""Text that `np.savetxt` and `DataFrame.to_json` write with their defaults gives the rows that were saved."""

import numpy as np
import pandas as pd
import pytest

from tests.logs import refused

STEPS = pd.DataFrame(
    {"mdp_id": [7] * 12, "sequence_number": range(12), "x": np.arange(12) / 4, "action": [2, 10] * 6, "reward": 1.5}
)
COLUMNS = {"state_features": ["x"]}


def assert_steps(built):
    assert (built["mdp_id"], built["state_features"]) == (["7"] * 12, [[x] for x in STEPS["x"]])
    assert (built["action"], built["reward"], built.ledger["read"]) == ([2, 10] * 6, [1.5] * 12, 12)


@pytest.mark.parametrize(("orient", "indent"), [("columns", 0), ("columns", 2), ("split", 0), ("table", 0)])
def test_a_frame_in_one_json_object(build, tmp_path, orient, indent):
    STEPS.to_json(tmp_path / "log.json", orient=orient, indent=indent)
    assert_steps(build(tmp_path / "log.json", columns=COLUMNS | {"sequence_number": "_row"}))


@pytest.mark.parametrize(("delimiter", "fmt"), [(" ", "%.18e"), (",", "%.18e"), (" ", "%f"), ("\t", "%.4f")])
def test_savetxt(build, tmp_path, delimiter, fmt):
    path, keys = tmp_path / "log.csv", {"columns": COLUMNS, "actions": {"kind": "discrete"}}
    np.savetxt(path, STEPS, fmt, delimiter)
    with refused("has no header.*its 5 columns in input.header"):
        build(path, **keys)
    assert_steps(build(path, input={"header": list(STEPS)}, **keys))
    np.savetxt(path, STEPS, fmt, delimiter, header=delimiter.join(STEPS), comments="# " * (delimiter == " "))
    assert_steps(build(path, **keys))
