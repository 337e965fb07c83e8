"""Every kind of source gives the same dataset."""

import json
import os
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from rlprep.pipelines.sources import READERS, lines, open_files, parquet
from rlprep.pipelines.sources.files import find_files
from rlprep.pipelines.sources.held import TableSplit
from rlprep.pipelines.sources.logs import Logs
from rlprep.schemas.spec import Spec
from tests.logs import ROWS, as_csv, as_lines, refused, step

TYPED = pa.schema(
    {
        "mdp_id": pa.string(), "sequence_number": pa.int32(), "state_features": pa.map_(pa.string(), pa.float32()),
        "action": pa.string(), "reward": pa.float32(), "possible_actions": pa.list_(pa.string()),
        "terminated": pa.bool_(),
    }
)  # fmt: skip
TABLE = pa.Table.from_pylist(ROWS, TYPED)
TEXTS = {"jsonl": as_lines, "csv": as_csv}


def as_parquet(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue().to_pybytes()


def compressed(text, codec):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as stream:
        stream.write(text.encode())
    return sink.getvalue().to_pybytes()


def test_the_clean_log_has_the_values_worked_out_by_hand(clean):
    assert [row["mdp_id"] for row in clean] == ["007", "007", "7", "7"]
    assert [row["state_features"] for row in clean] == [[0.5, 2], [1.25, 0], [0, -3], [4, 0]]
    assert [row["state_features_presence"] for row in clean] == [[1, 1], [1, 0], [0, 1], [1, 1]]
    assert [row["action"] for row in clean] == [1, 0, 0, 1]
    assert [row["possible_actions_mask"] for row in clean] == [[1, 1], [1, 0], [1, 1], [1, 1]]
    assert [row["episode_value"] for row in clean] == pytest.approx([1.5 - 0.99 * 2.25, -2.25, 0.99 * 1234.5, 1234.5])


def retyped(**types):
    return TABLE.cast(pa.schema([(field.name, types.get(field.name, field.type)) for field in TYPED]))


def as_pairs(row):
    return row | {"state_features": [{"key": key, "value": value} for key, value in row["state_features"].items()]}


DATA = {
    "table": lambda: TABLE,
    "structs": lambda: pa.Table.from_pylist(ROWS),
    "reader": lambda: TABLE.to_reader(1),
    "encoded": lambda: retyped(mdp_id=pa.large_string(), action=pa.dictionary(pa.int8(), pa.string())),
    "views": lambda: retyped(mdp_id=pa.string_view(), possible_actions=pa.large_list(pa.string_view())),
    "other layouts": lambda: TABLE.set_column(3, "action", pc.run_end_encode(TABLE["action"])).set_column(
        5, "possible_actions", pa.array(TABLE["possible_actions"].to_pylist(), pa.list_view(pa.string()))
    ),
    "decimals": lambda: retyped(reward=pa.decimal128(12, 4), sequence_number=pa.uint64(), terminated=pa.int8()),
    "pairs": lambda: list(map(as_pairs, ROWS)),
    "table of pairs": lambda: pa.Table.from_pylist(list(map(as_pairs, ROWS))),
    "table as dicts": TABLE.to_pylist,
    "generator": lambda: iter(ROWS),
    "numpy scalars": lambda: [row | {"reward": np.float32(row["reward"])} for row in ROWS],
    "pandas": lambda: pd.DataFrame(ROWS),
    "pandas from Arrow": TABLE.to_pandas,
    "pandas on Arrow": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas with an index": lambda: pd.DataFrame(ROWS).set_index(["mdp_id", "sequence_number"]),
    "pandas with a copied index": lambda: pd.DataFrame(ROWS).set_index("mdp_id", drop=False),
    "pandas, nullable": lambda: pd.DataFrame(ROWS).convert_dtypes().astype({"action": "category"}),
}


@pytest.mark.parametrize("name", DATA)
def test_data_in_memory(build, clean, name):
    assert build(DATA[name]()).rows == clean


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("bz2", "bz2"), ("zst", "zstd")])
def test_compressed_files_are_read_whole_or_refused(build, write, clean, kind, suffix, codec):
    text = TEXTS[kind](ROWS)
    data = compressed(text[:150], codec) + compressed(text[150:], codec)  # as `cat` joins them
    assert build(write(f"log.{kind}.{suffix}", data)).rows == clean
    for damaged in (data[:-9], text):
        with refused(f"log.{kind}.{suffix} is cut off or is not {codec}"):
            build(write(f"log.{kind}.{suffix}", damaged))


