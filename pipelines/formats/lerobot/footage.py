"""This module finds the frame of each step in a video by its time stamp, and cuts the video into clips around them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, require
from rlprep.images import video
from rlprep.images.clips import decode, digest
from rlprep.pipelines.codecs.clips import travelling
from rlprep.pipelines.codecs.damage import DamageError, check_size, library_decoding, reading
from rlprep.pipelines.formats.lerobot.metadata import Footage
from rlprep.pipelines.sources.episodic.trees import Deferred
from rlprep.schemas.images import ImageKind
from rlprep.schemas.limits import MAX_EPISODE_BYTES
from rlprep.storage import open_file

_TOLERANCE = 0.4  # of a step; under a half, so that a dropped frame is never replaced by its neighbour


class _Packet(NamedTuple):
    seconds: float
    is_keyframe: bool
    data: bytes


@dataclass(frozen=True)
class _Clips:
    kind: ImageKind
    data: list[bytes]
    keys: np.ndarray
    numbers: np.ndarray  # for each step, its clip
    places: np.ndarray  # and its place there


class Frames(Deferred):
    """These are one camera's frames at some time stamps, which count from the start of their episode."""

    def __init__(self, footage: Footage, stamps: np.ndarray, fps: float, depth: video.Depth | None, place: str) -> None:
        super().__init__(len(stamps), self._pixels)
        self._footage, self._stamps, self._depth, self._place = footage, stamps.astype(np.float64), depth, place
        self._tolerance = _TOLERANCE / fps

    def encoded(self) -> pa.Array:
        with reading(self._footage.path, self._place):
            clips, decoder = self._clips(), video.VideoDecoder()
            for number, data in enumerate(clips.data):
                with library_decoding():
                    frames = decoder.frames(data, clips.places[clips.numbers == number].tolist())
                    if any((frame.height, frame.width) != clips.kind.shape[:2] for _, frame in frames):
                        raise DamageError("its frames differ in size")
            return travelling(clips.kind, clips.keys, clips.data, clips.numbers, clips.places)

    def _pixels(self) -> np.ndarray:
        with reading(self._footage.path, self._place):
            clips = self._clips()
            if (size := len(self) * clips.kind.nbytes) > MAX_EPISODE_BYTES:
                raise InputError(
                    f"{self._footage.path}, {self._place} decodes to {size >> 20:,} MB of pixels, and an episode may "
                    f"have {MAX_EPISODE_BYTES >> 20:,} MB.\nSet output.images: encoded, which keeps the video as it is."
                )

            def read(numbers: np.ndarray) -> Iterator[tuple[int, bytes]]:
                return ((int(clips.keys[number]), clips.data[number]) for number in numbers)

            with library_decoding():
                return decode(clips.kind, clips.numbers, clips.places, read)

    def _clips(self) -> _Clips:
        times = self._footage.start + self._stamps
        is_own = (self._stamps > -self._tolerance) & (times < self._footage.stop - self._tolerance)
        self._require(is_own)
        with _video_stream(self._footage.path) as stream, library_decoding():
            context = stream.codec_context
            shape = (context.height, context.width)
            kind = ImageKind("uint16", (*shape, 1)) if self._depth else ImageKind("uint8", (*shape, 3))
            check_size(kind.shape, 2)
            packets = _packets(stream, times.min() + self._tolerance, times.max() + self._tolerance)
            description = video.describe(context, self._depth, [each.data for each in packets if each.is_keyframe])
        seconds = np.array([packet.seconds for packet in packets])
        chosen = _nearest(seconds, times) if packets else np.zeros(0, int)
        self._require(np.abs(seconds[chosen] - times) <= self._tolerance if packets else ~is_own)

        # A frame belongs to the last keyframe that is shown before it, which is not always the last that is stored.
        starts = np.flatnonzero([packet.is_keyframe for packet in packets])
        homes = seconds[starts].searchsorted(seconds, "right") - 1
        self._require(homes[chosen] >= 0)
        used, numbers = np.unique(homes[chosen], return_inverse=True)
        data, places = [], np.zeros(len(times), np.int64)
        for number, home in enumerate(used):
            own = numbers == number
            span = slice(starts[home], chosen[own].max() + 1)
            if span.stop - span.start > video.MOST_PACKETS:
                raise DamageError(f"it has no keyframe for over {video.MOST_PACKETS:,} frames")
            ranks = np.argsort(np.argsort(seconds[span], kind="stable"))
            places[own] = ranks[chosen[own] - span.start]
            stored = [each.data for each in packets[span]]
            data.append(video.pack(description, bool(self._depth), stored, ranks.tolist()))
        return _Clips(kind, data, np.array(list(map(digest, data)), np.int64), numbers, places)

    def _require(self, is_found: np.ndarray) -> None:
        if not is_found.all():
            step = int(is_found.argmin())
            raise InputError(
                f"{self._footage.path} has no frame for step {step} of {self._place}, whose time stamp is "
                f"{self._stamps[step]:.4f} s after {self._footage.start:.4f} s.\nCopy or record the dataset again."
            )


@contextmanager
def _video_stream(path: str) -> Iterator[Any]:
    av = require("av", "lerobot")
    with open_file(path) as file:
        with library_decoding():
            # Left to guess, FFmpeg would also follow a playlist to other files.
            container = av.open(file, "r", format="matroska" if path.endswith((".mkv", ".webm")) else "mp4")
        with container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise DamageError("it has no video that PyAV can decode")
            yield container.streams.video[0]


def _packets(stream: Any, first: float, last: float) -> list[_Packet]:
    """Return the packets from a keyframe at or before `first` until every frame up to `last` has come."""
    lead = 0.0
    while True:
        stream.container.seek(round((first - lead) / stream.time_base), stream=stream)
        packets: list[_Packet] = []
        keyframes_beyond = 0
        for packet in stream.container.demux(stream):
            if packet.pts is None or not (packets or packet.is_keyframe):
                continue
            seconds = float(packet.pts * stream.time_base)
            # Frames that are shown before a keyframe may be stored after it, but not after the next.
            keyframes_beyond += packet.is_keyframe and seconds > last
            if keyframes_beyond == 2:
                break
            packets.append(_Packet(seconds, packet.is_keyframe, bytes(packet)))
        # Seeking goes by the order of decoding, and so may land on a keyframe that is shown too late.
        if (packets and packets[0].seconds <= first) or lead > first:
            return packets
        lead = 2 * lead or 0.25


def _nearest(seconds: np.ndarray, times: np.ndarray) -> np.ndarray:
    order = np.argsort(seconds, kind="stable")
    borders = [(one + other) / 2 for one, other in pairwise(seconds[order])]
    return order[np.searchsorted(borders, times)]
