"""A text file, perhaps compressed, as a bounded stream of UTF-8 lines."""

import bz2
import gzip
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.data.context import Context
from app.data.formats.decoding import to_utf8
from app.errors import InvalidDataError, LimitExceededError
from app.limits import MIB
from app.messages import cause

BLOCK_BYTES = 4 * MIB
HEAD_BYTES = MIB // 4
HEAD_LINES = 5
LONGEST_LINE = 64 * MIB
LINES_PER_ROW = 10
"""Room for comments, blank lines and cells of several lines."""


class Block(NamedTuple):
    text: bytes
    """Whole lines, each ending in a line feed."""
    last_line: int


class TextFile:
    def __init__(self, path: Path, context: Context) -> None:
        self._path = path
        self._context = context
        self.stored_bytes = path.stat().st_size
        self._decompress = _decompressor(path)
        if self._decompress:
            # A dry run refuses a bomb before any memory is spent on its rows.
            for _ in self.blocks():
                pass

    @cached_property
    def head(self) -> str:
        """The first lines: enough to tell the format and its dialect."""
        head = b""
        for text, last_line in self.blocks():
            head += text
            if len(head) > (HEAD_BYTES if last_line >= HEAD_LINES else LONGEST_LINE):
                break
        first_lines = sum(len(line) + 1 for line in head.split(b"\n", HEAD_LINES)[:-1])
        return head[: max(first_lines, head.rfind(b"\n", 0, HEAD_BYTES) + 1)].decode()

    def blocks(self) -> Iterator[Block]:
        limits = self._context.limits
        most_lines = LINES_PER_ROW * limits.max_rows + limits.max_features + limits.max_labels
        lines = 0
        for block in _whole_lines(to_utf8(self._chunks(), self._context)):
            if b"\0" in block:
                raise InvalidDataError(
                    "The file holds NUL bytes, so it is not text. Send CSV, TSV, xlsx, "
                    "Parquet, JSON Lines, ARFF or LIBSVM; only text formats may be compressed."
                )
            if b"\r" in block:
                block = _with_line_feeds(block)
            lines += _count_lines(block)
            if lines > most_lines:
                limits.check("max_rows", lines, "or more lines")
            yield Block(block, lines)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, from 1."""
        lines = (line for text, _ in self.blocks() for line in text.decode().split("\n")[:-1])
        return enumerate(lines, start=1)

    def _chunks(self) -> Iterator[bytes]:
        limits = self._context.limits
        with self._decompress(self._path) if self._decompress else self._path.open("rb") as stream:
            try:
                while chunk := stream.read(_block_bytes(stream.tell())):
                    limits.check("max_decompressed_bytes", stream.tell(), "or more bytes of text")
                    yield chunk
            except (OSError, EOFError, zlib.error) as error:
                raise InvalidDataError(
                    f"The file is damaged or cut short ({cause(error)}). Send it again."
                ) from None


def _block_bytes(read_so_far: int) -> int:
    """Large blocks are quicker, but would be most of the memory that a short file needs."""
    return min(MIB + read_so_far // 8, BLOCK_BYTES)


def _with_line_feeds(block: bytes) -> bytes:
    letters = np.frombuffer(block, np.uint8)
    after_returns = letters.take(np.flatnonzero(letters == ord("\r")) + 1, mode="clip")
    if (after_returns == ord("\n")).all():
        return block.replace(b"\r", b"")  # several times faster than a search for two bytes
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _count_lines(block: bytes) -> int:
    # Several times faster than bytes.count.
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _decompressor(path: Path) -> Callable[[Path], BufferedIOBase] | None:
    with path.open("rb") as stream:
        start = stream.read(10)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile
    if start.startswith(b"BZh") and start[4:] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.BZ2File
    return None


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        # A final carriage return may be the first half of a line's end.
        if end := chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1:
            yield b"".join((rest, memoryview(chunk)[:end]))
            rest = b""
        rest += chunk[end:]
        if len(rest) > LONGEST_LINE:
            raise LimitExceededError(
                f"A line is longer than the limit of {LONGEST_LINE:,} bytes. "
                "Write each row on a line of its own."
            )
    if rest := rest.removesuffix(b"\x1a"):  # DOS ends a file so
        yield rest + b"\n"
