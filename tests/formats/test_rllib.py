"""RLlib's offline data gives the episodes that RLlib itself reads, and no pickle in it is run."""

import base64
import json
import pickle
from pathlib import Path

import msgpack
import numpy as np
import pyarrow as pa
import pytest

from rlprep.pipelines.formats.rllib import steps, tabular
from rlprep.pipelines.formats.rllib.packed import unpacked
from rlprep.pipelines.sources import lines, parquet
from tests.logs import as_lines, refused
from tests.sources.test_sources import as_parquet

SETS = ["json_cartpole_plain", "json_pendulum_lz4", "parquet_cartpole_episodes", "parquet_cartpole_lz4",
        "parquet_pendulum_plain"]  # fmt: skip


def packed(value):
    return base64.b64encode(pa.compress(pickle.dumps(value, 5), "lz4", asbytes=True)).decode()


def batch(episode=1, first=0, count=2, **more):
    times = list(range(first, first + count))
    states = {"obs": [[float(t)] for t in times], "new_obs": [[t + 1.0] for t in times]}
    own = {"eps_id": [episode] * count, "t": times, "actions": [0] * count, "rewards": [1.0] * count}
    return {"type": "SampleBatch"} | states | own | {"terminateds": [False] * count} | more


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("name", SETS)
def test_the_corpus_agrees_with_rllib(build, corpus, monkeypatch, name, small):
    for module, size in (
        (lines, "SPLIT_BYTES"),
        (parquet, "CHUNK_BYTES"),
        (steps, "CHUNK_BYTES"),
        (tabular, "CHUNK_BYTES"),
    ):
        monkeypatch.setattr(module, size, (5000 if module is lines else 300) if small else getattr(module, size))
    expected = json.loads((corpus / "rllib" / name / "expected.json").read_text())
    built = build(
        corpus / "rllib" / name / "data", returns={"gamma": 1}, output={"tables": ["transitions", "episodes"]}
    )
    assert built.ledger["read"] == built.ledger["published"] == expected["total_rows"]
    assert built.type_of("observation").value_type == pa.from_numpy_dtype(expected["observation_spec"]["dtype"])
    every = built.rows
    for episode in expected["episodes"]:
        rows = [row for row in every if row["mdp_id"] == str(episode["eps_id"])]
        first, last = rows[0], rows[-1]
        assert [row["sequence_number"] for row in rows] == list(range(episode["transitions"]))
        assert (last["terminated"], last["truncated"]) == (episode["terminated"], not episode["terminated"])
        assert first["observation"] == first["state_features"] == episode["first_observation"]
        assert last["next_observation"] == last["next_state_features"] == episode["last_observation"]
        assert (first["action"], last["action"]) == (episode["first_action"], episode["last_action"])
        assert first["episode_value"] == pytest.approx(episode["reward_sum"], rel=1e-5)
        assert np.log([row["action_probability"] for row in rows]).sum() == pytest.approx(episode["action_logp_sum"])


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f2", "f8", "bool"])
def test_packed_arrays_read_as_pickle_reads_them(dtype):
    base = np.arange(24).reshape(2, 3, 4).astype(dtype)
    frozen = base.copy()
    frozen.flags.writeable = False
    arrays = [base, base[::-1].copy(), base.reshape(4, 3, 2), np.asfortranarray(base), base, frozen, base[:0].copy()]
    for read, array in zip(unpacked(map(packed, arrays)), arrays, strict=True):
        assert (read.dtype, read.shape, read.tolist()) == (array.dtype, array.shape, array.tolist())


def test_no_pickle_is_run(build, write, tmp_path):
    trap = Touch(tmp_path / "ran")
    with refused('line 1: "obs" cannot be read.*pickles are never run'):
        build(write("a.json", as_lines([batch(obs=packed(trap))])))
    columns = {"eps_id": ["e"], "obs": [[0.5]], "new_obs": [[0.5]], "actions": [0], "rewards": [1.0]}
    with refused('row 1: "obs" .*pickles are never run'):
        build(write("b.parquet", as_parquet(pa.table(columns | {"obs": [packed(np.array([trap]))]}))))
    with refused("row 1: .*pickles are never run"):
        build(write("c.parquet", as_parquet(tensors(pa.table(columns), pickle.dumps(trap)))))
    objects = {b"nd": True, b"type": "|O", b"kind": b"O", b"shape": [1], b"data": pickle.dumps(trap)}
    assert build(write("d.parquet", items(state(infos={"data": [{"x": objects}] * 3}))))["info"] == ['{"x":null}'] * 2
    with refused("row 1: the episode cannot be read.*other than arrays of numbers"):
        build(write("e.parquet", items(state(observations={"data": [objects] * 3}))))
    assert not trap.path.exists()


