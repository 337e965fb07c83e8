import pytest

from rlprep.pipelines.stages.assemble import ids
from tests.logs import refused
from tests.preparation.helpers import FORMATS, built, said, saved, small_chunks

DAYS = {"episodes": {"idle_timeout": "6h"}}


def row(mdp_id, number, day=1, hour=23, **more):
    keys = {"mdp_id": mdp_id, "sequence_number": number, "timestamp": f"2026-03-0{day}T{hour:02}:00:0{number}Z"}
    return keys | {"x": 1.0, "action": "a", "reward": 1.0} | more


def kept(result):
    return sorted(set(result.column("mdp_id")))


def night(folder, day, rows, test):
    saved(folder / "logs" / f"ds=2026-03-0{day}" / "log.jsonl", rows)
    return built(folder, folder / "logs", date=f"2026-03-0{day}", episodes=DAYS["episodes"] | {"filter": test})


def test_it_sees_distinct_rows_with_the_closing_row(tmp_path):
    rows = [
        row("closed", 0),
        row("closed", 1, action=None),
        row("twice", 0),
        row("twice", 0),
        row("bad", 0, reward=None),
    ]
    result = built(tmp_path, rows, episodes={"filter": "count(*) = 2"})
    assert kept(result) == ["closed"]
    assert {name: count for name, count in result.result.ledger.items() if count} == {
        "read": 5, "published": 1, "closing": 1, "duplicate": 1, "filtered": 2,
    }  # fmt: skip


def test_copies_that_differ_only_for_the_filter_are_no_conflict(tmp_path):
    rows = [row("a", 0, load=1), row("a", 0, load=2), row("b", 0, load=3)]
    results = [built(tmp_path / str(way), rows[::way], episodes={"filter": "sum(load) > 1"}) for way in (1, -1)]
    assert results[0].result.ledger["duplicate"] == 1
    assert results[0].table() == results[1].table()


AGGREGATES = [
    "not bool_or(bot)", "sum(n) = 3", "last(word) = 'z'", "max(len(tags)) = 2", "min(cart.total) > 1",
    "max(timestamp) - min(timestamp) < interval 1 hour", "count(*) filter (word = 'z') > 0", "bool_or(flag)",
]  # fmt: skip


@pytest.mark.parametrize("suffix", FORMATS)
def test_aggregates_of_each_type(tmp_path, suffix):
    """Each is true for the episode a and false for b."""
    good = {"bot": False, "tags": ["p", "q"], "cart": {"total": 1.5}, "flag": 1}
    bad = {"bot": True, "tags": ["p"], "cart": {"total": 0.5}, "flag": 0, "n": 7, "word": "y"}
    rows = [
        row("a", 1, n=2, word="z", **good),
        row("b", 0, hour=1, **bad),
        row("a", 0, n=1, word="y", **good),
        row("b", 1, **bad),
    ]
    log = saved(tmp_path / f"log.{suffix}", rows)
    for joint in (" and ", " or "):
        assert kept(built(tmp_path, log, episodes={"filter": joint.join(AGGREGATES)})) == ["a"]


def test_a_late_fraction_is_not_rounded(tmp_path, monkeypatch):
    small_chunks(monkeypatch)
    rows = [row(f"e{at}", 0, n=1) for at in range(80)] + [row("z", 0, n=1), row("z", 1, n=0.25)]
    assert kept(built(tmp_path, saved(tmp_path / "log.csv", rows), episodes={"filter": "sum(n) = 1.25"})) == ["z"]


def test_what_is_refused(tmp_path):
    rows = [row("a", 0, n=1), row("b", 0, n=0), row("c", 0, n=1)]
    with refused("episodes.filter is `1 // sum.n. > 0`, which fails on the episode 'b': Division by zero"):
        built(tmp_path, rows, episodes={"filter": "1 // sum(n) > 0"})
    with refused("episodes.filter is `n > 0`.*aggregate"):
        built(tmp_path, rows, episodes={"filter": "n > 0"})
    with refused("Remove episodes.filter"):
        built(
            tmp_path, rows, date="2026-03-01", episodes={"filter": "true", "continuing": True}, returns={"horizon": 2}
        )


def test_an_open_episode_waits_for_its_verdict(tmp_path):
    test = "10 // sum(n)::int > 0 and not bool_or(bot)"
    first = [row("mended", 0, n=0, bot=False), row("spoiled", 0, n=1, bot=False), row("early", 0, n=1, bot=True)]
    second = [row(name, 1, 2, 0, n=1.5, bot=name == "spoiled") for name in ("mended", "spoiled", "early")]
    assert night(tmp_path, 1, first, test).result.ledger["carried_out"] == 3
    result = night(tmp_path, 2, second, test)
    assert (kept(result), result.result.ledger["filtered"]) == (["mended"], 4)


def test_rows_carried_before_the_filter_was_added(tmp_path):
    night(tmp_path, 1, [row("old", 0, n=5), row("done", 0, hour=1, n=1)], None)
    second = [row("old", 1, 2, 0, n=0), row("new", 0, 2, 0, n=0), row("done", 0, hour=1, n=1)]
    result = night(tmp_path, 2, second, "sum(n) > 3")
    assert (kept(result), result.result.ledger["duplicate"]) == (["done", "old"], 1)
    assert "keeps 1 episode untested" in said(result)


def test_carried_rows_are_judged_by_the_filter_of_the_day(tmp_path):
    night(tmp_path, 1, [row("a", 0, n=5, m=1), row("b", 0, n=1, m=1)], "sum(n) > 9 and max(m) > 0")
    assert kept(night(tmp_path, 2, [row("c", 0, 2, 0, n=0)], "sum(n) > 3")) == ["a"]


def test_equal_rows_without_ids_that_only_the_filter_tells_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(ids, "_GROUP_BYTES", 0)
    monkeypatch.setattr(ids, "_MOST_ROWS", 3)
    rows = [{"x": 1.0, "action": "a", "reward": 1.0, "load": load} for load in range(8)]
    spec = {"columns": {"mdp_id": None}, "episodes": {"filter": "max(load) > 4"}}
    one, other = (built(tmp_path / str(way), rows[::way], **spec).table() for way in (1, -1))
    assert (len(one), one) == (3, other)
