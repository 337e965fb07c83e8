"""This recognizes JSON files that hold lists where a log has objects, and says how to save them instead."""

import re

from rlprep.errors import InputError

_LISTS_OF_OBJECTS = re.compile(rb"\s*(\[\s*){2,}(\]\s*,\s*\[\s*)*\{")
_LISTS = re.compile(rb"\s*\[\s*\[")
_VALUES = re.compile(rb'\s*\[\s*(-?\d[\d.eE+-]*|"[^"\n]*"|true|false|null|NaN)\s*[,\]]')
_LINE_OF_A_LOG = re.compile(rb"^\{.*\}\s*(\{|\Z)", re.MULTILINE)  # within a list, a comma or a bracket would follow
_NAME_THE_VALUES = (
    'Write each row as an object, such as {"obs": [0.5, 1], "action": 0, "reward": 1}, or save the rows as CSV and '
    "name their columns in input.header."
)


def refuse_lists(path: str, head: bytes) -> None:
    """Raise `InputError` if the file begins as a list of anything but objects. One stray line does not count."""
    if not (_LISTS.match(head) or _VALUES.match(head)) or _LINE_OF_A_LOG.search(head):
        return
    if _LISTS_OF_OBJECTS.match(head):
        raise lists_of_objects(path, "is a list of lists of objects")
    what = "is a list of lists" if _LISTS.match(head) else "holds lists of plain values"
    raise InputError(f"{path} {what}, so its columns have no names.\n{_NAME_THE_VALUES}")


def lists_of_objects(path: str, what: str) -> InputError:
    return InputError(
        f"{path} {what}, and a record must be an object.\n"
        'If each of those lists is an episode, write it as {"steps": [...]} and set input.unnest: [steps]. '
        "Otherwise write one object on each line."
    )
