"""Open actions, such as free text, tool calls or items of a catalogue, are published as they were logged."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import take
from rlprep.pipelines.actions.base import AS_LIST, ActionSpace, Choices, FittedActions
from rlprep.pipelines.actions.names import action_names, possible_names
from rlprep.pipelines.codecs.printed import parse_json
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column
from rlprep.pipelines.decode.features import FeatureDecoder, items_of, list_items
from rlprep.pipelines.kernels.rows import Arrays
from rlprep.pipelines.kernels.segments import Ints, is_valid, lists, matches, owners, places, to_numpy, unlist
from rlprep.transform.values import NESTED, text_of

_WIDTH = 70
_AS_JSON = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS


class OpenActions(ActionSpace):
    def decode(self, values: Column, name: str, untyped: bool, features: FeatureDecoder) -> pa.Array:
        return self._items(values, name, untyped)

    def decode_possible(self, column: Column, name: str, features: FeatureDecoder) -> pa.Array:
        counts, items, valid = list_items(column, name, AS_LIST)
        with items_of(counts):
            return lists(self._items(possible_names(with_json(items, name), name), name, False), counts, valid)

    def columns(self, choices: Choices, fitted: FittedActions) -> Arrays:
        """Add `action_index` for the step itself, which is its action's first place among the candidates, or -1."""
        if choices.prefix:
            return super().columns(choices, fitted)
        index = places_among(choices.action, np.arange(len(choices.action)), choices.possible)
        return super().columns(choices, fitted) | {"action_index": pa.array(index)}

    @staticmethod
    def describe(names: list[str]) -> str:
        return "open, as logged"

    @staticmethod
    def show(names: list[str], row: dict[str, Any]) -> str:
        return show_logged(row["action"])

    def _items(self, values: Column, name: str, untyped: bool) -> pa.Array:
        names = action_names(with_json(values, name), name, untyped, self.layout.integer_actions)
        if not self.layout.integer_actions:
            return names
        numbers = scalars.integers(names, name)
        if (wrong := is_valid(names) & ~to_numpy(pc.equal(numbers.cast(pa.string()), names), False)).any():
            raise CellError(
                row := int(wrong.argmax()),
                f'"{name}" is {scalars.cell(names, row)}, and the rows sampled have integers.\n'
                f"Set columns.types: {{{self.layout.roles['action']}: string}}.",
            )
        return numbers


def with_json(column: Column, name: str) -> Column:
    """Return a column with JSON text in place of its objects and lists. Their keys are sorted, so equal ones agree."""
    if not isinstance(column, list):
        return with_json(column.to_pylist(maps_as_pydicts="lossy"), name) if pa.types.is_nested(column.type) else column
    if not any(issubclass(kind, NESTED) for kind in set(map(type, column))):
        return column
    texts = list(column)
    for row, cell in enumerate(column):
        try:
            texts[row] = _json(cell) if isinstance(cell, NESTED) else cell
        except (TypeError, ValueError, RecursionError) as error:
            raise CellError(row, f'"{name}" cannot be written as JSON ({error}).\nLog it as a string.') from None
    return texts


def places_among(items: pa.Array, rows: Ints, possible: pa.Array | None) -> Ints:
    """Return each item's first place among the candidates of its row, or -1. JSON matches however it is spelled."""
    if possible is None:
        return np.full(len(items), -1)
    index = _exact_places(items, rows, possible)
    if pa.types.is_string(items.type) and (index < 0).any():
        unsure = np.flatnonzero((index < 0) & (unlist(possible)[0][rows] > 0) & matches(items, r"^\s*[\[{]"))
        own_rows, place = np.unique(rows[unsure], return_inverse=True)
        counts, candidates = unlist(take(possible, own_rows))
        index[unsure] = _exact_places(_respelled(take(items, unsure)), place, lists(_respelled(candidates), counts))
    return index


def show_logged(action: Any) -> str:
    """Show an action, or a slate of them, on one short line."""
    return shortened(f"[{', '.join(map(str, action))}]" if isinstance(action, list) else str(action))


def shortened(text: str) -> str:
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


def _exact_places(items: pa.Array, rows: Ints, possible: pa.Array) -> Ints:
    counts, candidates = unlist(possible)
    encoded = items.dictionary_encode(null_encoding="encode")
    codes = to_numpy(pc.index_in(candidates, encoded.dictionary), -1)
    (hits,) = (codes >= 0).nonzero()
    offered, first = np.unique(owners(counts)[hits] << 32 | codes[hits], return_index=True)
    wanted = rows << 32 | to_numpy(encoded.indices)
    at = offered.searchsorted(wanted)
    return np.where(np.append(offered, -1)[at] == wanted, np.append(places(counts)[hits[first]], -1)[at], -1)


def _respelled(texts: pa.Array) -> pa.Array:
    """Write the texts that are JSON in the one form that `with_json` gives."""

    def respelled(text: str) -> str:
        with suppress(ValueError, RecursionError):
            return _json(parse_json(text))
        return text

    encoded = texts.dictionary_encode()
    return take(pa.array(list(map(respelled, encoded.dictionary.to_pylist())), pa.string()), encoded.indices)


def _json(value: Any) -> str:
    try:
        return orjson.dumps(value, _plain, _AS_JSON).decode()
    except TypeError:  # orjson takes no integer beyond 64 bits
        text = json.dumps(value, default=_plain, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace").decode()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else text_of(value)