def test_folders_globs_and_lists_of_mixed_formats(build, write, clean, tmp_path):
    files = [
        write("logs/a/1.parquet", as_parquet(TABLE[:1])),
        write("logs/b/2.JSONL", as_lines(ROWS[1:2])),
        write("logs/b/deep/3.csv", as_csv(ROWS[2:])),
    ]
    for name in ("_SUCCESS", ".1.parquet.crc", "_temporary/0.csv", "b/~$3.csv", "__MACOSX/._3.csv", "b/empty.csv"):
        write(f"logs/{name}", "" if "empty" in name else "not a log")
    logs = tmp_path / "logs"
    for source in (logs, files, logs / "**" / "[123].*", logs / "*", [logs, files[0]]):
        built = build(source)
        assert (built.rows, built.ledger["read"], built.notices) == (clean, 4, "")
    write("logs/notes.txt", "hello")
    assert "notes.txt" in build(logs).notices


def test_hive_folders_are_columns(build, write, tmp_path):
    write("logs/region=north%20east/1.parquet", as_parquet(TABLE[:2]))
    write("logs/region=south/1.jsonl", as_lines(ROWS[2:]))
    assert build(tmp_path / "logs", columns={"keep": "region"})["region"] == ["north east"] * 2 + ["south"] * 2
    assert build(tmp_path / "logs", input={"where": {"region": "south"}}).ledger["filtered"] == 2


def test_types_that_differ_between_files(build, write, tmp_path):
    files = {"a": (pa.int8(), 3), "b": (pa.float64(), 0.5), "c": (pa.null(), None), "d": (pa.string(), None)}
    for name, (kind, value) in files.items():
        row = {"id": [name], "x": pa.array([value], kind), "action": [1], "reward": pa.array([value or 0])}
        write(f"logs/{name}.parquet", as_parquet(pa.table(row)))
    columns = {"mdp_id": "id", "sequence_number": None, "state_features": ["x"], "keep": ["x"]}
    built = build(tmp_path / "logs", columns=columns)
    assert (built["x"], built["state_features"]) == ([3, 0.5, None, None], [[3], [0.5], [0], [0]])


@pytest.fixture
def small_splits(monkeypatch):
    monkeypatch.setattr(lines, "SPLIT_BYTES", 1500)
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 400)
    monkeypatch.setattr(parquet, "SPLIT_BYTES", 1500)


MANY = [step(f"e{number:03}", reward=float(number), terminated=True) for number in range(90)]


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_split_file_keeps_its_line_numbers(build, write, small_splits, kind, ending):
    text = TEXTS[kind]([row | {"reward": None} if row["reward"] == 70 else row for row in MANY]).splitlines()
    text[40:40] = ["", "broken"]
    built = build(write(f"log.{kind}", ending.join(text)))
    assert built["reward"] == [number for number in range(90) if number != 70]
    assert built.faults == [("unreadable", 42), ("bad_reward", 73 + (kind == "csv"))]
    text[85] = text[85].replace("true", "7").replace("True", "7")
    with refused(f'log.{kind}, line 86: "terminated" is'):
        build(write(f"log.{kind}", ending.join(text)))


def test_every_cut_gives_each_line_once(write, monkeypatch):
    files = find_files(str(write("log.jsonl", as_lines({"n": "x" * (n * 7 % 40)} for n in range(12)))))
    for size in range(3, 70, 2):
        monkeypatch.setattr(lines, "SPLIT_BYTES", size)
        monkeypatch.setattr(lines, "_BLOCK_BYTES", 5 + size % 31)
        chunks = [chunk for input_split in open_files(files, Spec()).input_splits for chunk in input_split.chunks(bool)]
        assert [len(row["n"]) for chunk in chunks for row in chunk.rows] == [n * 7 % 40 for n in range(12)]


