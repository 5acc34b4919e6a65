"""Running the API on a socket, until it is told to stop and has drained."""

import gc
import os
import signal
import socket
from collections.abc import Callable
from types import FrameType

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app import logs
from app.api.application import create_application
from app.api.runtime import Service
from app.api.siblings import bind, share_port
from app.processes import when_parent_exits
from app.settings import Settings


class HttpProtocol(HttpToolsProtocol):
    """Declines an upgrade by parsing the request again without that header.

    Java's HttpClient and `curl --http2` offer `Upgrade: h2c`, and httptools then skips the body.
    uvicorn's other parser, h11, keeps it, but is too slow for small predictions.
    """

    def data_received(self, data: bytes) -> None:
        super().data_received(b"")  # which stops the timer of an idle connection
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()
        elif self.parser.get_method() == b"CONNECT":
            raise httptools.HttpParserError("CONNECT is an upgrade whatever its headers.")

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([start, *headers, b"", b""])


Hook = Callable[[], object]

_DRAIN_SECONDS = 25


class _Server(uvicorn.Server):
    def __init__(self, service: Service, on_ready: Hook, on_stop: Hook) -> None:
        config = uvicorn.Config(
            create_application(service),
            http=HttpProtocol,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=75,  # outlasts the idle time of common load balancers
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)
        self._service, self._on_ready, self._on_stop = service, on_ready, on_stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # Otherwise each full collection walks every imported module, and stalls a request.
        gc.freeze()
        self._on_ready()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.is_draining = True
        self._on_stop()
        super().handle_exit(sig, frame)


def run(service: Service, listener: socket.socket, on_ready: Hook, on_stop: Hook) -> None:
    if service.settings.processes > 1:
        share_port(listener)
    server = _Server(service, on_ready, on_stop)
    # Having drained, uvicorn raises the signal again for whichever handler it found.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    server.run([listener])


def _run_sibling() -> None:
    """One of the further processes of `labelset serve --processes`."""
    settings = Settings()
    logs.configure(settings.log_level)
    when_parent_exits(lambda: os._exit(0))
    listener = bind(settings.host, settings.port, is_shared=True)
    run(Service(settings), listener, lambda: None, lambda: None)


if __name__ == "__main__":
    _run_sibling()
