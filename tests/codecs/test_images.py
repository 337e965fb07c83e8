import io

import numpy as np
import pytest
from PIL import Image

from rlprep.pipelines.codecs.damage import DamageError, RaggedError
from rlprep.pipelines.codecs.images import decode_images
from tests.formats import samples

FRAMES = samples.images(np.random.default_rng(0), 23, 20)


@pytest.fixture(autouse=True)
def _three_threads(monkeypatch):
    monkeypatch.setattr("rlprep.pipelines.codecs.images._THREAD_BYTES", 1)
    monkeypatch.setattr("pyarrow.cpu_count", lambda: 3)


def encoded(frame, mode="RGB", format="JPEG", **options):
    Image.fromarray(frame).convert(mode).save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


@pytest.mark.parametrize(("channels", "mode"), [(3, "RGB"), (1, "L")])
def test_frames_equal_pillows_however_their_encodings_alternate(channels, mode):
    encodings = [{}, {"quality": 30}, {"mode": "L"}, {"progressive": True}, {"optimize": True}, {"subsampling": 0}]
    encodings += [{"mode": "CMYK"}, {"format": "PNG"}, {"format": "PNG", "mode": "P"}, {"keep_rgb": True}]
    blobs = [encoded(frame, **options) for options in encodings for frame in FRAMES[:5]]
    wanted = np.stack([np.asarray(Image.open(io.BytesIO(blob)).convert(mode)) for blob in blobs])
    np.testing.assert_array_equal(decode_images(blobs, channels, "rlds"), wanted.reshape(-1, 20, 20, channels))


@pytest.mark.parametrize("at", [1, 12, 22])
def test_a_bad_frame_is_refused_in_any_thread(at):
    blobs = list(map(encoded, FRAMES))
    wider = encoded(np.tile(FRAMES[at], (1, 2, 1)))
    for blob, error in ((wider, RaggedError), (blobs[at][:-30], DamageError), (None, DamageError), (b"", DamageError)):
        with pytest.raises(error):
            decode_images([*blobs[:at], blob, *blobs[at + 1 :]], 3, "rlds")
