"""An .npz or HDF5 file of no known layout is a plain log, in which each array is a column."""

import random
import tracemalloc

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest

from rlprep import InputError
from tests.formats.helpers import notices_of, open_source, rows_of
from tests.formats.test_sources import Bomb
from tests.formats.writers import write_hdf5
from tests.support import build

COLUMNS = {"mdp_id": "_file", "sequence_number": "_row", "state_features": "obs", "action": "act", "reward": "rew"}
BY_ENV = {"input": {"env_axis": True}, "columns": {"mdp_id": ["_file", "_env"]}}


def write_chunked(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, chunks=(7, *array.shape[1:]), maxshape=(None, *array.shape[1:]))


def turned(arrays, change):
    return {name: change(array) for name, array in arrays.items()}


WRITERS = {
    "plain.npz": lambda path, arrays: np.savez(path, **arrays),
    "packed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "fortran.npz": lambda path, arrays: np.savez_compressed(path, **turned(arrays, np.asfortranarray)),
    "big.npz": lambda path, arrays: np.savez(path, **turned(arrays, lambda a: a.astype(a.dtype.newbyteorder(">")))),
    "plain.h5": write_hdf5,
    "big.hdf5": lambda path, arrays: write_hdf5(path, turned(arrays, lambda a: a.astype(a.dtype.newbyteorder(">")))),
    "chunked.h5": write_chunked,
}
both = pytest.mark.parametrize("name", ["plain.npz", "plain.h5"])


def save(folder, name, arrays):
    folder.mkdir(exist_ok=True)
    WRITERS[name](folder / name, arrays)
    return folder / name


def rollout(steps, *envs, extra=0, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "obs": rng.normal(size=(steps + extra, *envs, 3)).astype("f4"),
        "act": rng.integers(3, size=(steps, *envs)),
        "rew": rng.integers(9, size=(steps, *envs)).astype("f4"),
    }


def built(path, out, columns=(), **spec):
    spec["input"] = {"path": path} | spec.get("input", {})
    return build(out, columns=COLUMNS | dict(columns), checks={"enabled": False}, workers=1, **spec)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("rlprep.pipelines.formats.arrays.reader.CHUNK_BYTES", 200)
    monkeypatch.setattr("rlprep.pipelines.formats.arrays.reader.SPLIT_BYTES", 1000)


@pytest.mark.parametrize("envs", [(), (3,)])
@pytest.mark.parametrize("name", WRITERS)
def test_every_way_of_saving_gives_the_same_steps(tmp_path, small_parts, name, envs):
    arrays = rollout(50, *envs, extra=1)
    path = save(tmp_path / "logs", name, arrays)
    result = built(path, tmp_path / "out", **BY_ENV if envs else {})
    by_env = {key: np.moveaxis(array, 1, 0) if envs else array[None] for key, array in arrays.items()}
    assert result.column("state_features") == by_env["obs"][:, :-1].reshape(-1, 3).tolist()
    assert result.column("next_state_features") == by_env["obs"][:, 1:].reshape(-1, 3).tolist()
    assert result.column("action") == by_env["act"].ravel().tolist()
    assert result.column("reward") == by_env["rew"].ravel().tolist()
    assert result.column("sequence_number") == list(range(50)) * len(by_env["obs"])
    assert result.result.ledger["closing"] == len(by_env["obs"])
    is_shared = len(open_source(path, input={"env_axis": bool(envs)}).input_splits) > 1
    assert is_shared == (name not in ("packed.npz", "fortran.npz"))


def test_a_folder_of_files_gives_an_episode_for_each(tmp_path):
    for number, name in enumerate(WRITERS):
        save(tmp_path / "logs", name, rollout(4 + number))
    ids = built(tmp_path / "logs", tmp_path / "out").column("mdp_id")
    assert [ids.count(name) for name in WRITERS] == list(range(4, 4 + len(WRITERS)))


