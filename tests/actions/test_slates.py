import json
import random

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep.errors import GateError
from rlprep.jobs.inspection import episode_facts, episode_text
from rlprep.pipelines.decode.lists import parsed_lists, word_lists
from rlprep.pipelines.exports import export
from rlprep.pipelines.quality.audit import audit
from rlprep.storage import Folder
from rlprep.transform.lists import parse_list
from tests import support
from tests.days_and_whole import BOTH_TABLES, assert_days_equal_the_whole, by_key
from tests.logs import as_csv, refused
from tests.support import step, write_lines

SLATE = {"slate": True}
ITEMS = ["a", "b c", "sku-3", "10_5", "e"]
LOG = [
    step("A", 0, ["b", "a"], [1.0, 0.5], action_probability=[0.5, 0.25], possible_actions=["a", "b", "c"]),
    step("A", 1, ["c"], [2.0], action_probability=None, possible_actions=["c"]),
    step("B", 0, [], [], action_probability=[], possible_actions=None),
]


def build(path, data=None, **spec):
    return support.build(path, data, 1, **{"actions": SLATE, "checks": {"enabled": False}} | spec)


def random_log(seed, episodes=24):
    rng, rows = random.Random(seed), []
    for name in range(episodes):
        for number in range(length := rng.randint(3, 5)):
            slate = rng.sample(ITEMS, rng.randint(1, 4))
            more = {
                "action_probability": [rng.choice([0.5, 0.25, 1.0]) for _ in slate],
                "possible_actions": sorted({*slate, rng.choice(ITEMS)}),
                "terminated": number == length - 1,
            }
            rows.append(step(f"e{name}", number, slate, [rng.randint(0, 8) / 4 for _ in slate], **more))
    return rows


def test_a_slate_is_one_step_with_a_list_of_ids(tmp_path):
    built = build(tmp_path, LOG, returns={"gamma": 0.5}, output=BOTH_TABLES)
    assert built.manifest.actions == ["a", "b", "c"]
    assert built.column("action") == [[1, 0], [2], []]
    assert built.column("next_action") == [[2], [], []]
    assert built.column("slate_rewards") == [[1, 0.5], [2], []]
    assert (built.column("reward"), built.column("episode_value")) == ([1.5, 2, 0], [2.5, 2, 0])
    assert built.column("slate_probabilities") == [[0.5, 0.25], None, []]
    assert built.column("action_probability") == [None] * 3
    assert built.column("possible_next_actions_mask") == [[False, False, True], [False] * 3, [False] * 3]
    episode = by_key(built.table("episodes"))[0]
    assert (episode["action"], episode["slate_rewards"]) == ([[1, 0], [2]], [[1, 0.5], [2]])
    assert "[b, a]  [0.5, 0.25]    [1, 0.5]" in episode_text(
        built.manifest, episode_facts(Folder(tmp_path), built.manifest, "A")
    )


@pytest.mark.parametrize("is_open", [False, True])
def test_slates_equal_the_same_work_done_in_sql(tmp_path, is_open):
    log = pa.Table.from_pylist(random_log(0))
    spec = {"returns": {"gamma": 0.5, "n_step": 2}}
    built = build(tmp_path / "slates", log, actions=SLATE | {"open": is_open}, **spec)
    flat = "SELECT * EXCLUDE (action_probability, possible_actions) REPLACE (list_sum(reward) AS reward, "
    flat += "array_to_string(action, '|') AS action) FROM log"
    plain = build(tmp_path / "plain", pa.table(duckdb.sql(flat)), actions={"open": True}, **spec)
    for name in ("reward", "discount", "episode_value", "step", "next_state_features", "terminated"):
        assert built.column(name) == plain.column(name)
    spell = str if is_open else sorted(ITEMS).__getitem__
    for name in ("action", "next_action"):
        assert ["|".join(map(spell, slate)) or None for slate in built.column(name)] == plain.column(name)
    logged = by_key(log.to_pylist())
    assert built.column("slate_rewards") == [row["reward"] for row in logged]
    assert built.column("slate_probabilities") == [row["action_probability"] for row in logged]
    if is_open:
        assert built.column("action_index") == [list(map(r["possible_actions"].index, r["action"])) for r in logged]


@pytest.mark.parametrize("actions", [SLATE, SLATE | {"open": True}])
def test_the_days_equal_one_build(tmp_path, actions):
    assert_days_equal_the_whole(tmp_path, random_log(1), actions=actions)


