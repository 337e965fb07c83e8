"""The shortcuts for many columns and for small keys must give what decoding one at a time gives."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlprep.pipelines.decode.columns import CellError, Columns
from rlprep.pipelines.decode.features import FeatureDecoder
from rlprep.pipelines.decode.labels import Labels
from rlprep.pipelines.decode.layout import FeatureColumns, FeatureKinds
from rlprep.pipelines.decode.stacks import number_stacks
from rlprep.pipelines.decode.vocabulary import Vocabulary
from rlprep.pipelines.kernels.packed import unpack

COMMAS = st.sampled_from(["0,125", "-1,5", "2", "1,234", "1234,567", "1,5E3", "", "1.234", "1,2,3", "NA"])
ODD = ["", "NA", "nan", "\\N", "007", "1,5", "1,234", "1.234", " 2", "+3", "true", "tensor(0.5)", "high", "16777217"]
CELLS = st.sampled_from(["0", "1.5", "-2e3", "inf"] * 8 + ODD)
TEXT = st.one_of(st.lists(cells, min_size=3, max_size=3) for cells in (CELLS, COMMAS)).map(pa.array)
TYPED = st.builds(
    lambda values, kind: pa.array(values, pa.int64()).cast(kind, safe=False),
    st.lists(st.sampled_from([None, 0, 1, 2**24 + 1]), min_size=3, max_size=3),
    st.sampled_from([pa.int64(), pa.uint32(), pa.float32(), pa.float64(), pa.bool_(), pa.string()]),
)


def decoded(columns, kinds, decimal):
    decoder = FeatureDecoder(kinds, Vocabulary(), decimal)
    try:
        counts, entries = unpack(decoder.role(columns, FeatureColumns("columns", ["*"], ["*"]), ()))
    except CellError as error:
        return error.row, str(error)
    named = [(decoder.vocabulary.tokens[key], value) for key, value in entries.tolist()]
    rows = [dict(named[stop - count : stop]) for count, stop in zip(counts, counts.cumsum(), strict=True)]
    return rows, counts.tolist(), decoder.met_numeric, decoder.met_text, decoder.rounded


@settings(max_examples=60, deadline=None)
@given(st.data(), st.booleans(), st.sampled_from([None, ",", "."]))
def test_columns_decode_together_as_they_do_alone(data, untyped, decimal):
    table = pa.table({name: data.draw(TEXT if untyped else TYPED) for name in "abcde"})
    kinds, alone = FeatureKinds(text=["e"], numeric=["a", "c"]), Columns(table, untyped)
    alone.stacked = lambda _: ()
    assert decoded(Columns(table, untyped), kinds, decimal) == decoded(alone, kinds, decimal)


def test_only_the_odd_columns_are_left_out_of_a_stack():
    table = pa.table(
        {"a": ["1", "NA"], "word": ["1", "x"], "comma": ["1,500", "2"], "code": ["07", "1"], "b": ["07", ""]}
    )
    (stack,) = number_stacks(Columns(table, True), table.column_names, None, frozenset({"code"}))
    assert (stack.names, stack.values[:, 0].tolist(), stack.null[:, 1].all()) == (["a", "b"], [1, 7], True)


def test_columns_with_decimal_commas_are_stacked():
    (stack,) = number_stacks(
        Columns(pa.table({"a": ["1,5", "1,234"], "b": ["0,125", "2"]}), True), "ab", None, frozenset()
    )
    assert stack.values.tolist() == [[1.5, 1.234], [0.125, 2]]


@pytest.mark.parametrize("values", [[], [3, 0, 3, 200], [5, -1, 5], [2**40, 1], ["b", "a", "b"]])
@pytest.mark.parametrize("is_encoded", [False, True])
def test_each_item_is_labelled_with_its_own_text(values, is_encoded):
    array = pa.array([values[0] * 2 if values else 1, *values])
    labels = Labels.of((array.dictionary_encode() if is_encoded else array)[1:])
    assert labels.spread(np.array(labels.names, str)).tolist() == list(map(str, values))
    assert sorted(labels.names) == sorted(set(map(str, values)))
