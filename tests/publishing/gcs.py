"""gcp-storage-emulator on loopback, with the part of Google's XML API that it lacks and obstore writes with.

pyarrow's requests, so all reads and listings, are answered by the emulator alone. It runs in a process of its own,
since pyarrow holds Python's lock while it starts a download.
"""

import logging
import threading
import uuid
from functools import partial
from http.server import ThreadingHTTPServer
from multiprocessing.managers import BaseManager
from urllib.parse import parse_qs, unquote, urlsplit

from gcp_storage_emulator.handlers import buckets, objects
from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage


class Emulator:
    def __init__(self):
        logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
        self.storage, self.lock, self.uploads = Storage(use_memory_fs=True), threading.RLock(), {}
        self.http = _Server(("127.0.0.1", 0), partial(_Handler, self))
        self.endpoint = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, daemon=True).start()

    def url(self):
        return self.endpoint

    def new_bucket(self):
        self.bucket, self.refused = f"b{uuid.uuid4().hex}", None
        buckets.create_bucket(self.bucket, self.storage)
        return f"gs://{self.bucket}"

    def refuse_reads(self, part_of_url):
        self.refused = part_of_url

    def put(self, name, data, **metadata):
        """One object and no marker for its folders, as gsutil and Google's client libraries write it."""
        described = objects._make_object_resource(
            self.endpoint, self.bucket, name, "text/plain", str(len(data)), metadata
        )
        with self.lock:
            self.storage.create_file(self.bucket, name, data, objects._checksums(data, described))

    def names(self):
        return sorted(self.storage.objects.get(self.bucket, {}))


class Apart(BaseManager):
    """Its `Emulator()` makes one in the manager's process."""


Apart.register("Emulator", Emulator)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """pyarrow hangs up on a download once it has the bytes that it wants."""


class _Handler(RequestHandler):
    def __init__(self, emulator, *arguments):
        self.emulator = emulator
        super().__init__(emulator.storage, *arguments)

    def do_GET(self):
        if self.emulator.refused and self.emulator.refused in self.path:
            return self._answer(403, b'{"error": {"code": 403, "message": "No."}}')
        return super().do_GET()

    def do_PUT(self):
        url = urlsplit(self.path)
        bucket, _, name = unquote(url.path)[1:].partition("/")
        if bucket != self.emulator.bucket:
            return getattr(super(), f"do_{self.command}")()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.emulator.lock:
            return self._answer(*self._change(name, parse_qs(url.query, keep_blank_values=True), body))

    do_POST = do_DELETE = do_PUT

    def _change(self, name, query, body):
        emulator, exists = self.emulator, name in self.emulator.names()
        if self.command == "DELETE":
            if exists:
                self.storage.delete_file(emulator.bucket, name)
            return (204 if exists else 404,)
        if "uploads" in query:
            emulator.uploads[name] = {}
            return 200, b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
        if "partNumber" in query:
            emulator.uploads[name][int(query["partNumber"][0])] = body
            return (200,)
        if "uploadId" in query:
            emulator.put(name, b"".join(part for _, part in sorted(emulator.uploads.pop(name).items())))
            return 200, b"<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>"
        if exists and self.headers.get("x-goog-if-generation-match") == "0":
            return (412,)
        if source := unquote(self.headers.get("x-goog-copy-source", "")).partition("/")[2]:
            if source not in emulator.names():
                return (404,)
            body = self.storage.get_file(emulator.bucket, source)
        emulator.put(name, body)
        return (200,)

    def _answer(self, status, body=b""):
        self.send_response(status)
        for header, value in {"ETag": '"1"', "x-goog-generation": "1", "Content-Length": len(body)}.items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(body)
