"""These are the failures that users see. Each message gives the cause, then the remedy on a line of its own."""

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

from rlprep.text import escape_controls


class RlprepError(Exception):
    """The command line reports any failure of this kind without a traceback."""

    exit_code = 3

    def __str__(self) -> str:
        return escape_controls(super().__str__())


class GateError(RlprepError):
    """The data failed a quality gate."""

    exit_code = 1


class InputError(RlprepError, ValueError):
    """The usage, the spec or the input is wrong."""

    exit_code = 2


class RunError(RlprepError):
    """The engine or the storage broke."""

    exit_code = 3


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'this needs the "{extra}" extra, and {error.name} is not installed.\n'
            f'In a checkout of rlprep, run: pip install ".[{extra}]"'
        ) from None


def listing(names: Iterable[object], most: int = 20) -> str:
    """Join names with commas for a message, and only count those after the first `most`."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def counted(count: int, unit: str) -> str:
    """Return a count with its unit for a message, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


def excerpt(value: object, most: int = 60) -> str:
    """Return a value from the data, quoted and cut short enough for a message."""
    text = repr(value)
    return text if len(text) <= most else text[: most - 3] + "..."