def test_a_split_parquet_file_keeps_its_row_numbers(build, write, small_splits):
    table = pa.Table.from_pylist([row | {"reward": None} if row["reward"] == 70 else row for row in MANY])
    built = build(write("log.parquet", as_parquet(table, row_group_size=7)))
    assert (built.ledger["read"], built.faults) == (90, [("bad_reward", 71)])


def test_cells_of_several_lines_survive_blocks_and_splits(build, write, small_splits):
    rows = [row | {"note": 'one\n"two",\n\nthree'} for row in MANY]
    assert build(write("log.csv", as_csv(rows)), columns={"keep": "note"})["note"] == [rows[0]["note"]] * 90


def test_a_cut_inside_a_quoted_cell_is_refused(build, write, small_splits, monkeypatch):
    monkeypatch.setattr(lines.TextSplit, "head", lambda _: b"the start of the file has no such cell\n")
    path = write("log.csv", as_csv([row | {"note": "text\n" * 50} for row in MANY]))
    with refused("split_files: false"):
        build(path)
    assert build(path, input={"split_files": False}).ledger["published"] == 90


@pytest.mark.parametrize("kind", TEXTS)
def test_a_text_file_that_is_cut_off_says_so(build, write, kind):
    data = TEXTS[kind]([*MANY[:3], step("é", terminated=True)]).replace("\\u00e9", "é").encode()
    built = build(write(f"log.{kind}", data[: data.index("é".encode()) + 1]))
    assert built.faults == [("unreadable", 4 + (kind == "csv"))]
    assert "may have been cut off" in built.notices


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.parquet", as_parquet(TABLE)[:-20], "log.parquet is cut off"),
        ("log.parquet", b"", "log.parquet is cut off"),
        ("log.parquet", as_parquet(TABLE[:0]), "holds no rows"),
        ("log.json", json.dumps(ROWS)[:-30], "log.json is cut off"),
        ("log.json", json.dumps(ROWS)[:-1], "log.json is cut off"),
        ("log.json", json.dumps([step("\ud800")]), "not valid JSON"),
        ("log.json", "[]", "holds no rows"),
        ("log.json", json.dumps({"steps": ROWS}), 'no column "mdp_id". It has: steps'),
        ("log.jsonl", "", "holds no rows"),
        ("log.jsonl", as_csv(ROWS), "no row can be read: .*line 1"),
        ("log.jsonl", as_parquet(TABLE), "not utf-8 text"),
        ("log.csv", "mdp_id,action\n", "holds no rows"),
        ("log.csv", as_csv(ROWS) + '8,0,"{', "line 6 opens a quote"),
        ("log.csv", as_csv(ROWS).replace("terminated", "reward"), 'two columns named "reward"'),
        ("log.csv", '"Title\nx,action\n1,2\n', "opens a quote"),
        ("log.csv", as_csv(ROWS).encode("utf-16"), "input.encoding"),
        ("log.csv", as_csv([*ROWS, ROWS[0] | {"mdp_id": "é"}]).encode("cp1252"), "line 6 is not utf-8"),
        ("log.xlsx", b"PK", "no log in a known format"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("log") else "",
)
def test_files_that_are_refused(build, write, name, content, message):
    with refused(message):
        build(write(name, content))


def test_paths_that_are_refused(build, write, tmp_path):
    (tmp_path / "logs").mkdir()
    for path, message in (("logs", "is empty"), ("nothing", "does not exist"), ("logs/*.csv", "does not exist")):
        with refused(message):
            build(tmp_path / path)
    os.mkfifo(tmp_path / "pipe.csv")
    with refused("is a pipe"):
        build(tmp_path / "pipe.csv")


def test_data_that_is_refused(build):
    for data, message in (
        ([], "holds no rows"),
        ([ROWS[0], 3], "row 2 is 3"),
        ({"action": [1]}, "Give an Arrow table"),
        (pd.DataFrame([[1, 2]], columns=["action", "action"]), "two columns"),
    ):
        with refused(message):
            build(data)


def test_a_folder_at_or_above_the_root_is_a_column_only_if_named(build, write, tmp_path):
    rows = [step("e", 0), step("e", 1)]
    file = write("truncated=false/region=eu/log.jsonl", as_lines(rows))
    for source in (file, file.parent, file.parent / "*.jsonl", file.parents[1]):
        assert build(source).ledger["published"] == 2
    assert build(file, columns={"truncated": "truncated"}).ledger["no_next_state"] == 1
    assert build(tmp_path).ledger["no_next_state"] == 1
    assert build(file, columns={"keep": "Region"})["Region"] == ["eu", "eu"]
    assert build(file, input={"where": {"region": "eu"}}).ledger["filtered"] == 0