def test_every_tool_s_way_to_write_lists_gives_the_same_dataset(tmp_path):
    rows = [row | {"state_features": [row["sequence_number"]]} for row in random_log(2, 6)]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, tmp_path / "log.parquet")
    (tmp_path / "json.csv").write_text(as_csv(rows))
    pd.DataFrame(rows).to_csv(tmp_path / "python.csv", index=False)
    table.to_pandas().to_csv(tmp_path / "numpy.csv", index=False)
    duckdb.from_arrow(table).write_csv(str(tmp_path / "duckdb.csv"))
    clean = build(tmp_path / "clean", rows).rows
    for file in [*tmp_path.glob("*.csv"), tmp_path / "log.parquet"]:
        assert build(tmp_path / file.stem, input={"path": file}).rows == clean, file


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("{a,b}", ["a", "b"]),
        ("[new york, 007, 7, NULL]", ["new york", "007", 7, None]),
        (r"""['it\'s' "b, c"]""", ["it's", "b, c"]),
        ("[1.  0.5\n 2e-05]", [1.0, 0.5, 2e-05]),
        ("[]", []),
        *((text, None) for text in ("a|b", "[1 2 ... 9]", "[[1], [2]]", "{'a': 1}", "['a]", "[a,,b]")),
    ],
)
def test_lists_as_text(text, items):
    assert parse_list(text) == items


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"reward": [1]}, "bad_reward"),
        ({"reward": 1}, "bad_reward"),
        ({"reward": None}, "bad_reward"),
        ({"reward": [1, None]}, "bad_reward"),
        ({"reward": [1, "x"]}, "bad_reward"),
        ({"reward": [1e39, -1e39]}, "bad_reward"),
        ({"action_probability": [1, 1, 1]}, "bad_probability"),
        ({"action_probability": [1, 0]}, "bad_probability"),
        ({"action_probability": [1, 1.5]}, "bad_probability"),
        ({"action": ["a", None]}, "missing_action"),
        ({"action": ["a", "z"]}, "unknown_action"),
        ({"possible_actions": ["a", "c"]}, "action_not_possible"),
    ],
)
def test_a_bad_slate_takes_its_episode_to_quarantine(tmp_path, change, reason):
    built = build(tmp_path, [LOG[0] | change, *LOG[1:]], actions=SLATE | {"names": ["c", "b", "a"]})
    assert built.result.quarantine == {reason: 2}


def test_order_tells_a_conflict_from_a_duplicate(tmp_path):
    built = build(tmp_path, [*LOG, LOG[0], step("C", 0, ["a", "b"], [0, 0]), step("C", 0, ["b", "a"], [0, 0])])
    assert (built.result.ledger["duplicate"], built.result.quarantine) == (1, {"conflict": 2})


def test_a_closing_row_and_a_reward_log_add_to_the_reward_and_not_to_a_position(tmp_path):
    log = [step("A", 0, [3, 1], [1, 2]), step("A", 1, [2], None), step("A", 2, None, 8)]
    orders = write_lines(tmp_path / "orders.jsonl", [{"mdp_id": "A", "sequence_number": 0, "reward": 16}])
    built = build(tmp_path / "out", log, rewards={"path": orders})
    assert (built.column("action"), built.column("next_action")) == ([[3, 1], [2]], [[2], []])
    assert (built.column("reward"), built.column("slate_rewards")) == ([19, 8], [[1, 2], [0]])


def test_weighted_terms_and_numbers_for_the_whole_slate(tmp_path):
    log = [
        step("A", 0, ["a", "b"], click=[1, None], buy=[0, 2], cost=1, action_probability=0.5),
        step("A", 1, ["a"], click=[1], buy=None, action_probability=0.25),
        step("B", 0, ["a", "b"], click=[1, 0], buy=[1]),
    ]
    built = build(tmp_path, log, columns={"reward": {"click": 1, "buy": 10, "cost": -1}})
    assert (built.column("reward"), built.column("slate_rewards")) == ([20, 1], [[1, 20], [1]])
    assert (built.column("action_probability"), built.result.quarantine) == ([0.5, 0.25], {"bad_reward": 1})


def test_a_joined_log_of_slates(tmp_path):
    log = [step("A", 0, ["a"], [1], next_state_features={"x": 1}, next_action=["b", "a"])]
    assert build(tmp_path, log, episodes={"joined": True}).column("next_action") == [[1, 0]]


def test_refusals_name_the_key(tmp_path):
    with refused("actions.slate: true"):
        build(tmp_path, LOG, actions={})
    with refused("where a list belongs.*string_split"):
        build(tmp_path, [step("A", 0, "a|b")])
    with refused("has a column of that name"):
        build(tmp_path, [LOG[0] | {"slate_rewards": 1}], columns={"keep": ["slate_rewards"]})


def test_the_gate_names_unknown_actions(tmp_path):
    log = [step("A", 0, "up"), step("B", 0, "jump", possible_actions=["jump", "duck"]), step("C", 0, "jump")]
    with pytest.raises(GateError, match=r"unknown actions are: 'jump', 'duck'\..*actions\.names"):
        build(tmp_path, log, actions={"names": ["up"]}, checks={"enabled": False, "max_quarantined": 0})


