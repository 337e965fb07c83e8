import json
import os
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import jsonpickle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as nps

from rlprep.errors import InputError
from rlprep.infos import decode_info, encode_info

quick = settings(max_examples=80, derandomize=True, deadline=None, database=None)

DTYPES = st.sampled_from(["?", "u1", "i2", ">i4", "i8", "u8", "f2", "f4", "f8", "c8", "U3", "S2", "M8[ms]", "m8[s]"])
ARRAYS = DTYPES.flatmap(lambda dtype: nps.arrays(dtype, nps.array_shapes(min_dims=0, min_side=0, max_side=3)))
SCALARS = DTYPES.flatmap(lambda dtype: nps.arrays(dtype, 1)).map(lambda array: array[0])
KEYS = st.text(max_size=3) | st.sampled_from(["py/tuple", "json://1", None, (1, "a")]) | st.integers(-3, 3)
ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.binary(max_size=4)
VALUES = st.recursive(
    ATOMS | ARRAYS | SCALARS | st.sets(st.integers(0, 9)) | st.frozensets(st.text(max_size=2), max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


def exact(value):
    """A form that is equal only for equal types and values."""
    if isinstance(value, np.ndarray | np.generic):
        native = np.asarray(value).astype(value.dtype.newbyteorder("="))
        return type(value), native.dtype, native.shape, native.tolist() if native.dtype == object else native.tobytes()
    if isinstance(value, dict):
        return type(value), {key: exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    return type(value), repr(value) if isinstance(value, float) else value


class Touch:
    """Restoring it creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return touch, (self.path,)


def touch(path):
    Path(path).touch()
    return "restored"


@quick
@given(VALUES)
def test_numpy_values_and_plain_containers_come_back_exactly(value):
    text = encode_info({"value": value})
    assert exact(decode_info(text)["value"]) == exact(value)
    assert exact(decode_info(text, trust=True)["value"]) == exact(value)


@quick
@given(VALUES)
def test_reads_what_jsonpickle_writes(value):
    text = jsonpickle.encode({"value": value, "again": [value]}, keys=True)
    assert exact(decode_info(text)) == exact(jsonpickle.decode(text, keys=True))


@pytest.mark.parametrize(
    "value",
    [
        np.asfortranarray(np.arange(6).reshape(2, 3)),
        np.arange(10)[::3],
        np.array([(1, 2.5)], dtype=[("a", "i4"), ("b", "f8")]),
        np.array([1, "a", None], dtype=object),
        OrderedDict(b=np.float32(1), a=2),
    ],
)
def test_unusual_values(value):
    assert exact(decode_info(encode_info({"value": value}))["value"]) == exact(value)


def test_plain_json_stays_plain():
    info = {"lives": 3, "seen": [1.5, None, "py/x"], "TimeLimit.truncated": True}
    assert json.loads(encode_info(info)) == decode_info(encode_info(info)) == info


def test_equal_values_give_equal_text_in_any_process():
    shared = np.arange(3)
    assert encode_info({"a": shared, "b": shared}) == encode_info({"b": shared.copy(), "a": shared.copy()})
    code = "from rlprep.infos import encode_info; print(encode_info({'tags': set('abcdefgh')}))"
    printed = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": "1"})
    assert printed.decode().strip() == encode_info({"tags": set("abcdefgh")})


def test_code_runs_only_when_trusted(tmp_path):
    mark = tmp_path / "ran"
    text = encode_info({"object": Touch(str(mark)), "score": np.float32(2)})
    safe = decode_info(text)
    assert not mark.exists()
    assert safe["object"] == json.loads(text)["object"]
    assert exact(safe["score"]) == exact(np.float32(2))
    assert decode_info(text, trust=True)["object"] == "restored"
    assert mark.exists()


def test_bytes_are_never_taken_for_object_pointers():
    stored = json.loads(encode_info(np.array([1], dtype="i8")).replace('"i8"', '"O8"'))
    assert decode_info(json.dumps(stored)) == stored


def test_text_that_is_not_json_is_quoted():
    with pytest.raises(InputError, match=r"'\{lives' cannot be decoded.*\nLog it as JSON"):
        decode_info("{lives")
