"""This flattens Vowpal Wabbit's namespaces into one map of features."""

from collections import Counter
from typing import Any

Pairs = list[tuple[str, Any]]


def features_of(example: dict[str, Any], keeps_zeros: bool) -> dict[str, Any]:
    """Return the features of a context or a candidate by their dotted paths. A string stays one, to be a category."""
    pairs: Pairs = []
    _add_namespace(pairs, example, "", keeps_zeros)
    features = dict(pairs)
    if len(features) < len(pairs):  # an array of objects may give a name again, which then becomes name#2
        features, met = {}, Counter[str]()
        for name, value in pairs:
            met[name] += 1
            features[name if met[name] == 1 else f"{name}#{met[name]}"] = value
    return features


def _add_namespace(pairs: Pairs, namespace: dict[str, Any], prefix: str, keeps_zeros: bool) -> None:
    for key, value in namespace.items():
        kind = type(value)
        if key[:1] == "_":
            if key == "_text" and kind is str:
                pairs += [(f"{prefix}_text.{word}", count) for word, count in Counter(value.split()).items()]
        elif kind is dict:
            _add_namespace(pairs, value, f"{prefix}{key}.", keeps_zeros)
        elif kind is list:
            _add_array(pairs, value, f"{prefix}{key}.", keeps_zeros)
        elif value or (keeps_zeros and value == 0):
            pairs.append((prefix + key, int(value) if kind is bool else value))


def _add_array(pairs: Pairs, items: list[Any], prefix: str, keeps_zeros: bool) -> None:
    """Objects in an array share its namespace, and numbers are named by their place."""
    for place, item in enumerate(items):
        if type(item) is dict:
            _add_namespace(pairs, item, prefix, keeps_zeros)
        elif type(item) is list:
            _add_array(pairs, item, f"{prefix}{place}.", keeps_zeros)
        elif item or (keeps_zeros and item == 0):
            pairs.append((f"{prefix}{place}", item))
