import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlprep.pipelines.kernels.hashing import hash_values
from rlprep.pipelines.kernels.returns import episode_values, steps_within, window_sums
from rlprep.pipelines.planning import sizing
from rlprep.pipelines.stages import blocks, write
from tests.stages.reference import expected, random_log
from tests.support import build, write_lines

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
EVERYTHING = {
    "features": {"normalize": True},
    "splits": {"fractions": {"train": 0.7, "valid": 0.3}},
    "returns": {"n_step": 2},
    "seed": 5,
}


@pytest.fixture
def tiny_parts(monkeypatch):
    """Many buckets, blocks and row groups, even for a small log."""
    monkeypatch.setattr(sizing, "_BUCKET_BYTES", 10_000)
    monkeypatch.setattr(blocks, "_SLICE_BYTES", 4_000)
    monkeypatch.setattr(blocks, "_LARGE_BLOCK_BYTES", 800)
    monkeypatch.setattr(write, "ROW_GROUP_BYTES", 1_000)


@pytest.mark.parametrize("seed", range(24))
def test_a_build_equals_the_row_at_a_time_reference(tmp_path, seed, request):
    rng = np.random.default_rng(seed)
    if seed % 2:
        request.getfixturevalue("tiny_parts")
    log = random_log(rng)
    returns = {
        "gamma": [0.9, 1.0, 0.0, 0.5][seed % 4],
        "n_step": int(rng.choice([1, 2, 3, 50])),
        "horizon": [None, 1, 4][seed % 3],
        "clock": str(rng.choice(["steps", "sequence_number"])),
    }
    unflagged = str(rng.choice(["terminated", "truncated"]))
    transitions, episodes, ledger, quarantine = expected(log, **returns, unflagged=unflagged)

    output = {"tables": ["transitions", "episodes"], "shard_rows": 40}
    built = build(tmp_path, log, returns=returns, episodes={"unflagged": unflagged}, output=output)

    assert {key: count for key, count in built.result.ledger.items() if count} == ledger
    assert built.result.quarantine == quarantine
    features, actions, rows = built.manifest.features, built.manifest.actions, built.rows
    assert (features, actions, rows.keys()) == (["2", "10", "33"], ["a", "b", "c"], transitions.keys())

    def dense(state):
        return [np.float32(state.get(name, 0)) for name in features]

    for key, want in transitions.items():
        row = rows[key]
        for name, column in (("state", "state_features"), ("next_state", "next_state_features")):
            state = want.pop(name)
            assert row[column] == dense(state)
            assert row[f"{column}_presence"] == [feature in state for feature in features]
        for name, column in (("possible", "possible_actions_mask"), ("possible_next", "possible_next_actions_mask")):
            possible = want.pop(name)
            assert row[column] == [possible is None or action in possible for action in actions], key
        for name in ("action", "next_action"):
            assert [*actions, None][row[name]] == want.pop(name)
        assert row["action_probability"] == want.pop("action_probability")
        assert {name: row[name] for name in want} == pytest.approx(want, rel=1e-6, abs=1e-7), key

    stored = {row["mdp_id"]: row for row in built.table("episodes")}
    assert stored.keys() == episodes.keys()
    for mdp_id, want in episodes.items():
        row = stored[mdp_id]
        assert row["state_features"] == list(map(dense, want["states"]))
        assert [actions[action] for action in row["action"]] == want["actions"]
        assert (row["reward"], row["length"]) == (want["reward"], len(want["reward"]))
        assert row["total_reward"] == pytest.approx(sum(want["reward"]))
        assert (row["terminated"], row["truncated"]) == (want["terminated"], not want["terminated"])


def contents(built):
    tables = {
        (name, split): built.table(name, split) for name in ("transitions", "episodes") for split in ("train", "valid")
    }
    assert all(tables.values())
    return tables, built.result.ledger, built.features