@pytest.mark.parametrize(
    ("paths", "day", "columns"),
    [
        (["a=1/ds=2026-03-01/b=1", "a=1/ds=2026-03-01/b=2"], None, ["b"]),
        (["a=1/ds=*/b=1"], None, ["ds", "b"]),
        (["a=1"], date(2026, 3, 1), ["ds", "b"]),
        (["a=1/ds={ds}/b=1/log.csv"], date(2026, 3, 1), ["ds", "b"]),
        (["a=*"], date(2026, 3, 1), ["a", "ds", "b"]),
    ],
)
def test_the_root_lies_before_any_glob_or_day(write, tmp_path, paths, day, columns):
    for folder in ("b=1", "b=2"):
        write(f"a=1/ds=2026-03-01/{folder}/log.csv", as_csv(ROWS))
    spec = Spec(input={"path": [tmp_path / path for path in paths]})
    assert list(Logs.find(spec, day).open_steps(spec).input_splits[0].constants) == columns


PAID = [{"mdp_id": "e", "sequence_number": 0, "reward": 4}]


@pytest.mark.parametrize(
    ("log", "keys", "paid", "text"),
    [
        ("log.txt", {"format": "jsonl"}, "paid.csv", as_csv(PAID)),
        ("log.txt", {"format": "jsonl"}, "paid.txt", as_lines(PAID)),
        ("log.csv", {"separator": ":"}, "paid.csv", as_csv(PAID)),
        ("log.csv", {"separator": ":"}, "paid.csv", as_csv(PAID).replace(",", ":")),
    ],
)
def test_the_reward_log_has_its_own_format(build, write, log, keys, paid, text):
    steps = "mdp_id:sequence_number:action\ne:0:a\n" if "separator" in keys else as_lines([step("e", 0, reward=0)])
    built = build(write(log, steps), input=keys, columns={"state_features": None}, rewards={"path": write(paid, text)})
    assert built["reward"] == [4]


def test_a_glob_of_rewards_among_the_steps_is_not_read_as_steps(build, write, tmp_path):
    write("logs/steps.jsonl", as_lines([step("e", 0, reward=0)]))
    write("logs/paid-1.jsonl", as_lines(PAID))
    built = build(tmp_path / "logs", rewards={"path": tmp_path / "logs" / "paid-*"})
    assert (built["reward"], built.ledger["read"]) == ([4], 1)


@pytest.mark.parametrize("name", ["log.EVENTS", "log.events.gz", "log.trace.json"])
def test_a_registered_reader_is_chosen_by_its_suffix(build, write, monkeypatch, clean, name):
    monkeypatch.setitem(READERS, "events", (lambda file, spec: [TableSplit.of(TABLE)], (".events", ".trace.json")))
    assert build(write(name, "not JSON")).rows == clean


def test_a_file_with_two_names_is_read_once(build, write, tmp_path):
    folder = write("logs/z/log.jsonl", as_lines(ROWS)).parent
    folder.with_name("latest").symlink_to(folder)
    built = build(tmp_path / "logs")
    assert (built.ledger["read"], "latest/log.jsonl" in built.notices) == (4, True)
    write("logs/z/log.jsonl.gz", compressed(as_lines(ROWS), "gzip"))
    assert "may count twice" in build(tmp_path / "logs").notices


def test_a_partition_whose_name_begins_with_an_underscore_is_read(build, write, tmp_path):
    write("logs/a.jsonl", as_lines(ROWS[:2]))
    write("logs/_hour=3/a.jsonl", as_lines(ROWS[2:]))
    assert build(tmp_path / "logs").ledger["read"] == 4


def test_joined_csv_files_whose_columns_differ_in_order_are_refused(build, write):
    with refused("line 3 is a second header"):
        build(write("log.csv", "mdp_id,action,reward,x\ne,0,1,5\nmdp_id,reward,action,x\nf,0,1,5\n"))
