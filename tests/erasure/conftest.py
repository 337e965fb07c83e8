from tests.publishing.conftest import _emulator, _server, gcs, out, s3

__all__ = ["_emulator", "_server", "gcs", "out", "s3"]
