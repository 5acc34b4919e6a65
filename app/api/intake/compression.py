"""Request bodies with a Content-Encoding."""

import asyncio
import zlib
from collections.abc import AsyncGenerator
from contextlib import aclosing

from app.errors import InvalidRequestError
from app.limits import MIB, Limits
from app.messages import show

_CODINGS = (b"gzip", b"x-gzip", b"deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE_BYTES = MIB // 4
# Each member of a gzip stream costs a turn of the event loop. Real files have few, or large ones.
_MOST_MEMBERS = 100_000


async def decompressed(
    chunks: AsyncGenerator[bytes, None], coding: bytes, limits: Limits
) -> AsyncGenerator[bytes, None]:
    """In small pieces, so that the caller's limits stop a body that expands a thousandfold."""
    if coding not in _CODINGS:
        raise InvalidRequestError(
            f"The Content-Encoding {show(coding.decode('latin-1'))} is not supported. Send the "
            "body with gzip or deflate, or uncompressed."
        )
    broken = InvalidRequestError(f"The body is not a whole {coding.decode()} stream.")
    decoder, size, members = zlib.decompressobj(_GZIP_OR_ZLIB), 0, 1
    async with aclosing(chunks):
        async for chunk in chunks:
            while chunk:
                if decoder.eof:
                    decoder, members = zlib.decompressobj(_GZIP_OR_ZLIB), members + 1
                if members > _MOST_MEMBERS:
                    raise InvalidRequestError("The body has too many gzip members. Send one.")
                try:
                    piece = decoder.decompress(chunk, _PIECE_BYTES)
                except zlib.error:
                    raise broken from None
                chunk = decoder.unused_data if decoder.eof else decoder.unconsumed_tail
                size += len(piece)
                limits.check("max_decompressed_bytes", size, "or more decompressed bytes")
                yield piece
                await asyncio.sleep(0)
    if not decoder.eof:
        raise broken
