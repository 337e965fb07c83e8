"""JSON objects that follow one another with no line break, in files whose names may have no extension."""

import gzip
import json
import random

import pytest

from rlprep.pipelines.sources import lines, open_files
from rlprep.pipelines.sources.files import find_files
from rlprep.schemas.spec import Spec
from tests.logs import ROWS, as_lines, refused, step
from tests.sources.test_sources import TABLE, as_parquet

JOINED = "".join(map(json.dumps, ROWS))
NAME = "clicks.v2-1-2026-03-01-10-00-00-5f2c9d0e-7b1a"
FILES = {
    "log.json": JOINED.encode(),
    NAME: JOINED.encode(),
    f"{NAME}.gz": gzip.compress(JOINED.encode()),
    "gzip-with-no-extension": gzip.compress(JOINED[:99].encode()) + gzip.compress(JOINED[99:].encode()),
    "with-a-mark-and-spaces": ("\ufeff" + " ".join(map(json.dumps, ROWS))).encode(),
    "lines-too": (JOINED.replace("}{", "}\r\n{", 1) + "\n").encode(),
    "indented": "".join(json.dumps(row, indent=1) for row in ROWS).encode(),
    "wrapped-by-hand.json": "\n".join(json.dumps(row).replace(", ", ",\n  ", 1) for row in ROWS).encode(),
    "20260301_101500_00007_abcde_bucket-00000": as_parquet(TABLE),
}


@pytest.mark.parametrize("name", FILES)
def test_they_give_the_dataset_of_lines(build, write, clean, name):
    write("logs/README", "Clicks, by the hour.")
    built = build(write(f"logs/2026/03/{name}", FILES[name]).parents[2])
    assert (built.rows, "README" in built.notices) == (clean, True)


def test_a_damaged_part_with_no_extension_is_not_passed_over(build, write):
    write("logs/one", JOINED)
    with refused("two is cut off"):
        build(write("logs/two", gzip.compress(JOINED.encode())[:30]).parent)


def test_a_broken_object_takes_no_other_with_it(build, write):
    texts = [json.dumps(step(f"e{number}", reward=number)) for number in range(5)]
    for cut in range(1, len(texts[2])):
        path = write("log.json", "".join([*texts[:2], texts[2][:cut], *texts[3:]]))
        chunks = list(open_files(find_files(str(path)), Spec()).input_splits[0].chunks(bool))
        assert [row["reward"] for chunk in chunks for row in chunk.rows] == [0, 1, 3, 4], cut
        assert [text for chunk in chunks for _, text in chunk.unreadable] == [texts[2][:cut].rstrip()]
    built = build(path)
    assert (built.faults, built.ledger["read"]) == ([("unreadable", 3)], 5)
    assert "each counts as a line" in built.notices
    assert "cut off" not in built.notices


@pytest.mark.parametrize("seed", range(4))
def test_any_cut_gives_each_object_once(write, monkeypatch, seed):
    rng = random.Random(seed)
    texts = ["}{", '}{"a":1}', "} {", "}{\\", "", "\n", "}", ", "]
    rows = [
        {"n": number, "a": rng.choice(texts), rng.choice(texts): [{"b": rng.choice(texts)}, rng.choice(texts), {}]}
        for number in range(30)
    ]
    rows[5:5] = [{}, {",": 1}]
    text = "".join(json.dumps(row) + rng.choice(["", "", "", " ", "\n"]) for row in rows)
    files = find_files(str(write("log.json", text)))
    for size in (7, 50, 51, 130, 400, 10_000):
        monkeypatch.setattr(lines, "SPLIT_BYTES", size)
        monkeypatch.setattr(lines, "_BLOCK_BYTES", rng.randint(10, 300))
        chunks = [chunk for each in open_files(files, Spec()).input_splits for chunk in each.chunks(bool)]
        assert [row for chunk in chunks for row in chunk.rows] == rows
        assert not any(chunk.unreadable for chunk in chunks)


def test_a_stream_is_no_line_to_the_limit_and_errors_count_its_objects(build, write, monkeypatch):
    monkeypatch.setattr(lines, "SPLIT_BYTES", 2000)
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 500)
    rows = [step(f"e{number}", terminated="maybe" if number == 77 else True) for number in range(100)]
    path = write("log.json", as_lines(rows).replace("\n", ""))
    blocks = [block for each in open_files(find_files(str(path)), Spec()).input_splits for block in each.blocks(700)]
    assert sum(block.count for block in blocks) == 100
    with refused('line 78: "terminated" is'):
        build(path)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("log.npy", "one array with no name.*np.savez"),
        ("log.pkl.gz", "is a pickle.*data=rows"),
        ("log.pt", "PyTorch pickle"),
        ("log.XLSX", "is a spreadsheet.*CSV"),
        ("log.avro", "is Avro.*Parquet"),
        ("log.orc", "is ORC.*Parquet"),
        ("log.jsonl.xz", "codec that is not read"),
        ("logs.tar.gz", "is an archive"),
        ("log.txt", "input.format: parquet, jsonl, csv"),
        ("000", "input.format: parquet, jsonl, csv"),
    ],
)
def test_other_files_get_advice_that_fits_them(build, write, name, advice):
    with refused(f"found no log in a known format.*{advice}"):
        build(write(name, b"\x93\x00\x01"))


def test_a_first_object_that_spans_more_than_the_head_of_its_file(write):
    text = '{"id": 1, "steps": [\n' + ",\n".join(['{"t": 0}'] * 10_000) + "]}"
    (split,) = open_files(find_files(str(write("log.json", text))), Spec()).input_splits
    assert [len(row["steps"]) for chunk in split.chunks(bool) for row in chunk.rows] == [10_000]


@pytest.mark.parametrize("following", [1, 3])
def test_a_first_line_that_is_cut_off_anywhere_is_only_a_bad_line(write, following):
    line = json.dumps({"id": 1, "state": {"x": [1, 2]}, "action": "a"})
    for length in range(2, len(line)):
        path = write("log.jsonl", f"{line[:length]}\n" + f"{line}\n" * following)
        (chunk,) = open_files(find_files(str(path)), Spec()).input_splits[0].chunks(bool)
        assert (len(chunk.rows), len(chunk.unreadable)) == (following, 1), line[:length]
