"""Turns a decoder's failure into a message that names the file and the position."""

import errno
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile

import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.sources.episodic.trees import RaggedError
from rlprep.storage import is_outage

# Arrow, h5py and Pillow raise OSError or RuntimeError for bytes that they cannot decode.
_DECODING = (
    ValueError, LookupError, TypeError, AttributeError, ArithmeticError, EOFError, OSError, RuntimeError,
    SyntaxError, struct.error, zlib.error, BadZipFile, pa.ArrowException,
)  # fmt: skip


@contextmanager
def reading(path: str, position: str = "") -> Iterator[None]:
    place = f"{path}, {position}" if position else path
    try:
        yield
    except (InputError, PermissionError, ConnectionError, TimeoutError):
        raise
    except RaggedError as error:
        raise InputError(f"{place}: {error}.\nGive every step the same shape, or leave this file out.") from None
    except _DECODING as error:
        for cause in (error, error.__context__):  # zipfile hides the storage's error behind its own
            # A missing part, or a seek to a corrupt offset, is the input's fault.
            if isinstance(cause, OSError) and is_outage(cause) and cause.errno not in (errno.ENOENT, errno.EINVAL):
                raise cause from None
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(
            f"{place} is cut off or corrupt: {detail[:200].rstrip('.')}.\nCopy or write it again, or leave it out."
        ) from None
