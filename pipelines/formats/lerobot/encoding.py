"""This module encodes a camera's frames as LeRobot does, and joins episodes' videos without encoding them again."""

import io
import os
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rlprep.errors import require

_LEAST_SIDE = 32
# A keyframe every other frame is LeRobot's choice. Its crf of 30 and preset of 12 are coarser than these, but an
# export's frames have often been through those once already.
_OPTIONS = {"g": "2", "crf": "23", "preset": "10"}


def fits_video(dtype: np.dtype, shape: tuple[int, ...]) -> bool:
    is_colour = dtype == np.uint8 and len(shape) == 3 and shape[2] == 3
    return is_colour and all(side >= _LEAST_SIDE and side % 2 == 0 for side in shape[:2])


def fits_png(dtype: np.dtype, shape: tuple[int, ...]) -> bool:
    return dtype == np.uint8 and len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) > 4


def video_info(shape: tuple[int, ...], fps: float) -> dict[str, Any]:
    stream = {"height": shape[0], "width": shape[1], "channels": 3, "codec": "av1", "pix_fmt": "yuv420p", "fps": fps}
    return {f"video.{key}": value for key, value in stream.items()} | {"video.is_depth_map": False, "has_audio": False}


def png(frame: np.ndarray) -> bytes:
    file = io.BytesIO()
    require("PIL.Image", "lerobot").fromarray(frame[..., 0] if frame.shape[2] == 1 else frame).save(file, "PNG")
    return file.getvalue()


def write_video(path: Path, frames: Iterable[np.ndarray], shape: tuple[int, ...], fps: float) -> None:
    av = require("av", "lerobot")
    os.environ.setdefault("SVT_LOG", "1")  # the encoder would print its settings for every episode
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream("libsvtav1", _rate(fps), options=_OPTIONS)
        stream.height, stream.width, stream.pix_fmt = shape[0], shape[1], "yuv420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")))
        container.mux(stream.encode())


def join_videos(path: Path, parts: list[tuple[Path, int]], fps: float) -> None:
    """Write these videos end to end, each given with its number of frames, and delete them."""
    av = require("av", "lerobot")
    with av.open(str(path), "w", format="mp4", options={"movflags": "faststart"}) as joined:
        stream, start = None, Fraction(0)
        for part, frames in parts:
            with av.open(str(part), format="mp4") as container:
                own = container.streams.video[0]
                stream = stream or joined.add_stream_from_template(own, opaque=True)
                stream.time_base = own.time_base
                shift = round(start / own.time_base)
                for packet in container.demux(own):
                    if packet.dts is not None:
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        joined.mux(packet)
            part.unlink()
            start += frames / _rate(fps)


def _rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(1001)