def test_groups_are_structs_and_only_the_named_parts_are_read(tmp_path):
    arrays = rollout(5, extra=1)
    path = write_hdf5(
        tmp_path / "log.h5",
        {"obs/arm": arrays["obs"], "act/x": arrays["rew"] / 2, "act/y": arrays["rew"] + 0.5, "rew": arrays["rew"]},
    )
    with h5py.File(path, "a") as file:  # reading this one fails
        file.create_dataset("obs/camera", (6, 10**5, 10**5), "u1", chunks=(1, 10, 10))
    result = built(path, tmp_path / "out", {"state_features": "obs.arm"})
    assert result.manifest.actions == ["x", "y"] and result.result.ledger["closing"] == 1
    assert result.column("next_state_features") == arrays["obs"][1:].tolist()
    with pytest.raises(InputError, match=r"claims an array|over the limit"):
        built(path, tmp_path / "out")


@both
@pytest.mark.parametrize("numbers", [np.arange(4) * 10, np.arange(4.0), np.arange(252, 256).astype("u1")])
def test_a_closing_row_stays_with_a_logged_id_and_number(tmp_path, name, numbers):
    arrays = rollout(4, extra=1) | {"run": np.full(4, 7), "t": numbers, "arm": np.ones(4, int)}
    columns, where = {"mdp_id": "run", "sequence_number": "t"}, {"where": {"arm": [1]}}
    result = built(save(tmp_path, name, arrays), tmp_path / "out", columns, input=where)
    assert result.column("next_state_features") == arrays["obs"][1:].tolist()
    assert result.column("time_diff")[-1] == 1


def test_an_action_beside_the_last_observation_is_not_a_step(tmp_path):
    path = save(tmp_path, "plain.npz", rollout(5) | {"rew": np.ones(4)})
    assert built(path, tmp_path / "out").column("reward") == [1] * 4


@both
def test_one_value_for_each_step_may_have_an_axis_of_its_own(tmp_path, name):
    arrays = rollout(4) | {"done": np.arange(4) == 3}
    tall = {key: array.reshape(4, -1)[:, :1] for key, array in arrays.items()}
    result = built(save(tmp_path, name, tall), tmp_path / "out", {"terminated": "done"})
    assert result.column("action") == arrays["act"].tolist() and result.column("terminated")[-1]
    assert result.features["vector_widths"] == {"state_features": 1}


def test_text_times_and_records(tmp_path):
    record = np.array([(1, (2.0, 3.0)), (4, (5.0, 6.0))], [("a", ">i4"), ("b", "f4", 2)])
    days = np.array(["2026-03-01", "2026-03-02"], "M8[D]")
    np.savez(tmp_path / "a.npz", u=np.array(["é", "bc"], ">U2"), s=[b"a", b"bc"], r=record, t=days, h=np.ones(2, "f2"))
    first = rows_of(tmp_path / "a.npz").to_pylist()[0]
    assert first == {"u": "é", "s": "a", "r": {"a": 1, "b": [2, 3]}, "t": pd.Timestamp("2026-03-01"), "h": 1}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["u"], file["s"], file["r"] = ["é", "bc"], np.array([b"a", b"bc"]), record
        ragged = file.create_dataset("v", (2,), h5py.vlen_dtype(np.dtype("i4")))
        ragged[0], ragged[1] = [1, 2], [3]
    assert rows_of(tmp_path / "a.h5").to_pylist()[0] == {"u": "é", "s": "a", "r": {"a": 1, "b": [2, 3]}, "v": [1, 2]}


@both
def test_what_is_not_read_is_named_and_refused_only_if_needed(tmp_path, name):
    others = {"discount": 0.9, "z": np.zeros(6, complex)} | {f"w{number}": np.zeros(64) for number in range(5)}
    path = save(tmp_path, name, rollout(6) | others)
    notices = " ".join(built(path, tmp_path / "out").result.notices)
    assert all(each in notices for each in ("discount (a single value)", "w0 (of another length)", "z (of type"))
    with pytest.raises(InputError, match=r'"w0" in .* is of another length: its shape is \[64\].*\[6\]'):
        built(path, tmp_path / "out", {"keep": ["w0"]})


