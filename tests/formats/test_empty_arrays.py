"""envlogger stores an empty array as a shape with no values."""

import numpy as np
import pytest

from rlprep.pipelines.codecs.damage import RaggedError
from rlprep.pipelines.formats.envlogger.values import _TYPES, stacked
from rlprep.pipelines.sources.episodic.trees import to_arrow


def record(*values):
    shape = _TYPES["Shape"](dimensions=[{"size": len(values)}]).SerializeToString()
    return _TYPES["Data"](datum={"shape": shape, "values": {"float32": values}}).SerializeToString()


def test_an_empty_array_is_a_value_like_any_other():
    empty = stacked([record(), record()])
    assert (empty.shape, empty.dtype, to_arrow(empty).to_pylist()) == ((2, 0), np.float32, [[], []])
    with pytest.raises(RaggedError, match=r"shape \[0\], and another \[1\]"):
        stacked([record(), record(1.0)])