def tensors(table, shape):
    metadata = {b"ARROW:extension:name": b"ray.data.arrow_tensor_v2", b"ARROW:extension:metadata": shape}
    return table.cast(
        pa.schema([each.with_metadata(metadata) if "obs" in each.name else each for each in table.schema])
    )


@pytest.mark.parametrize("shape", [b"[2, 2]", pickle.dumps((2, 2), 5)])
def test_images_keep_their_shape_and_the_final_one(build, write, shape):
    states = {"obs": [[0, 1, 2, 3], [1, 1, 1, 1]], "new_obs": [[1, 1, 1, 1], [4, 5, 6, 7]]}
    table = pa.table({"eps_id": ["e", "e"], "actions": [0, 1], "rewards": [1.0, 2.0]} | states)
    built = build(write("log.parquet", as_parquet(tensors(table, shape))))
    assert (built["next_observation"], built["truncated"]) == ([[[1, 1], [1, 1]], [[4, 5], [6, 7]]], [False, True])


def state(**more):
    buffers = {"observations": [0.0, 1.0, 2.0], "actions": [0, 1], "rewards": [1.0, 2.0]}
    flags = {"is_terminated": False, "is_truncated": False, "t_started": 0}
    return {"id_": "e"} | {name: {"data": data, "lookback": 0} for name, data in buffers.items()} | flags | more


def items(*states):
    return as_parquet(pa.table({"item": list(map(msgpack.packb, states))}))


def test_the_parts_of_an_episode_join_without_their_lookback(build, write):
    buffers = {"observations": [1.0, 2.0, 3.0], "actions": [1, 0], "rewards": [2.0, 4.0]}
    second = state(
        t_started=2, is_terminated=True, **{key: {"data": data, "lookback": 1} for key, data in buffers.items()}
    )
    built = build(write("log.parquet", items(second, state())))
    assert (built["reward"], built["next_state_features"]) == ([1, 2, 4], [[1], [2], [3]])
    assert built["terminated"] == [False, False, True]


def test_agents_have_episodes_of_their_own_and_dones_is_split_by_the_info(build, write):
    def old(agent, info):
        own = batch(dones=[False, True], infos=[{}, info], agent_index=[agent] * 2)
        return {key: value for key, value in own.items() if key != "terminateds"}

    policies = {"default_policy": old(0, {}), "rival": old(1, {"TimeLimit.truncated": True})}
    write("trial/params.json", '{\n  "env": "chess"\n}')
    built = build(
        write("trial/output-0.json", as_lines([{"type": "MultiAgentBatch", "policy_batches": policies}])).parent
    )
    assert (built["mdp_id"], built["terminated"]) == (["1", "1", "1/1/rival", "1/1/rival"], [False, True, False, False])
    assert "not rllib" in built.notices


def test_a_cut_last_line_is_counted_and_a_damaged_batch_stops_the_build(build, write):
    whole, cut = as_lines([batch()]), as_lines([batch(first=2)])[:50]
    assert build(write("cut.json", whole + cut)).faults == [("unreadable", 2)]
    with refused("line 2 is not JSON, so episodes would lack its steps"):
        build(write("hole.json", whole + cut + "\n" + as_lines([batch(first=4)])))
    with refused("b.json, line 1 is not JSON"):
        build([write("a.json", whole), write("b.json", "\t" + cut[9:] + "\n" + whole)])
    assert build(write("sorted.json", json.dumps([batch()], sort_keys=True)))["reward"] == [1, 1]
    with refused("line 1: the batch cannot be read"):
        build(write("short.json", as_lines([batch(rewards=[1.0])])))


def test_a_spec_that_names_its_own_action_reads_the_columns_as_logged(build, write):
    columns = {name: cells for name, cells in batch(first=5).items() if name != "type"}
    roles = {
        "mdp_id": "eps_id",
        "sequence_number": "t",
        "state_features": "obs",
        "action": "actions",
        "reward": "rewards",
    }
    assert build(write("log.parquet", as_parquet(pa.table(columns))), columns=roles)["sequence_number"] == [5, 6]
    ordinary = pa.table({"item": ["a"], "eps_id": [1], "action": [0], "reward": [1.0]})
    assert build(write("own.parquet", as_parquet(ordinary)), columns={"mdp_id": None, "state_features": "item"})[
        "reward"
    ] == [1]