def test_objects_are_never_unpickled(tmp_path):
    path = save(tmp_path, "plain.npz", rollout(1) | {"info": np.array([Bomb(tmp_path / "exploded")])})
    assert "info (pickled)" in notices_of(path)
    assert len(built(path, tmp_path / "out").table()) == 1
    with pytest.raises(InputError, match=r'"info" in .* pickled'):
        built(path, tmp_path / "out", {"info": "info"})
    assert not (tmp_path / "exploded").exists()


def test_an_array_with_no_axis_of_environments_is_repeated_for_each(tmp_path):
    path = save(tmp_path, "plain.npz", rollout(2, 3) | {"clock": [5, 6], "loss": np.zeros((2, 4))})
    rows = rows_of(path, input={"env_axis": True}).to_pydict()
    assert (rows["clock"], rows["_row"], rows["_env"]) == ([5, 5, 5, 6, 6, 6], [0, 0, 0, 1, 1, 1], [0, 1, 2] * 2)
    assert "loss (of another width)" in notices_of(path, input={"env_axis": True})


def test_mistakes_about_the_axis_of_environments_name_the_key(tmp_path):
    arrays = rollout(6, 4)
    named = {"observations": arrays["obs"], "actions": arrays["act"], "rewards": arrays["rew"]}
    path = write_hdf5(tmp_path / "a.hdf5", named | dict.fromkeys(["terminals", "timeouts"], np.zeros((6, 4), bool)))
    for keys in ({}, {"format": "d4rl"}):
        with pytest.raises(InputError, match=r"input\.env_axis: true"):
            build(tmp_path / "out", input={"path": path} | keys)
    with pytest.raises(InputError, match=r"\[_file, _env\]"):
        built(save(tmp_path, "plain.npz", arrays), tmp_path / "out", input={"env_axis": True})
    with pytest.raises(InputError, match=r"Remove input\.env_axis"):
        built(save(tmp_path, "plain.npz", rollout(6)), tmp_path / "out", **BY_ENV)
    with pytest.raises(InputError, match="_row 2 of _env 1"):
        flags = {"done": np.arange(24).reshape(6, 4) // 9 * 2}
        columns = BY_ENV["columns"] | {"terminated": "done"}
        built(save(tmp_path, "plain.npz", arrays | flags), tmp_path / "out", columns, input={"env_axis": True})


def test_familiar_names_alone_make_no_known_layout(tmp_path):
    arrays = rollout(4)
    flat = {"observations": arrays["obs"], "actions": arrays["act"], "terminals": np.arange(4) == 3}
    flat["timeouts"] = np.zeros(4, bool)
    path = write_hdf5(tmp_path / "a.h5", flat)
    assert open_source(path, columns={"state_features": "observation"}).format == "d4rl"
    assert open_source(path, columns={"action": "actions"}).format == "hdf5"
    assert open_source(path, input={"format": "hdf5"}).format == "hdf5"
    for old, new in (("terminals", "dones"), ("timeouts", "truncations")):
        write_hdf5(path, {new if key == old else key: array for key, array in flat.items()})
        assert open_source(path).format == "hdf5"
    assert open_source(write_hdf5(path, flat | {"observations": np.zeros((5, 3))})).format == "hdf5"
    assert open_source(save(tmp_path, "plain.npz", {"obs": arrays["obs"], "acts": arrays["act"]})).format == "npz"


def test_arrays_among_other_logs_are_read_if_they_hold_steps(tmp_path):
    save(tmp_path / "logs", "plain.npz", {"act": [0, 1], "rew": [1, 1], "obs": [1.0, 2.0]})
    save(tmp_path / "logs", "plain.h5", {"weights": np.zeros(3)})
    (tmp_path / "logs" / "more.csv").write_text("obs,act,rew\n3,1,1\n")
    result = built(tmp_path / "logs", tmp_path / "out")
    assert result.column("state_features") == [[3], [1], [2]] and "plain.h5" in " ".join(result.result.notices)


@pytest.mark.parametrize("name", ["plain.npz", "fortran.npz"])
def test_damage_is_named(tmp_path, name):
    path = save(tmp_path, name, rollout(2000))
    data = path.read_bytes()
    for at in random.Random(0).sample(range(300, len(data) // 2), 5):
        for changed in (data[:at], data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]):
            path.write_bytes(changed)
            with pytest.raises(InputError, match=f"{name}.* cut off or corrupt"):
                rows_of(path)


@pytest.mark.parametrize("name", ["packed.npz", "fortran.npz", "plain.h5"])
def test_a_file_is_never_whole_in_memory(tmp_path, monkeypatch, name):
    monkeypatch.setattr("rlprep.pipelines.formats.arrays.reader.CHUNK_BYTES", 1 << 16)
    monkeypatch.setattr("rlprep.pipelines.formats.arrays.npz._COPY_BYTES", 1 << 16)
    (input_split,) = open_source(save(tmp_path, name, {"obs": np.zeros((100_000, 8))})).input_splits
    tracemalloc.start()
    rows = sum(len(chunk.rows) for chunk in input_split.chunks(lambda _: True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 100_000 and peak < 1 << 20


def test_a_vector_rollout_that_stops_at_any_step_keeps_the_returns_of_its_episodes(tmp_path):
    """Each of the 12 environments stops at its own place: within an episode, at its end, or on the false step."""
    envs = gymnasium.make_vec("CartPole-v1", 12, vectorization_mode="sync", max_episode_steps=12)
    envs.action_space.seed(0)
    observations, steps = [envs.reset(seed=0)[0]], []
    for _ in range(25):
        observation, *outcome, _ = envs.step(action := envs.action_space.sample())
        observations.append(observation)
        steps.append((action, *outcome))
    names = ("act", "rew", "terminated", "truncated")
    lone = 0
    for count in (23, 24, 25):
        arrays = dict(zip(names, map(np.array, zip(*steps[:count], strict=True)), strict=True))
        path = save(tmp_path, "plain.npz", arrays | {"obs": observations[: count + 1]})
        result = built(path, tmp_path / "out", **BY_ENV, episodes={"cut": {"flags": True}, "autoreset": True})
        assert sum(result.column("reward")) == arrays["rew"].sum() == result.result.ledger["published"]
        only_reset = (arrays["terminated"] | arrays["truncated"])[-2].sum()
        assert result.result.ledger["quarantined"] == result.result.quarantine.get("missing_action", 0) == only_reset
        lone += only_reset
    assert lone


@pytest.mark.parametrize("parent", ["", "data/"])
@pytest.mark.parametrize("count", [1, 12])
def test_a_group_for_each_episode(tmp_path, parent, count):
    with h5py.File(path := tmp_path / "log.h5", "w") as file:
        for number in range(count):
            group = file.create_group(f"{parent}run_{number}")
            group["obs"] = np.arange(number + 2.0)[:, None] + 100 * number
            group["act"], group["rew"] = np.zeros(number + 1, "i4" if number % 5 else "i8"), np.ones(number + 1)
        file["mean"] = np.zeros(3) if count > 1 else 0
    result = built(path, tmp_path / "out", columns={"mdp_id": ["_file", "_group"]})
    steps = [(f"log.h5|{parent}run_{n}", [100 * n + t + 1]) for n in range(count) for t in range(n + 1)]
    assert sorted(zip(result.column("mdp_id"), result.column("next_state_features"), strict=True)) == sorted(steps)
    assert (result.result.ledger["read"], result.result.ledger["closing"]) == (len(steps) + count, count)
    assert "outside the groups of steps are not read: mean" in "".join(result.result.notices)

    if count > 1:
        with h5py.File(path, "a") as file:
            del file[f"{parent}run_7/act"]
        with pytest.raises(InputError, match='no column "act"'):
            built(path, tmp_path / "lost", columns={"mdp_id": ["_file", "_group"]})

    named = {
        role: f"{parent.replace('/', '.')}run_0.{COLUMNS[role]}" for role in ("state_features", "action", "reward")
    }
    assert built(path, tmp_path / "one", columns=named).column("next_state_features") == [[1]]
