"""Receiving a body within its size limit, its deadline and the budget that all bodies share."""

import asyncio
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from fastapi import Request
from python_multipart.multipart import parse_options_header
from starlette.types import Message

from app.api.parsing import MOST_IN_MEMORY, SMALL_BYTES, Payload, append
from app.api.protocol import BODY_HAS_ARRIVED
from app.errors import BodyTooLargeError, RequestTimeoutError, UnavailableError
from app.settings import Settings
from app.store.locks import Scratch
from labelset.errors import LimitExceededError, RequestError
from labelset.limits import MIB, Limits
from labelset.messages import show
from labelset.tables import parse_json
from labelset.validation import Fields, validate

# Each of these bytes extends a body's deadline by a second, so that a trickle cannot last.
_LEAST_BYTES_PER_SECOND = 1024


class Receiver(Protocol):
    settings: Settings
    scratch: Scratch


class BodyBudget:
    """The bytes of the bodies of all unfinished requests, small ones apart."""

    def __init__(self) -> None:
        self.in_memory = self.in_flight = 0


async def receive(request: Request, service: Receiver, *, is_file: bool = False) -> Payload:
    """The caller must hand the payload to the service, which discards it."""
    settings, headers = service.settings, dict(request.scope["headers"])
    boundary, charset = _form_options(headers.get(b"content-type", b""))
    limit = "max_upload_bytes" if is_file or boundary else "max_body_bytes"
    length = int(headers.get(b"content-length", 0))
    _check(settings, limit, length)
    coding = headers.get(b"content-encoding", b"identity").decode("latin-1").lower()
    decompressor = None if coding == "identity" else Decompressor(coding, settings)
    place = service.scratch.reserve()
    if 0 < length <= SMALL_BYTES and decompressor is None and BODY_HAS_ARRIVED in request.scope:
        # Most predictions: they need neither the budget nor a timer, which would slow them.
        return Payload(_chunk(await request.receive()), place, boundary, charset)

    body = _Body(request.app.state.body_budget, settings, place)
    incoming = _Incoming(request, settings.body_timeout_seconds)
    try:
        while not incoming.is_complete:
            chunk = await incoming.read()
            _check(settings, limit, incoming.size)
            if decompressor is None:
                await body.add(chunk)
                continue
            for piece in decompressor.pieces(chunk, incoming.is_complete):
                _check(settings, limit, body.size + len(piece))
                await body.add(piece)
                await asyncio.sleep(0)  # one chunk can expand for a long time
        return Payload(await body.content(), place, boundary, charset)
    except BaseException:
        await Payload(b"", place).discard()
        raise


async def receive_fields(request: Request, service: Receiver, kind: type[Fields]) -> Fields:
    """For a small JSON body. FastAPI would read one of any size, and before checking the key."""
    payload = await receive(request, service)
    await payload.discard()
    if not isinstance(payload.content, bytes):
        raise BodyTooLargeError("This route takes only a small JSON object.")
    return validate(kind, parse_json(payload.content, service.settings))


class _Body:
    """Kept in memory while it is modest and the budget allows, and otherwise in a file."""

    def __init__(self, budget: BodyBudget, settings: Settings, place: str) -> None:
        self._budget, self._settings, self._place = budget, settings, place
        self._chunks: list[bytes] = []
        self.size = self._counted = self._written = 0

    async def add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self.size += len(chunk)
        if self.size <= SMALL_BYTES:
            return
        budget, settings = self._budget, self._settings
        if not self._counted and (task := asyncio.current_task()):
            task.add_done_callback(self._release)  # the server runs each request as one task
        budget.in_flight += self.size - self._counted
        budget.in_memory += self.size - self._counted
        self._counted = self.size
        if budget.in_flight > max(settings.max_inflight_bytes, self.size):
            raise UnavailableError(
                "The server is holding too many large requests. Try again shortly, or raise "
                "LABELSET_MAX_INFLIGHT_BYTES on the server."
            )
        is_long = self.size - self._written > MOST_IN_MEMORY
        if is_long or budget.in_memory > settings.max_buffered_bytes:
            await self._write()

    async def content(self) -> bytes | Path:
        if self._written:
            return await self._write()
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    async def _write(self) -> Path:
        path = Path(self._place, "body")
        await asyncio.to_thread(append, path, self._chunks)
        self._budget.in_memory -= self.size - self._written
        self._chunks, self._written = [], self.size
        return path

    def _release(self, _: object) -> None:
        self._budget.in_flight -= self._counted
        self._budget.in_memory -= self._counted - self._written
        self._chunks = []


