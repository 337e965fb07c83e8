import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlprep.errors import GateError, InputError
from rlprep.jobs.commands.check import check
from tests.quality.logs import changed, checked, checked_day, healthy
from tests.quality.test_gates import with_cell
from tests.support import build, cli

LOG = healthy(20)
DAYS = ["2026-03-01", "2026-03-02", "2026-03-03"]


@pytest.fixture
def built(tmp_path):
    rows = [*LOG, LOG[0] | {"mdp_id": "bad", "reward": None}]
    return checked(tmp_path, rows, output={"tables": ["transitions", "episodes"]}, checks={"max_quarantined": 1})


def shard_of(built, table="transitions"):
    return built.path / built.manifest.shards_of(table)[0].path


def mirror_of(built):
    return next(built.path.glob("transitions/*/*.parquet"))


def failures(path, date=None):
    """The message, by check."""
    with pytest.raises(GateError) as failure:
        check(str(path), date)
    found = {}
    for line in str(failure.value).splitlines()[1:]:
        if (name := line.partition(": ")[0]).isidentifier():
            found[current := name] = ""
        found[current] += line + "\n"
    return found


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 4] ^= 1
    path.write_bytes(data)


def test_a_sound_dataset_passes_and_so_does_a_copy(built, tmp_path_factory, capsys):
    check(str(built.path))
    check(str(shutil.copytree(built.path, tmp_path_factory.mktemp("copy") / "data")))
    assert capsys.readouterr().out.count("discount_recurrence") == 2


def test_a_dataset_built_without_checks_can_be_checked(tmp_path, capsys):
    built = build(tmp_path, changed(LOG, reward=3e38), checks={"enabled": False})
    assert "episode_value" in failures(built.path)["not_finite"]
    check(str(build(tmp_path, LOG, checks={"enabled": False}).path))
    assert "not_finite" in capsys.readouterr().out


def test_warnings_are_shown_and_do_not_fail(tmp_path, capsys):
    check(str(checked(tmp_path, changed(LOG, reward=0.0)).path))
    assert "constant_reward" in capsys.readouterr().out


EDITS = {
    "not_finite": lambda table: with_cell(table, "reward", float("nan"), 5),
    "action_outside_mask": lambda table: with_cell(table, "possible_actions_mask", [False] * 3, 5),
    "no_next_action": lambda table: with_cell(
        with_cell(table, "not_terminal", True, 5), "possible_next_actions_mask", [False] * 3, 5
    ),
    "discount_range": lambda table: with_cell(table, "discount", 1.5, 5),
    "propensity_range": lambda table: with_cell(table, "action_probability", 0, 5),
    "step_range": lambda table: with_cell(table, "step", 2, 5),
    "repeated_key": lambda table: table.take([*range(len(table) - 1), 5]),
}


@pytest.mark.parametrize("invariant", EDITS)
def test_an_edited_row_is_shown(built, invariant):
    table = pq.ParquetFile(shard_of(built)).read()
    pq.write_table(EDITS[invariant](table), shard_of(built), row_group_size=4)
    found = failures(built.path)
    assert found.keys() == {"checksum", invariant}
    assert f"episode '{table['mdp_id'][5]}', number {table['sequence_number'][5]}" in found[invariant]


def test_rows_are_checked_even_if_an_editor_changed_the_types(built):
    rows = pq.ParquetFile(shard_of(built)).read().to_pylist()
    rows[0]["reward"] = float("inf")
    pq.write_table(pa.Table.from_pylist(rows), shard_of(built))
    assert failures(built.path).keys() == {"checksum", "schema", "not_finite"}


def test_a_dropped_column_and_dropped_rows(built):
    pq.write_table(pq.ParquetFile(shard_of(built)).read().drop_columns("action").slice(1), shard_of(built))
    found = failures(built.path)
    assert "action is missing" in found["schema"]
    assert f"steps in transitions is 0, not {len(LOG)}" in found["ledger"]
    assert f"has {len(LOG) - 1} rows, not {len(LOG)}" in found["row_count"]


@pytest.mark.parametrize("table", ["transitions", "episodes", "quarantine"])
def test_a_file_that_was_flipped_cut_or_removed(built, table):
    path = shard_of(built, table)
    flip_a_bit(path)
    assert path.name in failures(built.path)["checksum"]
    path.write_bytes(path.read_bytes()[:100])
    assert "has 100 bytes" in failures(built.path)["checksum"]
    path.unlink()
    assert path.name in failures(built.path)["missing_file"]


def test_a_missing_transform_and_damaged_measures(built):
    (built.path / built.manifest.latest.files["measures"]).write_text("{}")
    assert list(failures(built.path)) == ["measures"]
    (built.path / built.manifest.transform).unlink()
    assert list(failures(built.path)) == ["missing_file"]
    check(str(checked(built.path, LOG).path))


def replace_with_one_of_equal_size(built):
    path = mirror_of(built)
    path.unlink()
    flip_a_bit(shutil.copy(shard_of(built), path))


SPOILED_MIRRORS = {
    "differs from its shard": replace_with_one_of_equal_size,
    "is missing": lambda built: mirror_of(built).unlink(),
    "does not belong": lambda built: shutil.copy(mirror_of(built), mirror_of(built).with_name("copy.parquet")),
    "features.json": lambda built: (built.path / "features.json").write_text("{}"),
}


@pytest.mark.parametrize("words", SPOILED_MIRRORS)
def test_a_spoiled_mirror(built, words):
    SPOILED_MIRRORS[words](built)
    found = failures(built.path)
    assert list(found) == ["mirror"]
    assert words in found["mirror"]


def build_day(path, day, open_episodes=1):
    late = changed(healthy(open_episodes, day=day), mdp_id=lambda row: f"open {row['mdp_id']}", terminated=False)
    return checked_day(path, healthy(10, day=day) + changed(late, timestamp=f"{day}T23:50:00Z"), day)


def test_one_day_is_checked_alone(tmp_path):
    *_, built = [build_day(tmp_path, day) for day in DAYS[:2]]
    flip_a_bit(shard_of(built, "carry"))
    check(str(tmp_path), DAYS[1])
    assert list(failures(tmp_path, DAYS[0])) == list(failures(tmp_path)) == ["checksum"]
    with pytest.raises(InputError, match=f"no day {DAYS[2]}"):
        check(str(tmp_path), DAYS[2])


def test_stale_days_fail_until_they_are_rebuilt(tmp_path):
    for day in DAYS:
        build_day(tmp_path, day)
    build_day(tmp_path, DAYS[0], open_episodes=2)
    assert f"--date {DAYS[1]}..{DAYS[2]}" in failures(tmp_path)["stale_days"]
    assert list(failures(tmp_path, DAYS[1])) == ["stale_days"]
    check(str(tmp_path), DAYS[0])
    for day in DAYS[1:]:
        build_day(tmp_path, day)
    check(str(tmp_path))


def test_a_full_build_has_no_days(built):
    with pytest.raises(InputError, match="without --date"):
        check(str(built.path), DAYS[0])


@pytest.mark.engine
def test_the_command_exits_1_and_says_nothing_else(built):
    shard_of(built).unlink()
    run = cli("check", built.path)
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.startswith("error: ")
    assert "missing_file" in run.stderr