def test_the_loader_pads_slates(tmp_path):
    build(tmp_path, LOG, output=BOTH_TABLES)
    data = rlprep.load(tmp_path)
    (batch,) = data.batches(9)
    batch = batch[np.lexsort((batch.sequence_number, batch.mdp_id))]
    assert batch.action.tolist() == [[1, 0], [2, -1], [-1, -1]]
    assert batch.next_action.tolist() == [[2, -1], [-1, -1], [-1, -1]]
    assert (batch.slate_mask == (batch.action >= 0)).all() and batch.next_slate_mask.sum() == 1
    assert batch.slate_rewards.tolist() == [[1, 0.5], [2, 0], [0, 0]]
    np.testing.assert_array_equal(batch.slate_probabilities, [[0.5, 0.25], [np.nan] * 2, [1, 1]])
    assert data.sample(4, slate_size=5, one_hot_action=True).action.shape == (4, 5, 3)
    with refused("slate_size is 1"):
        list(data.batches(9, slate_size=1))
    (padded,) = data.episodes().batches(2, padded=True)
    assert padded.action.shape == padded.slate_mask.shape == padded.slate_probabilities.shape == (2, 2, 2)
    (windows,) = data.episodes().windows(9, length=1)
    assert sorted(windows.action[:, 0].tolist()) == [[-1, -1], [1, 0], [2, -1]]
    assert {each.mdp_id: each.acts.tolist() for each in data.episodes()} == {"A": [[1, 0], [2, -1]], "B": [[-1]]}


@pytest.mark.parametrize(("is_open", "first"), [(False, [[1, 0], [2, -1]]), (True, ['["b", "a"]', '["c"]'])])
def test_exports_pad_slates(tmp_path, is_open, first):
    build(tmp_path / "data", LOG, output=BOTH_TABLES, actions=SLATE | {"open": is_open})
    for target in ("rlds", "minari", "imitation"):
        assert export(tmp_path / "data", tmp_path / target, target).steps == {"train": 3}
    (file,) = (tmp_path / "imitation").rglob("*.arrow")
    (row,) = (row for row in pa.ipc.open_stream(file.read_bytes()).read_all().to_pylist() if len(row["acts"]) == 2)
    assert (row["acts"], json.loads(row["infos"][1])["slate_rewards"]) == (first, [2, 0])


def test_the_checks_and_the_report_take_slates(tmp_path):
    built = build(tmp_path, random_log(3), output=BOTH_TABLES, checks={"enabled": True})
    verdicts = audit(Folder(tmp_path), built.manifest, built.manifest.runs)
    assert "action_outside_mask" in [each.check for each in verdicts] and not any(each.failure for each in verdicts)
    assert not built.result.warnings
    measures = json.loads((tmp_path / built.manifest.latest.files["measures"]).read_text())
    seconds = [each[1] for each in built.column("slate_rewards") if len(each) > 1]
    assert (measures["positions"][1]["shown"], measures["positions"][1]["reward"]) == pytest.approx(
        (len(seconds), np.mean(seconds))
    )
    assert "Mean propensity" in (tmp_path / built.manifest.latest.files["report"]).read_text()


def test_lists_of_plain_words_are_split_as_they_would_be_parsed():
    rng, fast = random.Random(0), 0
    words = ["a", "sku-3", "10_5", "3f2a", "e"] * 8 + [
        "7",
        "-1",
        "1e5",
        "NULL",
        "None",
        "true",
        "NaN",
        "b c",
        "'q'",
        "-",
    ]
    for _ in range(300):
        inner = (rng.choice([",", ", "]).join(rng.choices(words, k=rng.randrange(3))) for _ in range(3))
        cells = [*(rng.choice(["[%s]", "{%s}"]) % each for each in inner), "", None]
        if found := word_lists(pa.array(["skipped", *cells])[1:]):
            fast += 1
            assert found.to_pylist() == [[] if each == {} else each for each in parsed_lists(cells)]
    assert 50 < fast < 250


@pytest.mark.parametrize("kind", ["Slate", "open_slate"])
def test_a_kind_of_slate_means_the_same_as_its_flags(tmp_path, kind):
    ones = np.ones((2, 1))
    np.savez(
        tmp_path / "log.npz", mdp_id=[0, 0], sequence_number=[0, 1], state_features=ones, action=[[7], [7]], reward=ones
    )
    build(tmp_path / "out", input={"path": tmp_path / "log.npz"}, actions={"kind": kind})
    assert pq.read_table(tmp_path / "out/transitions")["action"].to_pylist() == [[7], [7]]
    assert rlprep.load(tmp_path / "out").actions == ([] if kind == "open_slate" else list("01234567"))
