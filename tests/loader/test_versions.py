"""Versions, splits and days, and datasets that are not as they were published."""

import json
import re
import shutil
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep import Batch, InputError
from rlprep.schemas.manifest import FORMAT_VERSION, manifest_path
from tests.loader import logs
from tests.loader.logs import keys, plain, stored


@pytest.fixture
def own(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "data")


def test_a_rebuild_does_not_disturb_an_epoch_and_the_old_version_loads_by_number(own, streamed):
    old, expected = rlprep.load(own), plain(Batch.cat(rlprep.load(own).batches(8)))
    batches = old.batches(8)
    first = next(batches)
    logs.build(own, logs.steps(5, seed=1), features={"names": ["y"]})
    assert plain(Batch.cat([first, *batches])) == expected
    assert plain(Batch.cat(rlprep.load(own, version=old.version).batches(8))) == expected
    new = rlprep.load(own)
    assert (new.version, len(new)) == (old.version + 1, len(stored(own)))
    assert len(new) < len(old)
    assert [plain(data.transform([{"x": 1, "y": 2}])) for data in (old, new)] == [[[1, 2]], [[2]]]
    with pytest.raises(InputError, match=r"no version 9\. It keeps: 1, 2"):
        rlprep.load(own, version=9)


def test_splits(tmp_path, log):
    logs.build(tmp_path, log, 500, ["transitions"], splits={"fractions": {"train": 0.6, "valid": 0.4, "test": 0}})
    for split in ("train", "valid"):
        data, rows = rlprep.load(tmp_path, split), keys(stored(tmp_path, split=split))
        assert len(data) == len(rows)
        assert sorted(keys(*data.batches(4, limit=10))) == sorted(rows[:10])
    empty = rlprep.load(tmp_path, "test")
    assert (len(empty), list(empty.batches(4)), len(empty.to_arrow())) == (0, [], 0)
    with pytest.raises(InputError, match="nothing to sample"):
        empty.sample(1)
    with pytest.raises(InputError, match=r"no split 'dev'.\n(?=.*train)(?=.*valid)(?=.*test)"):
        rlprep.load(tmp_path, "dev")
    with pytest.raises(InputError, match=r"no episodes table.\n.*output.tables"):
        empty.episodes()


def test_a_range_of_days(tmp_path):
    for day in (1, 2, 3):
        (tmp_path / f"logs/ds=2026-03-0{day}").mkdir(parents=True)
        when = datetime(2026, 3, day, 12, tzinfo=UTC)
        rows = [
            {"state_features": {"x": 1.0 * n}, "action": n % 2, "reward": day, "timestamp": when} for n in range(day)
        ]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"logs/ds=2026-03-0{day}/log.parquet")
    spec = {
        "input": {"path": tmp_path / "logs"},
        "output": {"path": tmp_path / "data", "tables": ["transitions", "episodes"]},
        "columns": {"mdp_id": None},
        "actions": {"names": [0, 1]},
        "checks": {"enabled": False},
    }
    rlprep.build(spec, date="2026-03-01..2026-03-03")
    data = rlprep.load(tmp_path / "data")
    for days, rewards in [
        (None, [1, 2, 2, 3, 3, 3]),
        ("2026-03-02", [2, 2]),
        ("2026-03-01..2026-03-02", [1, 2, 2]),
        ("2026-03-03..", [3, 3, 3]),
        ((None, date(2026, 3, 1)), [1]),
    ]:
        assert sorted(Batch.cat(data.batches(2, days=days)).reward) == rewards
        assert [episode.rews[0] for episode in data.episodes(days=days)] == rewards
        assert len(rlprep.load(tmp_path / "data", days=days)) == len(rewards)
    with pytest.raises(InputError, match=r"Choose within 2026-03-01\.\.2026-03-03"):
        data.batches(2, days="2026-04-01..")
    with pytest.raises(InputError, match="days is 'March'"):
        data.batches(2, days="March")


def flip_a_bit_of_a_number(path):
    chunks = pq.ParquetFile(path).metadata.row_group(0).to_dict()["columns"]
    chunk = next(chunk for chunk in chunks if chunk["path_in_schema"].startswith("state_features."))
    data = bytearray(path.read_bytes())
    data[chunk["data_page_offset"] + chunk["total_compressed_size"] - 12] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "was published with"),
        (lambda path: path.write_bytes(bytes(path.stat().st_size)), "is damaged"),
        (flip_a_bit_of_a_number, "checksum"),
    ],
)
def test_a_harmed_shard_is_named(own, either_way, harm, message):
    shard = logs.shard_paths(own)[2]
    harm(shard)
    with pytest.raises(InputError, match=f"{re.escape(str(shard))}.*{message}.*\n"):
        list(rlprep.load(own).batches(32))


def test_after_an_error_the_epoch_neither_ends_early_nor_skips_rows(own, streamed):
    batches, shard = rlprep.load(own).batches(8, shuffle=False), logs.shard_paths(own)[-1]
    aside, given = shard.rename(own / "aside"), []
    for _ in range(2):
        with pytest.raises(InputError, match="is missing"):
            given.extend(batches)
    aside.rename(shard)
    assert given
    assert keys(*given, *batches) == keys(stored(own))


def test_a_newer_format_says_to_upgrade(own):
    path = own / manifest_path(1)
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade rlprep"):
        rlprep.load(own)


def test_a_folder_with_no_dataset(tmp_path):
    with pytest.raises(InputError, match="holds no rlprep dataset"):
        rlprep.load(tmp_path)
