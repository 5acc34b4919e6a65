"""Request bodies with a Content-Encoding."""

import zlib
from collections.abc import Iterator

from labelset.errors import RequestError
from labelset.limits import MIB, Limits
from labelset.messages import show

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
