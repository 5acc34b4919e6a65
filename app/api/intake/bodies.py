"""Receiving a body within its limit, without holding a large one in memory."""

import asyncio
from pathlib import Path

from fastapi import Request
from python_multipart.multipart import parse_options_header

from app.api.intake.payload import MOST_IN_MEMORY, Payload, append
from app.api.runtime import Service
from app.data import parse_json
from app.errors import BodyTooLargeError, InvalidRequestError, LimitExceededError
from app.validation import Fields, validate


async def receive(request: Request, service: Service, *, is_file: bool = False) -> Payload:
    """The caller must hand the payload to the service, which discards it."""
    headers = dict(request.scope["headers"])
    boundary = _boundary(headers.get(b"content-type", b""))
    limit = "max_upload_bytes" if is_file or boundary else "max_body_bytes"
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise InvalidRequestError("Send the body uncompressed. Only an uploaded file may be.")
    _check(service, limit, int(headers.get(b"content-length", 0)))

    place = service.scratch.reserve()
    chunks: list[bytes] = []
    size = written = 0
    try:
        while True:
            message = await request.receive()
            if message["type"] != "http.request":
                raise ConnectionAbortedError
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            _check(service, limit, size)
            is_last = not message.get("more_body")
            if is_last and size <= MOST_IN_MEMORY:
                return Payload(b"".join(chunks), place, boundary)
            if is_last or size - written > MOST_IN_MEMORY:
                await asyncio.to_thread(append, Path(place, "body"), chunks)
                chunks, written = [], size
            if is_last:
                return Payload(Path(place, "body"), place, boundary)
    except BaseException:
        await Payload(b"", place).discard()
        raise


async def receive_fields(request: Request, service: Service, kind: type[Fields]) -> Fields:
    """For a small JSON body. FastAPI would read one of any size, and before checking the key."""
    payload = await receive(request, service)
    await payload.discard()
    if not isinstance(payload.content, bytes):
        raise BodyTooLargeError("This route takes only a small JSON object.")
    return validate(kind, parse_json(payload.content, service.settings))


def _boundary(content_type: bytes) -> bytes | None:
    if not content_type.lower().startswith(b"multipart/"):
        return None
    if boundary := parse_options_header(content_type)[1].get(b"boundary"):
        return boundary
    raise InvalidRequestError("The multipart Content-Type lacks its boundary.")


def _check(service: Service, limit: str, size: int) -> None:
    try:
        service.settings.check(limit, size, "or more bytes in the body")
    except LimitExceededError as error:
        raise BodyTooLargeError(str(error)) from None
