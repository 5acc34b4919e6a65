"""Conditional uploads, against a stand-in for S3 that can lose a reply."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from app.errors import UnavailableError
from app.store.bucket import BucketBlobs


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.blobs.get(self.path)
        self.reply(404 if content is None else 200, content or b"")

    do_HEAD = do_GET

    def do_PUT(self):
        server, content = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if server.intruder is not None:
            server.blobs[self.path], server.intruder = server.intruder, None
        is_taken = self.headers["If-None-Match"] and self.path in server.blobs
        if is_taken or self.headers["If-Match"] not in (None, self.tag()):
            return self.reply(412)
        server.blobs[self.path] = content
        return self.reply(503 if server.loses_replies else 200)

    def tag(self):
        return hashlib.sha256(self.server.blobs.get(self.path, b"")).hexdigest()

    def reply(self, status, content=b""):
        self.send_response(status)
        self.send_header("ETag", self.tag())
        self.send_header("Last-Modified", self.date_time_string())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.blobs, server.loses_replies, server.intruder = {}, False, None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def blobs(server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    # All explicit, or the client would look for credentials on the network.
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tests")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-secret")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return BucketBlobs("s3://bucket", tmp_path)


def test_an_upload_whose_reply_was_lost_has_succeeded(server, blobs, tmp_path):
    server.loses_replies = True
    (file := tmp_path / "file").write_bytes(b"ours")
    blobs.put("model", file)
    blobs.swap("index", None, b"first")
    blobs.swap("index", b"first", b"second")
    assert (blobs.read("model"), blobs.read("index")) == (b"ours", b"second")


def test_an_upload_never_replaces_another_writer_s(server, blobs, tmp_path):
    (file := tmp_path / "file").write_bytes(b"ours")
    server.intruder = b"them"
    with pytest.raises(FileExistsError):
        blobs.put("key", file)
    # The other writer comes before the comparison, and then between that and the upload.
    for expected, server.intruder in ((None, None), (b"old", None), (b"them", b"again")):
        with pytest.raises(UnavailableError, match="at the same time"):
            blobs.swap("key", expected, b"ours")
    assert blobs.read("key") == b"again"
