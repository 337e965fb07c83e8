import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rlprep
from tests.formats.helpers import loaded, plain


def build(source, folder, images=None, **spec):
    """With both tables and no checks."""
    spec["input"] = {"path": source} | spec.get("input", {})
    spec["output"] = {"path": folder, "tables": ["transitions", "episodes"]} | spec.get("output", {})
    spec["output"] |= {"images": images} if images else {}
    return rlprep.build({"checks": {"enabled": False}} | spec, workers=1)


def flat(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix: tree}
    return {key: leaf for name in tree for key, leaf in flat(tree[name], f"{prefix}.{name}".lstrip(".")).items()}


def steps_of(folder):
    """Every column that has an entry for each step, by its dotted name, with the episodes end to end in order."""
    episodes = [(len(each), flat(plain(each.columns))) for each in loaded(folder)]
    names = [name for name, value in episodes[0][1].items() if np.ndim(value)]
    return {name: np.concatenate([np.asarray(own[name])[:steps] for steps, own in episodes]) for name in names}


def assert_equal(one, other):
    one, other = flat(plain(one)), flat(plain(other))
    assert list(one) == list(other)
    for name in one:
        if getattr(one[name], "dtype", None) == np.dtype(object) and isinstance(one[name].flat[0], np.ndarray):
            for mine, theirs in zip(one[name], other[name], strict=True):
                np.testing.assert_array_equal(mine, theirs, name, strict=True)
        else:
            np.testing.assert_array_equal(one[name], other[name], name, strict=True)


def distance(one, other):
    """The largest mean difference between two frames at one place."""
    return np.abs(one.astype(float) - other).mean(axis=(1, 2, 3)).max()


def copied(source, folder):
    return shutil.copytree(source, folder, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("expected.*"))


def edit_json(path, change):
    stored = json.loads(path.read_text())
    change(stored)
    path.write_text(json.dumps(stored))


def edit_table(path, **columns):
    """Each change is a function of the column's values. A dot in a name is written as two underscores."""
    table = pq.read_table(path)
    for name, change in columns.items():
        at = table.schema.get_field_index(name.replace("__", "."))
        table = table.set_column(at, table.field(at), pa.array(change(table[at].to_pylist()), table.field(at).type))
    pq.write_table(table, path)


def write_video(path, frames, fps, codec, options, without=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, options=options)
        stream.height, stream.width = frames[0].shape[:2]
        for at, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = at
            container.mux([] if at in without else stream.encode(frame))
        container.mux(stream.encode())


def played(path):
    """A video's frames as any player gets them, from start to end."""
    with av.open(str(path)) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
