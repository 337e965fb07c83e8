"""This module packs a video's packets into a clip, unchanged, and decodes a clip's frames through PyAV."""

import math
import struct
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from rlprep.errors import require

COLOUR, DEPTH = b"V", b"D"  # a clip's first byte
MOST_PACKETS = 0xFFFF
_COUNTS = struct.Struct("<cHH")  # that byte, the length of the stream's description, and the number of packets
_PACKET = struct.Struct("<IH")  # its size, and its frame's place in the order of display
_DEPTH = struct.Struct("<ddd?")
_DEPTH_LEVELS = 4096
_AV1_SEQUENCE_HEADER = b"\x0a"


class Depth(NamedTuple):
    """This says how a depth camera's metres were quantized to 12 bits."""

    least: float
    most: float
    shift: float
    is_logarithmic: bool

    def millimetres(self) -> np.ndarray:
        """Return the distance that each level stands for."""
        if self.is_logarithmic:
            ends = math.log(self.least + self.shift), math.log(self.most + self.shift)
            metres = np.exp(np.linspace(*ends, _DEPTH_LEVELS)) - self.shift
        else:
            metres = np.linspace(self.least, self.most, _DEPTH_LEVELS)
        return np.rint(metres * 1000).clip(0, 0xFFFF).astype(np.uint16)


def describe(context: Any, depth: Depth | None, keyframes: Sequence[bytes]) -> bytes:
    """Return all that a decoder needs to know of a stream, given its PyAV codec context."""
    colours = bytes([int(context.color_range), int(context.colorspace)])
    levels = _DEPTH.pack(*depth) if depth else b""
    name, extradata = context.codec.canonical_name, context.extradata or b""
    if name == "av1" and all(keyframe.startswith(_AV1_SEQUENCE_HEADER) for keyframe in keyframes):
        extradata = b""  # the keyframes overrule it, and it would weigh on clips of small frames
    return b"".join([levels, colours, name.encode(), b"\0", extradata])


def pack(description: bytes, is_depth: bool, packets: Sequence[bytes], places: Sequence[int]) -> bytes:
    """Return a clip of packets, which are in the order of decoding and begin with a keyframe."""
    counts = _COUNTS.pack(DEPTH if is_depth else COLOUR, len(description), len(packets))
    return b"".join([counts, description, *map(_PACKET.pack, map(len, packets), places), *packets])


class VideoDecoder:
    """This decodes clips for one thread. Opening a codec is slow, so it serves every clip of the same stream."""

    def __init__(self) -> None:
        self._av = require("av", "lerobot")
        self._reformatter = self._av.video.reformatter.VideoReformatter()
        # From 17 on, PyAV would start threads for each frame. lerobot pins 15, and may share the environment.
        self._alone = {"threads": 1} if int(self._av.__version__.partition(".")[0]) >= 17 else {}
        self._description = b""
        self._levels: np.ndarray | None = None
        self._context: Any = None

    def pixels(self, clip: bytes, places: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each of these places of a clip with its pixels."""
        for place, frame in self.frames(clip, places):
            if self._levels is None:
                yield place, self._reformatter.reformat(frame, format="rgb24", **self._alone).to_ndarray()
            else:
                yield place, self._levels[frame.to_ndarray(format="gray12le")][..., None]

    def frames(self, clip: bytes, places: Sequence[int]) -> Iterator[tuple[int, Any]]:
        """Yield each of these places with its frame in the codec's own colours, and decode no further."""
        tag, described, count = _COUNTS.unpack_from(clip)
        table = _COUNTS.size + described
        start, missing = table + count * _PACKET.size, set(places)
        context = self._context_for(clip[_COUNTS.size : table], tag == DEPTH)
        for entry in chain(_PACKET.iter_unpack(clip[table:start]), [None]):
            packet = None  # drains the decoder
            if entry:
                packet = self._av.Packet(entry[0])  # with the padding that decoders read into
                packet.update(memoryview(clip)[start : start + entry[0]])
                packet.pts, start = entry[1], start + entry[0]
            for frame in context.decode(packet):
                if frame.pts in missing:
                    missing.remove(frame.pts)
                    yield frame.pts, frame
            if not missing:
                return
        raise ValueError("a packet of the video gives no frame")

    def _context_for(self, description: bytes, is_depth: bool) -> Any:
        if description == self._description:
            self._context.flush_buffers()
            return self._context
        self._levels = Depth(*_DEPTH.unpack_from(description)).millimetres() if is_depth else None
        rest = description[_DEPTH.size * is_depth :]
        name, _, extradata = rest[2:].partition(b"\0")
        # FFmpeg's own AV1 decoder works only with a graphics card.
        context = self._av.CodecContext.create("libdav1d" if name == b"av1" else name.decode(), "r")
        context.color_range, context.colorspace, context.extradata = rest[0], rest[1], extradata or None
        context.thread_count = 1  # clips are too short to share out, so each thread takes its own
        self._description, self._context = description, context
        return context
