"""uvicorn's fast HTTP protocol, mended for clients that offer an upgrade, and with fewer writes.

Java's HttpClient and `curl --http2` offer `Upgrade: h2c`, and httptools then skips the body.
uvicorn's other parser, h11, keeps it, but is pure Python and too slow for small predictions.
"""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# A key of the scope, set once reading the body cannot have to wait.
BODY_HAS_ARRIVED = "labelset.body_has_arrived"
# Another: the server's own set of the tasks that handle requests, this one included.
IN_FLIGHT = "labelset.in_flight"


class HttpProtocol(HttpToolsProtocol):
    """Declines an upgrade by parsing the request again without that header."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._joining = _JoiningTransport(transport)
        self.transport = cast(asyncio.Transport, self._joining)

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
            self.scope[IN_FLIGHT] = self.tasks  # type: ignore[literal-required]
            super().on_headers_complete()
        elif self.parser.get_method() == b"CONNECT":
            raise httptools.HttpParserError("CONNECT is an upgrade whatever its headers.")

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self.scope[BODY_HAS_ARRIVED] = True  # type: ignore[literal-required]
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._joining.flush()  # the reply to HEAD has no body
        super().on_response_complete()

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([start, *headers, b"", b""])


class _JoiningTransport:
    """Holds the head of a reply back for its body. uvicorn would send them apart."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        head, self._head = self._head, b""
        if head:
            self._transport.writelines((head, data))
        elif data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        else:
            self._transport.write(data)

    def flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()
