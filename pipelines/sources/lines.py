"""This reads a text file, or a byte range of one, in blocks of whole lines."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import ClassVar, Self

import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.sources.base import CHUNK_BYTES, SPLIT_BYTES, File, InputSplit
from rlprep.pipelines.sources.chunking import widened
from rlprep.schemas.limits import MAX_LINE_BYTES
from rlprep.schemas.spec import Spec
from rlprep.storage import is_outage, open_file

CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
_SIGNATURES = {b"\x1f\x8b\x08": "gzip", b"BZh91AY&SY": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
BOM = b"\xef\xbb\xbf"
GROWTH = 4  # text grows about this many times as it is parsed
_BLOCK_BYTES = CHUNK_BYTES // GROWTH


def extension_of(path: str) -> str:
    """Return a name's extension, before any of a codec. Firehose and Athena write names that have none."""
    name = PurePosixPath(path.lower())
    suffix = PurePosixPath(name.stem).suffix if name.suffix in CODECS else name.suffix
    return suffix if re.fullmatch(r"\.\w{1,12}", suffix) else ""


@dataclass(frozen=True)
class Lines:
    text: bytes
    first: int  # the number of the first line, in the input split
    count: int
    share: float
    were_joined: bool = False  # some had no line break between them in the file

    @property
    def last(self) -> int:
        return self.first + self.count - 1

    def ends_mid_line(self, unreadable: list[tuple[int, str]]) -> bool:
        return bool(unreadable) and unreadable[-1][0] == self.last and not self.text.endswith(b"\n")


