import io
import logging
import multiprocessing
import os
import threading
import uuid

import pytest


class Server:
    """moto's S3 on loopback. `meddle(request, forward)` may answer in its place."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto, self._one_at_a_time = create_backend_app("s3"), threading.Lock()
        self.meddle, self.requests = None, []
        self.http = make_server("127.0.0.1", 0, self, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.http.port}"

    def __call__(self, environ, start_response):
        from werkzeug import Request, Response

        def forward():
            with self._one_at_a_time:  # moto's conditional put is not atomic among threads, as S3's is
                return Response.from_app(self._moto, environ, buffered=True)

        request = Request(environ, populate_request=False)
        environ["wsgi.input"] = io.BytesIO(request.get_data())
        self.requests.append(request)
        response = (self.meddle and self.meddle(request, forward)) or forward()
        return response(environ, start_response)

    @staticmethod
    def refusal(status, code, details=""):
        from werkzeug import Response

        return Response(f"<Error><Code>{code}</Code><Message>No.</Message>{details}</Error>", status)


@pytest.fixture(scope="session")
def _server():
    server = Server()
    threading.Thread(target=server.http.serve_forever, daemon=True).start()
    yield server
    server.http.shutdown()


@pytest.fixture
def s3(_server, monkeypatch, tmp_path):
    """The server, with a new bucket at `s3.uri`, and an environment that leads only there."""
    import boto3

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": _server.endpoint,
        "AWS_ACCESS_KEY_ID": "hush-key",
        "AWS_SECRET_ACCESS_KEY": "hush-secret",
        "AWS_SESSION_TOKEN": "hush-token",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "aws-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "aws-credentials"),
    }.items():
        monkeypatch.setenv(name, value)
    _server.meddle, _server.requests = None, []
    _server.bucket = f"b{uuid.uuid4().hex}"
    _server.uri, _server.client = f"s3://{_server.bucket}", boto3.client("s3")
    _server.client.create_bucket(Bucket=_server.bucket)
    return _server


@pytest.fixture(scope="session")
def _emulator():
    from tests.publishing.gcs import Apart

    with Apart(ctx=multiprocessing.get_context("spawn")) as manager:
        yield manager.Emulator()


@pytest.fixture
def gcs(_emulator, monkeypatch, tmp_path):
    """The emulator, with a new bucket at `gcs.uri`, and an environment that leads only there, with no credentials."""
    for name in [name for name in os.environ if name.startswith(("GOOGLE_", "SERVICE_ACCOUNT", "STORAGE_EMULATOR"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CLOUD_STORAGE_EMULATOR_ENDPOINT", _emulator.url())
    monkeypatch.setenv("HOME", str(tmp_path))  # where gcloud keeps the default credentials
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, _emulator.url().removeprefix("http://"))
    _emulator.uri = _emulator.new_bucket()
    return _emulator


@pytest.fixture(params=["disk", *(pytest.param(store, marks=pytest.mark.engine) for store in ("s3", "gcs"))])
def out(request, tmp_path):
    """A place for a dataset, on each kind of storage."""
    return str(tmp_path / "data") if request.param == "disk" else f"{request.getfixturevalue(request.param).uri}/data"
