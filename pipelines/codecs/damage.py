"""This reports a damaged file with its name and the position, and lets a fault in rlprep itself surface as one."""

import errno
import math
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from rlprep.errors import InputError, RlprepError, excerpt
from rlprep.schemas.limits import MAX_EPISODE_BYTES
from rlprep.storage import is_outage

_MISTAKES = (AttributeError, NameError, AssertionError, ImportError)
_REQUIRED = object()


class DamageError(ValueError):
    """A file does not hold what its format requires. `reading` adds the file's name and the position."""


class RaggedError(DamageError):
    """Values that should make one array differ in shape, or some are missing."""


class TooLargeError(DamageError):
    """An array is over the limit for one episode, which a sound file's may be."""


@contextmanager
def reading(path: str, position: str = "") -> Iterator[None]:
    """Turn a `DamageError` into a message for the user. Any other exception passes."""
    place = f"{path}, {position}" if position else path
    try:
        yield
    except RaggedError as error:
        raise InputError(f"{place}: {error}.\nGive every step the same shape, or leave this file out.") from None
    except TooLargeError as error:
        raise InputError(f"{place} has {error}.\nLog it in shorter episodes, or at a smaller size.") from None
    except DamageError as error:
        raise InputError(
            f"{place} is cut off or corrupt: {str(error)[:200].rstrip('.')}.\nCopy or write it again, or leave it out."
        ) from None


@contextmanager
def library_decoding() -> Iterator[None]:
    """Turn another library's failure to decode the input into a `DamageError`.

    This is the one place that catches broadly. h5py, Arrow, Pillow, zipfile, deltalake and pyiceberg have no single
    exception for bad bytes, and raise almost any. So it should enclose little but calls into such a library.
    """
    try:
        yield
    except (RlprepError, DamageError, PermissionError, ConnectionError, TimeoutError):
        raise
    except Exception as error:
        if _is_own_mistake(error) or (isinstance(error, MemoryError) and not isinstance(error, pa.ArrowException)):
            raise
        for cause in (error, error.__context__):  # zipfile hides the storage's error behind its own
            # A missing part, or a seek to a corrupt offset, is the input's fault.
            if isinstance(cause, OSError) and is_outage(cause) and cause.errno not in (errno.ENOENT, errno.EINVAL):
                raise cause from None
        raise DamageError(str(error).partition("\n")[0]) from None


def _is_own_mistake(error: Exception) -> bool:
    """Return whether rlprep's own code raised an error of a kind that no input should be able to cause."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, _MISTAKES) and frame.f_globals.get("__name__", "").startswith("rlprep.")


def entry(holder: Any, key: str, kind: Any = object, default: Any = _REQUIRED) -> Any:
    """Return the value of a key in a mapping that was read from a file, if it is of the expected type."""
    if not isinstance(holder, dict):
        raise DamageError(f'it has {excerpt(holder)} in place of an object with "{key}"')
    if key not in holder and default is _REQUIRED:
        raise DamageError(f'it lacks "{key}"')
    if key in holder and not isinstance(holder[key], kind):
        raise DamageError(f'"{key}" is {excerpt(holder[key])}')
    return holder.get(key, default)


def whole_number(value: Any) -> int:
    """Return an integer that was read from a file, where it may be written as text."""
    if not re.fullmatch(r"-?[0-9]{1,19}", str(value)):
        raise DamageError(f"it has {excerpt(value)} in place of a whole number")
    return int(value)


def check_size(shape: Sequence[int], itemsize: int) -> None:
    """Refuse a size that a file claims, before anything is allocated."""
    if min(shape, default=0) < 0:
        raise DamageError(f"it claims an array of shape {list(shape)}")
    if (size := math.prod(shape) * itemsize) > MAX_EPISODE_BYTES:
        raise TooLargeError(
            f"an array of shape {list(shape)}, whose {size >> 20:,} MB are over the limit of "
            f"{MAX_EPISODE_BYTES >> 20:,} MB"
        )