class _Trickle:
    """This feeds a decompressor in small reads at first, so that the file's position tells how much was decoded.

    Arrow reads 64 kB ahead, which in a file that expands 1,000 times is 30 blocks of text.
    """

    closed = False

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        return bytes(self._file.read(min(size, 256 + self._file.tell() // 8)))

    def close(self) -> None:
        """Leave the file open, since `blocks` closes it."""


@dataclass(frozen=True)
class TextSplit(InputSplit):
    """A text split holds the lines that begin at or after byte `start` and before `start + size`."""

    unit: ClassVar[str] = "line"
    line_end: ClassVar[re.Pattern[bytes]] = re.compile(b"\n")  # matches a line's last byte

    spec: Spec
    start: int = 0
    is_last: bool = True

    @classmethod
    def cut(cls, file: File, spec: Spec) -> list[Self]:
        """Divide a file into input splits. It stays whole if a task could not begin in its middle."""
        whole = cls(file.path, file.size, spec)
        if file.size <= SPLIT_BYTES or not (whole.is_plain and spec.input.split_files):
            return [whole]
        head = whole.head()
        # A range is found by its line feeds, which a file from an old Mac lacks.
        if (b"\r" in head and b"\n" not in head) or not whole.can_split(head):
            return [whole]
        count = -(-file.size // SPLIT_BYTES)
        bounds = [file.size * part // count for part in range(count + 1)]
        return [
            cls(file.path, bounds[part + 1] - start, spec, start, part == count - 1, continues=part > 0)
            for part, start in enumerate(bounds[:-1])
        ]

    @abstractmethod
    def can_split(self, head: bytes) -> bool:
        """Return whether each row is one line, to judge by the start of the file."""

    @cached_property
    def codec(self) -> str | None:
        if (named := CODECS.get(PurePosixPath(self.path.lower()).suffix)) or extension_of(self.path):
            return named
        with open_file(self.path) as file:
            start = file.read(16)
        return next((codec for signature, codec in _SIGNATURES.items() if start.startswith(signature)), None)

    def separated(self, text: bytes) -> bytes:
        """Return the text with a line feed wherever a line ends without one."""
        return text

    @property
    def is_plain(self) -> bool:
        return self.codec is None and self.spec.input.encoding == "utf-8"

    def place(self, position: int) -> str:
        if self.start:
            position += sum(lines.count for lines in replace(self, start=0, size=self.start, is_last=False).blocks())
        return super().place(position)

    def head(self) -> bytes:
        """Return the first 64 kB of the whole file's text."""
        with open_file(self.path) as file:
            return self._read(self._decoded(file), 1 << 16, 1).removeprefix(BOM)

    def blocks(self, longest: int = MAX_LINE_BYTES, columns: int = 1) -> Iterator[Lines]:
        """Yield the decompressed text in blocks of whole lines. Those after the first grow with the `columns`."""
        with open_file(self.path) as file:
            # Reading from one byte early shows whether a line begins exactly at `start`.
            position = file.seek(max(self.start - 1, 0))
            stream, skip, first = self._decoded(file), self.start > 0, 1
            stop = float("inf") if self.is_last else self.start + self.size
            held: list[bytes] = []
            while True:
                data = self._read(stream, _BLOCK_BYTES if first == 1 else widened(_BLOCK_BYTES, columns, 8), first)
                cut = (data.rfind(b"\n") + 1) or data.rfind(b"\r", 0, -1) + 1 or self._last_end(data)
                if data and not cut:
                    held.append(data)
                    self._check_length(sum(map(len, held)), longest, first)
                    continue
                text, held = b"".join([*held, data[:cut]]), [data[cut:]]
                if skip:
                    partial = self._next_end(text, 0)
                    text, position, skip = text[partial:], position + partial, False
                if position + len(text) > stop:
                    text = text[: self._next_end(text, int(stop) - position - 1)] if position < stop else b""
                position += len(text)
                if b"\n" not in text:
                    text = text.replace(b"\r", b"\n")
                stored, text = text, self.separated(text)
                were_joined = len(text) > len(stored)
                if data and text[-1:] not in (b"", b"\n", b"\r"):
                    text, were_joined = text + b"\n", True
                count = text.count(b"\n") + (text[-1:] not in (b"", b"\n"))
                share = (position - self.start if self.is_plain else file.tell()) / max(self.size, 1)
                if text:
                    yield Lines(text.removeprefix(BOM), first, count, min(share, 1), were_joined)
                first += count
                if not data or position >= stop:
                    return

    def _next_end(self, text: bytes, start: int) -> int:
        found = self.line_end.search(text, start)
        return found.end() if found else len(text)

    def _last_end(self, data: bytes) -> int:
        """Return where the last whole line ends, or 0. It is most likely near the end."""
        for start in (max(len(data) - (1 << 14), 0), 0):
            if ends := [found.end() for found in self.line_end.finditer(data, start)]:
                return ends[-1]
        return 0

    def _decoded(self, file: pa.NativeFile) -> pa.NativeFile:
        stream = pa.CompressedInputStream(pa.PythonFile(_Trickle(file), "r"), self.codec) if self.codec else file
        return pa.transcoding_input_stream(stream, self.spec.input.encoding, "utf-8")

    def _read(self, stream: pa.NativeFile, size: int, line: int) -> bytes:
        try:
            data: bytes = stream.read(size)
        except UnicodeError as error:
            raise self._not_text(line, error, " or a later line") from None
        except OSError as error:
            if not self.codec or is_outage(error):
                raise
            raise InputError(
                f"{self.path} is cut off or is not {self.codec} data, from line {line} on ({error}).\n"
                "Copy the file again, or remove it from the input."
            ) from None
        if line == 1 and b"\0" in data[:64] and not self.start:
            raise self._not_text(1, "it has zero bytes, as UTF-16, compressed and binary files do")
        return data

    def notices(self, block: Lines, unreadable: list[tuple[int, str]]) -> list[str]:
        is_cut = block.ends_mid_line(unreadable)
        return [f"{self.path} ends in the middle of a line; it may have been cut off"] if is_cut else []

    def text_of(self, data: bytes | bytearray, first_line: int) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            if error.reason == "unexpected end of data":  # the file is cut off, which its parser will find
                return data.decode(errors="replace")
            raise self._not_text(first_line + data.count(b"\n", 0, error.start), error.reason) from None

    def _not_text(self, line: int, cause: object, or_else: str = "") -> InputError:
        return InputError(
            f"{self.place(line)}{or_else} is not {self.spec.input.encoding} text: {cause}.\n"
            "Name the file's encoding in input.encoding, such as utf-16 or cp1252, or save it as UTF-8."
        )

    def _check_length(self, length: int, longest: int, line: int) -> None:
        if length > longest:
            raise InputError(f"{self.place(line)} is longer than {longest >> 20} MB.\nWrite one step on each line.")
