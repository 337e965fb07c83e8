"""This module stores a step's `info` as text: plain JSON where that is enough, and else in jsonpickle's notation."""

import base64
import json
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from rlprep.errors import InputError, excerpt

_ATOMS = frozenset({str, int, float, bool, type(None)})
_KEY = "json://"  # starts a key that is not an ordinary string
_RESERVED = ("py/", _KEY)
_dumps = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


class _NotPlainError(Exception):
    """The value is more than NumPy values in plain containers."""


def encode_info(value: object) -> str:
    """Return an info as text. Equal NumPy values and plain containers give equal text, whatever their keys' order."""
    try:
        return _dumps(_flatten(value))
    except (_NotPlainError, RecursionError):
        import jsonpickle

        return jsonpickle.encode(value, keys=True)


def decode_info(text: str, trust: bool = False) -> Any:
    """Restore NumPy values and plain containers. Any other object stays the JSON that describes it.

    With `trust`, jsonpickle restores those too, which runs whatever code the text names.
    """
    try:
        stored = json.loads(text)
        if '"py/' not in text and f'"{_KEY}' not in text:
            return stored
        if not trust:
            return _Restorer().restore(stored)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"the info {excerpt(text)} cannot be decoded ({error}).\nLog it as JSON.") from None
    import jsonpickle

    return jsonpickle.decode(text, keys=True)


def _flatten(value: Any) -> Any:
    """Return what jsonpickle would write, without its back-references and its order of sets, which vary by run."""
    kind = type(value)
    if kind in _ATOMS:
        return value
    if kind is dict:
        return {_flatten_key(key): _flatten(item) for key, item in value.items()}
    if kind is list:
        return [_flatten(item) for item in value]
    if kind is tuple:
        return {"py/tuple": [_flatten(item) for item in value]}
    if kind is set:
        return {"py/set": sorted(map(_flatten, value), key=_dumps)}
    if kind is frozenset:
        return {"py/reduce": [{"py/type": "builtins.frozenset"}, {"py/tuple": [_flatten(set(value))["py/set"]]}]}
    if kind is bytes:
        return {"py/b64": base64.b64encode(value).decode()}
    if value is np.ndarray or value is np.dtype:
        return {"py/type": f"numpy.{value.__name__}"}
    if kind is np.ndarray or isinstance(value, np.generic | np.dtype):
        recipe: Any = (np.asarray(value, order="C") if kind is np.ndarray else value).__reduce__()
        maker, *rest = recipe
        name = _flatten(maker) if maker is np.dtype else {"py/function": f"{maker.__module__}.{maker.__name__}"}
        return {"py/reduce": [name, *map(_flatten, rest)]}
    raise _NotPlainError


def _flatten_key(key: object) -> str:
    return key if type(key) is str and not key.startswith(_RESERVED) else _KEY + _dumps(_flatten(key))


class _Restorer:
    """This reads jsonpickle's notation without importing or calling anything that it names."""

    def __init__(self) -> None:
        self._numbered: list[Any] = []  # `py/id` counts lists, dicts and objects in the order in which they begin
        self._count_is_lost = False

    def restore(self, node: Any) -> Any:
        if isinstance(node, list):
            items = self._number([])
            items.extend(map(self.restore, node))
            return items
        if not isinstance(node, dict):
            return node
        match node:
            case {"py/tuple": list(items)}:
                return tuple(map(self.restore, items))
            case {"py/set": list(items)}:
                return set(map(self.restore, items))
            case {"py/b64": str(encoded)}:
                return base64.b64decode(encoded)
            case {"py/id": int(number)}:
                return self._numbered[number] if 0 <= number < len(self._numbered) else node
            case {"py/type": _} | {"py/function": _}:
                return node
            case {"py/reduce": list(parts)}:
                return self._rebuild(node, parts)
        if any(key.startswith("py/") for key in node):
            # How many numbers such an object uses up is known only to its class.
            self._number(node)
            self._count_is_lost = True
            return node
        entries = self._number({})
        for key, item in node.items():
            name = self.restore(json.loads(key.removeprefix(_KEY))) if key.startswith(_KEY) else key
            entries[key if isinstance(name, dict) else name] = self.restore(item)
        return entries

    def _number(self, value: Any) -> Any:
        if not self._count_is_lost:
            self._numbered.append(value)
        return value

    def _rebuild(self, node: dict[str, Any], parts: list[Any]) -> Any:
        place = len(self._numbered)
        self._number(node)
        maker, *rest = map(self.restore, parts)
        try:
            name = maker.get("py/type") or maker["py/function"]
            value = _MAKERS[name.replace("numpy.core.", "numpy._core.")](*rest)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            return node
        if place < len(self._numbered):
            self._numbered[place] = value
        return value


def _dtype(arguments: tuple[Any, ...], state: tuple[Any, ...]) -> np.dtype:
    """Build a dtype from its pickled parts. NumPy's own `__setstate__` would believe forged sizes and flags."""
    code, (_, order, subarray, names, fields, size) = arguments[0], state[:6]
    if subarray:
        return np.dtype(subarray)
    if names:
        formats, offsets = [fields[name][0] for name in names], [fields[name][1] for name in names]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
    if code in ("M8", "m8") and state[8][1][0] != b"generic":
        unit, count = state[8][1][:2]
        code += f"[{count}{unit.decode()}]"
    return np.dtype(object if code in ("O4", "O8") else order + code)


def _array(_: tuple[Any, ...], state: tuple[Any, ...]) -> np.ndarray:
    shape, dtype, is_fortran, data = state[-4:]
    if isinstance(data, list):
        return np.fromiter(data, object, len(data)).reshape(shape).astype(dtype if dtype.names else object)
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C").copy()


def _scalar(arguments: tuple[Any, ...]) -> Any:
    dtype, data = arguments
    return np.frombuffer(data, dtype)[0] if dtype.itemsize else dtype.type("")


_MAKERS: dict[str, Callable[..., Any]] = {
    "builtins.frozenset": lambda arguments: frozenset(*arguments),
    "collections.OrderedDict": lambda _, state=None, items=None, pairs=(): OrderedDict(pairs),
    "numpy._core.multiarray._reconstruct": _array,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy.dtype": _dtype,
}
