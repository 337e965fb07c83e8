"""The values to forget, as people save them and pass them."""

import shutil
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from tests.support import Built, build, step

QUICK = {"checks": {"enabled": False}}
NAMES = {"7", "8", "ann", " ann", "bo b", "Doe, 7", "NA"}


@pytest.fixture(scope="module")
def _template(tmp_path_factory):
    rows = [step(name, 0, state={"null": 1}, user="x", who={"name": "x"}) for name in sorted(NAMES)]
    return build(tmp_path_factory.mktemp("requests"), rows, columns={"keep": ["user", "who"]}, **QUICK).path


@pytest.fixture
def built(_template, tmp_path):
    return Built(shutil.copytree(_template, tmp_path / "out"), None)


def gone(built):
    return NAMES - set(built.column("mdp_id"))


@pytest.mark.parametrize(
    ("data", "expected", "unmatched"),
    [
        (b"7\n\nann\n7\nnobody\nno, body", {"7", "ann"}, [5, 6]),
        (b"\xef\xbb\xbfmdp_id\r\n\"bo b\"\r\n8.0 \r\n\xef\xbb\xbf'ann'\r\n", {"8", "bo b", "ann"}, []),
        (" ann\r\n".encode("utf-16"), {" ann"}, []),
        (b"\n", set(), []),
        (b"null\n", set(), []),
        (b'Doe, 7\nnull\nNA\n""\n"Roe, 8"', {"Doe, 7", "NA"}, [5]),
        (pd.DataFrame({"mdp_id": ["Doe, 7", None, "8"], "asked": "today"}).to_csv().encode(), {"Doe, 7", "8"}, []),
        (b"MDP_ID;ticket\n ann;8\nnobody;7\n", {" ann"}, [3]),
    ],
)
def test_a_file_as_people_save_it(built, tmp_path, data, expected, unmatched):
    (tmp_path / "ids").write_bytes(data)
    assert rlprep.forget(built.path, tmp_path / "ids").unmatched == unmatched
    assert (gone(built), built.manifest.features) == (expected, ["null"])


@pytest.mark.parametrize(
    "ids", [np.array([7, 8]), pd.Series([7, pd.NA, 8], dtype="Int64"), list(pa.array([7.0, None, 8.0])), {"7", 8}]
)
def test_values_in_python(built, ids):
    assert rlprep.forget(built.path, ids).values == 2
    assert gone(built) == {"7", "8"}


def test_a_request_that_cannot_be_met_changes_nothing(built, tmp_path):
    for ids, column, message in [
        (tmp_path / "absent", None, "No such file"),
        (b"1.23457E+18", None, "line 1, is a long number that was rounded"),
        (b'["A", "B"]', None, "holds JSON"),
        (b"zo\xeb", None, "not UTF-8"),
        (b"8\nann,7", None, "line 2, has several fields"),
        (b"ann\t2026-03-01", None, "line 1, has several fields"),
        (b"mdp_id,day\nann", None, "line 2, has 1 fields, and the header 2"),
        (b"user\nx", None, 'line 1, names the column "user", but the values are looked for in mdp_id'),
        ("A", None, "one string"),
        (7, None, "the type int"),
        (pd.DataFrame({"null": ["ann"]}), None, "the type DataFrame"),
        ([2.0**60], None, "item 1 of ids"),
        (["A"], "email", 'does not keep the column "email". It keeps: user, who'),
        (["A"], "who", "has fields"),
    ]:
        if isinstance(ids, bytes):
            (tmp_path / "ids").write_bytes(ids)
        with pytest.raises(rlprep.InputError, match=message):
            rlprep.forget(built.path, tmp_path / "ids" if isinstance(ids, bytes) else ids, column)
    with pytest.raises(rlprep.InputError, match="holds no rlprep dataset"):
        rlprep.forget(tmp_path / "none", ["A"])
    assert (built.manifest.version, built.manifest.format_version) == (1, 1)
    assert not (tmp_path / "none").exists()


def test_an_id_of_several_columns(tmp_path):
    rows = [step(None, 0, user=user, visit=visit) for user in ("ann", "b|o") for visit in (1, 2)]
    built = build(tmp_path / "out", rows, columns={"mdp_id": ["user", "visit"]}, **QUICK)
    (tmp_path / "ids").write_text("visit,user\n2,b|o\n")
    assert rlprep.forget(built.path, tmp_path / "ids").episodes == 1
    result = rlprep.forget(built.path, ["ann|1", "ann"])
    assert (result.unmatched, "is written user|visit" in result.notices[0]) == ([2], True)
    assert built.column("mdp_id") == ["ann|2", r"b\|o|1"]


@pytest.mark.parametrize("column", [None, "user"])
def test_uuids_in_parquet(tmp_path, column):
    users = [UUID(int=at * 0x1F2E3D4C5B6A79880A1B2C3D4E5F6071) for at in (1, 2, 3)]
    table = pa.Table.from_pylist([step(f"e{at}", 0, reward=at) for at in range(3)])
    table = table.append_column("user", pa.array([each.bytes for each in users], pa.uuid()))
    pq.write_table(table, tmp_path / "log.parquet")
    columns = {"keep": ["user"]} if column else {"mdp_id": "user"}
    spec = {"input": {"path": tmp_path / "log.parquet"}, "columns": columns, **QUICK}
    built = build(tmp_path / "out", **spec)
    assert rlprep.forget(built.path, [users[0], str(users[2]).upper()], column).unmatched == []
    assert built.column("reward") == build(built.path, **spec).column("reward") == [1]
