"""Random Arrow columns of nested types, and a log that passes them through a build."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LEAVES = ("f4", "u1", "i8", "?", "text", "view", "dictionary", "runs", "bytes")
NESTINGS = ("tensor", "tensor", "struct", "list", "large list", "list view", "map", "extension")


def random_column(rng, count, depth=3):
    """Every level is a slice of a longer array, as a reader's batches are."""
    skipped = int(rng.integers(3))
    kind = rng.choice(NESTINGS if depth and rng.random() < 0.85 else LEAVES)
    return _column(rng, count + skipped, kind, depth - 1).slice(skipped)


def _column(rng, count, kind, depth):
    if kind in LEAVES:
        return _leaf(rng, count, kind)
    if kind in ("tensor", "extension"):
        shape = rng.integers(1, 4, rng.integers(1, 3)).tolist()
        array = random_column(rng, count * int(np.prod(shape)), 0 if kind == "extension" else depth)
        for size in shape:
            array = pa.FixedSizeListArray.from_arrays(array, size)
        return array if kind == "tensor" else pa.ExtensionArray.from_storage(pa.opaque(array.type, "a", "b"), array)
    if kind == "struct":
        return pa.StructArray.from_arrays([random_column(rng, count, depth) for _ in "ab"], ["a", "b"])
    sizes = rng.integers(0, 3, count)
    offsets = np.append(0, np.cumsum(sizes))
    items = random_column(rng, int(offsets[-1]), depth)
    if kind == "map":
        return pa.MapArray.from_arrays(offsets, pa.array(map(str, range(len(items))), pa.string()), items)
    if kind == "list view":
        return pa.ListViewArray.from_arrays(offsets[-2::-1].astype("i4"), sizes[::-1].astype("i4"), items)
    return (pa.ListArray if kind == "list" else pa.LargeListArray).from_arrays(offsets, items)


def _leaf(rng, count, kind):
    numbers = rng.integers(0, 250, count)
    if len(kind) < 3:
        return pa.array(numbers % 2 == 0 if kind == "?" else numbers.astype(kind))
    text = pa.array([f"value number {each}" for each in numbers], pa.string())
    forms = {
        "text": lambda: text,
        "view": lambda: text.cast(pa.string_view()),
        "bytes": lambda: text.cast(pa.binary_view()),
        "dictionary": text.dictionary_encode,
        "runs": lambda: pc.run_end_encode(text),
    }
    return forms[kind]()


def as_stored(value):
    """A Python value as the dataset holds it, where a map is a list of key and value structs."""
    if isinstance(value, tuple):
        return {"key": value[0], "value": as_stored(value[1])}
    if isinstance(value, dict):
        return {name: as_stored(each) for name, each in value.items()}
    return [as_stored(each) for each in value] if isinstance(value, list) else value


def nested_log(seed, rows=240, length=8, columns=4):
    """A shuffled log with repeats and rows to filter, its spec, and each row's values by column. `row` numbers them."""
    rng = np.random.default_rng(seed)
    row = rng.permutation(rows)
    nested = {f"c{number}": random_column(rng, rows) for number in range(columns)}
    log = pa.table(
        {"mdp_id": row // length, "sequence_number": row % length, "action": row % 2, "reward": row, **nested}
    )
    log = log.append_column("kind", pa.array(np.where(row < length, "bot", "person")).cast(pa.string_view()))
    values = {name: dict(zip(row.tolist(), as_stored(each.to_pylist()), strict=True)) for name, each in nested.items()}
    spec = {
        "input": {"where": {"kind": "person"}},
        "columns": {"state_features": None, "observations": list(nested)[1:], "keep": list(nested)[:1]},
        "output": {"tables": ["transitions", "episodes"], "shard_rows": rows // 3},
    }
    return pa.concat_tables([log, log.slice(5, 20)]), spec, values


def assert_stored_as_logged(built, values, length=8):
    """Both tables hold, for each step, the values of the row whose number is its reward."""
    transitions, episodes = built.table(), built.table("episodes")
    for name, logged in values.items():
        assert len(transitions) == len(episodes) * length == len(logged) - length
        for row in transitions:
            assert row[name] == logged[row["reward"]]
            assert row.get(f"next_{name}", row[name]) == logged[row["reward"] + (row["not_terminal"] and name != "c0")]
        for episode in episodes:
            assert episode[name] == [logged[reward] for reward in episode["reward"]]