@pytest.mark.parametrize("seed", range(3))
def test_input_order_file_layout_and_block_size_change_nothing(tmp_path, seed, request):
    rng = np.random.default_rng(seed)
    log = random_log(rng, 80)
    tables = {"tables": ["transitions", "episodes"]}
    whole = contents(build(tmp_path / "whole", log, output=tables, **EVERYTHING))

    request.getfixturevalue("tiny_parts")
    for part, places in enumerate(np.array_split(rng.permutation(len(log)), 7)):
        write_lines(tmp_path / "logs" / f"{part}.jsonl", [log[place] for place in places])
    cut = build(tmp_path / "cut", input={"path": tmp_path / "logs"}, output=tables | {"shard_rows": 50}, **EVERYTHING)

    assert len(cut.manifest.shards_of("transitions", "train")) > 3
    assert contents(cut) == whole


@pytest.mark.engine
def test_the_worker_count_changes_nothing(tmp_path):
    log = random_log(np.random.default_rng(7), 200)
    for part in range(4):
        write_lines(tmp_path / "logs" / f"{part}.jsonl", log[part::4])
    spec = {"input": {"path": tmp_path / "logs"}, "output": {"tables": ["transitions", "episodes"], "shard_rows": 200}}
    one, three = (contents(build(tmp_path / str(workers), workers=workers, **spec, **EVERYTHING)) for workers in (1, 3))
    assert one == three


def test_the_seed_changes_the_order_and_nothing_else(tmp_path):
    log = random_log(np.random.default_rng(0))
    one, other = (build(tmp_path / str(seed), log, seed=seed).rows for seed in (0, 1))
    assert one == other
    assert list(one) != list(other)


@pytest.mark.parametrize("horizon", [None, 1000])
def test_an_episode_of_a_million_steps_has_the_right_values(tmp_path, horizon):
    steps, gamma = 1_000_000, 0.99999
    log = pa.table(
        {
            "mdp_id": np.zeros(steps, int),
            "sequence_number": np.arange(steps)[::-1],
            "action": np.zeros(steps, int),
            "reward": np.ones(steps),
        }
    )
    build(tmp_path, log, workers=1, columns={"state_features": None}, returns={"gamma": gamma, "horizon": horizon})
    rows = pq.read_table(tmp_path / "transitions", columns=["sequence_number", "episode_value"])
    summed = np.minimum(steps - rows["sequence_number"].to_numpy(), horizon or steps)
    assert len(rows) == steps
    np.testing.assert_allclose(rows["episode_value"], (1 - gamma**summed) / (1 - gamma), rtol=1e-6)


@seeded
@given(
    st.lists(
        st.tuples(st.floats(-1e3, 1e3), st.floats(0, 1), st.integers(1, 9), st.integers(0, 40)), min_size=1, max_size=40
    ),
    st.integers(0, 30),
)
def test_the_kernels_equal_plain_loops(steps, distance):
    rewards, discounts, gaps, lengths = map(np.array, zip(*steps, strict=True))
    remaining, clock = np.arange(len(steps))[::-1], np.cumsum(gaps)
    lengths = np.minimum(lengths, remaining + 1)

    def total(first, count):
        return sum(rewards[t] * np.prod(discounts[first:t]) for t in range(first, first + count))

    values = episode_values(rewards, discounts * (remaining > 0))
    sums, factors = window_sums(rewards, discounts, lengths)
    for t in range(len(steps)):
        assert (values[t], sums[t]) == pytest.approx((total(t, remaining[t] + 1), total(t, lengths[t])), abs=1e-9)
        assert factors[t] == pytest.approx(np.prod(discounts[t : t + lengths[t]]))
        assert steps_within(clock, remaining, distance)[t] == (clock[t:] - clock[t] < distance).sum()


@seeded
@given(st.lists(st.none() | st.lists(st.none() | st.text("ab\0", max_size=90), max_size=3), max_size=12))
def test_a_hash_follows_the_value_and_not_its_neighbours(values):
    array = pa.array(values, pa.list_(pa.string()))
    hashes = hash_values(array, 3).tolist()
    assert hashes == [hash_values(array.slice(at, 1), 3)[0] for at in range(len(values))]
    assert len(set(hashes)) == len(set(map(repr, values)))
