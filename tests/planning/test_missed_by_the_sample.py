"""What only one file of many has must give the same result as in a single file, or a message."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlprep import InputError
from tests.support import build, step, write_lines

RARE = 1  # of 130 files, the sample takes every other one


def spread(folder, rows):
    for number, row in enumerate(rows):
        write_lines(folder / f"{number:03}.jsonl", [row])
    return {"path": folder}


@pytest.fixture
def log():
    return [step(f"e{number:03}", 0, timestamp="2026-03-01") for number in range(130)]


def test_a_reward_beside_the_reward_log(tmp_path, log):
    for row in log:
        del row["reward"]
    log[RARE]["reward"] = -50
    clicks = write_lines(tmp_path / "clicks.jsonl", [{"mdp_id": "e001", "sequence_number": 0, "reward": 1}])
    built = build(tmp_path / "out", input=spread(tmp_path / "log", log), rewards={"path": clicks})
    assert built.column("reward")[:3] == [0, -49, 0]


def test_a_next_observation(tmp_path, log):
    rows = [row | {"text": "start"} for row in log]
    rows[RARE]["next_text"] = "final"
    built = build(tmp_path / "out", input=spread(tmp_path / "log", rows), columns={"observations": ["text"]})
    assert built.column("next_text")[:3] == ["start", "final", "start"]

    (folder := tmp_path / "parquet").mkdir()
    for number, row in enumerate(rows):
        pq.write_table(pa.Table.from_pylist([row]), folder / f"{number:03}.parquet")
    with pytest.raises(InputError, match=r'001.parquet, row 1: there is a column "next_text"'):
        build(tmp_path / "out", input={"path": folder}, columns={"observations": ["text"]})


def test_a_word_in_a_numeric_feature_outside_train(tmp_path, log):
    log[RARE]["state_features"]["rare"] = 37.5
    log[RARE + 2] |= {"state_features": {"rare": "N/A"}, "timestamp": "2026-03-09"}
    spec = {"input": spread(tmp_path / "log", log), "splits": {"time": {"test": "2026-03-05"}}}
    with pytest.raises(InputError, match='"rare" is a number in some rows and a string in others'):
        build(tmp_path / "out", **spec)
    built = build(tmp_path / "out", **spec, columns={"types": {"rare": "float64"}})
    assert built.rows["e003/0"]["state_features_presence"] == [False, False]
    assert built.rows["e001/0"]["state_features"] == [37.5, 0]