class _Incoming:
    """The chunks of a body as they arrive, which they must do in time."""

    def __init__(self, request: Request, timeout: float) -> None:
        self._request = request
        self._timeout = self._seconds_left = timeout
        self.size, self.is_complete = 0, False

    async def read(self) -> bytes:
        start = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds_left):
                message = await self._request.receive()
        except TimeoutError:
            raise RequestTimeoutError(
                f"The body stalled after {self.size:,} bytes. Send it again, or raise "
                "LABELSET_BODY_TIMEOUT_SECONDS on the server."
            ) from None
        chunk = _chunk(message)
        self.size, self.is_complete = self.size + len(chunk), not message.get("more_body")
        gained = len(chunk) / _LEAST_BYTES_PER_SECOND - (time.monotonic() - start)
        self._seconds_left = min(self._seconds_left + gained, self._timeout)
        return chunk


def _chunk(message: Message) -> bytes:
    if message["type"] != "http.request":
        raise ConnectionAbortedError
    chunk: bytes = message.get("body", b"")
    return chunk


def _form_options(content_type: bytes) -> tuple[bytes | None, str | None]:
    """The boundary and the charset of a multipart body."""
    if not content_type.lower().startswith(b"multipart/"):
        return None, None
    options = parse_options_header(content_type)[1]
    if not options.get(b"boundary"):
        raise RequestError("The multipart Content-Type lacks its boundary.")
    return options[b"boundary"], options.get(b"charset", b"").decode("latin-1") or None


def _check(settings: Settings, limit: str, size: int) -> None:
    try:
        settings.check(limit, size, "or more bytes in the body")
    except LimitExceededError as error:
        raise BodyTooLargeError(str(error)) from None


_CODINGS = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE_BYTES = MIB // 4
# Each member of a gzip stream costs a turn of the event loop. Real files have few, or large ones.
_MOST_MEMBERS = 100_000


class Decompressor:
    def __init__(self, coding: str, limits: Limits) -> None:
        if coding not in _CODINGS:
            raise RequestError(
                f"The Content-Encoding {show(coding)} is not supported. Send the body with gzip "
                "or deflate, or uncompressed."
            )
        self._coding, self._limits = coding, limits
        self._stream, self._members, self._size = zlib.decompressobj(_GZIP_OR_ZLIB), 1, 0

    def pieces(self, chunk: bytes, is_last: bool) -> Iterator[bytes]:
        """Small ones, so that the caller's limits stop a body that expands a thousandfold."""
        while chunk:
            if self._stream.eof:
                self._stream, self._members = zlib.decompressobj(_GZIP_OR_ZLIB), self._members + 1
            if self._members > _MOST_MEMBERS:
                raise RequestError("The body has too many gzip members. Send one.")
            try:
                piece = self._stream.decompress(chunk, _PIECE_BYTES)
            except zlib.error:
                raise self._broken() from None
            chunk = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            self._size += len(piece)
            self._limits.check("max_decompressed_bytes", self._size, "or more decompressed bytes")
            yield piece
        if is_last and not self._stream.eof:
            raise self._broken()

    def _broken(self) -> RequestError:
        return RequestError(f"The body is not a whole {self._coding} stream.")
