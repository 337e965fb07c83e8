"""The same steps in each shape that a text log may have. Usage: python -m benchmarks.text_logs NAME DIR [STEPS]

Each function writes one seeded log into a folder and returns the flags that `rlprep build` needs for it.
"""

import base64
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

EPISODE_STEPS, FEATURES = 50, 8
STEPS = 2_000_000


def flat_json(ending: bytes, folder: Path, steps: int) -> list[str]:
    with (folder / "log.json").open("wb") as file:
        for episode in _episodes(steps):
            file.writelines(orjson.dumps({"mdp_id": episode["mdp_id"]} | step) + ending for step in episode["steps"])
    return []


def nested_json(folder: Path, steps: int) -> list[str]:
    with (folder / "log.json").open("wb") as file:
        file.writelines(orjson.dumps(episode) + b"\n" for episode in _episodes(steps))
    return ["--set=input.unnest=steps"]


def nested_parquet(folder: Path, steps: int) -> list[str]:
    pq.write_table(pa.Table.from_pylist(list(_episodes(steps))), folder / "log.parquet", row_group_size=2000)
    return ["--set=input.unnest=steps"]


def wide_csv(decimal: str, folder: Path, steps: int, columns: int = 2000) -> list[str]:
    """Write as many feature values as the other logs have, in few rows."""
    rng = np.random.default_rng(1)
    with (folder / "log.csv").open("w") as file:
        file.write(";".join(["action", "reward", *(f"f{number}" for number in range(columns))]) + "\n")
        for _ in range(steps * FEATURES // columns):
            file.write(";".join(["1", "1", *map("{:.4f}".format, rng.random(columns))]).replace(".", decimal) + "\n")
    return ["--set=columns.mdp_id=null", "--set=columns.state_features=f*"]


def dsjson(folder: Path, steps: int) -> list[str]:
    """Write a tenth as many decisions, each among ten candidates."""
    items = [{"_tag": f"item{n}", "i": {"id": f"item{n}"}, "j": [{"price": n + 1.5}]} for n in range(10)]
    with (folder / "log.json").open("wb") as file:
        for episode in _episodes(steps // 10):
            for step in episode["steps"]:
                label = {"_label_cost": -step["reward"], "_label_probability": 0.1, "_labelIndex": step["action"]}
                event = {"EventId": f"{episode['mdp_id']}-{step['sequence_number']}", "a": list(range(1, 11))}
                context = {"User": step["state_features"], "_multi": items}
                file.write(orjson.dumps(label | event | {"c": context}) + b"\n")
    return []


def rllib_packed(folder: Path, steps: int) -> list[str]:
    """Write RLlib's tabular Parquet, with each observation as a compressed pickle."""
    rng, place = np.random.default_rng(1), np.arange(steps)
    pickles = (pickle.dumps(row, 5) for row in rng.random((steps + 1, FEATURES), np.float32))
    packed = pa.array(base64.b64encode(_lz4(each)).decode() for each in pickles)
    columns = {"eps_id": pa.array(place // EPISODE_STEPS).cast(pa.string()), "obs": packed[:-1], "new_obs": packed[1:]}
    table = pa.table(columns | {"actions": rng.integers(4, size=steps), "rewards": rng.random(steps)})
    pq.write_table(table, folder / "log.parquet", row_group_size=50_000)
    return []


def _lz4(data: bytes) -> bytes:
    return bytes(pa.compress(data, "lz4", asbytes=True))


def _episodes(steps: int) -> Iterator[dict[str, Any]]:
    rng, names = np.random.default_rng(1), [f"f{number}" for number in range(FEATURES)]
    for number in range(steps // EPISODE_STEPS):
        states = rng.random((EPISODE_STEPS, FEATURES)).round(4).tolist()
        own = [
            {
                "sequence_number": t,
                "state_features": dict(zip(names, state, strict=True)),
                "action": t % 4,
                "reward": 1.0,
            }
            for t, state in enumerate(states)
        ]
        yield {"mdp_id": f"e{number}", "steps": own}


LOGS: dict[str, Callable[[Path, int], list[str]]] = {
    "JSON lines": partial(flat_json, b"\n"),
    "JSON with no line breaks": partial(flat_json, b""),
    "nested steps, JSON": nested_json,
    "nested steps, Parquet": nested_parquet,
    "wide CSV, decimal points": partial(wide_csv, "."),
    "wide CSV, decimal commas": partial(wide_csv, ","),
    "dsjson": dsjson,
    "RLlib, packed observations": rllib_packed,
}

if __name__ == "__main__":
    (target := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    print(*LOGS[sys.argv[1]](target, int(sys.argv[3]) if sys.argv[3:] else STEPS))
