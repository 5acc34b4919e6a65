"""The bytes of a file, out of their archive or compression, and its text as lines of UTF-8."""

import bz2
import codecs
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from lzma import LZMAError
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast

import numpy as np
from charset_normalizer import from_bytes

from labelset.errors import InvalidDataError, LimitExceededError
from labelset.limits import MIB, Limits
from labelset.messages import cause, listing, show
from labelset.tables.context import Context

ZIP = b"PK\x03\x04"
DAMAGE = (OSError, EOFError, zlib.error, LZMAError, zipfile.BadZipFile)


class Source:
    """Can be opened any number of times, as some formats are read in several passes."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self._path = path
        self._member: zipfile.ZipInfo | None = None
        if self.start().startswith(ZIP):
            with self.open() as stream, zipfile.ZipFile(stream) as archive:
                self._member = _data_file(archive.infolist(), limits)

    def start(self) -> bytes:
        with self.open() as stream:
            return stream.read(10)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(self._path.open("rb"))
            try:
                if self._member:
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream = stack.enter_context(archive.open(self._member))
                yield stream
            except (*DAMAGE, NotImplementedError, UnicodeDecodeError) as error:
                raise InvalidDataError(
                    f"The file is damaged or cut short ({cause(error)}). Send it again."
                ) from None

    @contextmanager
    def open_decompressed(self) -> Iterator[IO[bytes]]:
        start = self.start()
        with self.open() as stream:
            if start.startswith(b"\x1f\x8b"):
                stream = cast(IO[bytes], gzip.GzipFile(fileobj=stream))
            elif start.startswith(b"BZh") and start[4:] in (b"1AY&SY", b"\x17rE8P\x90"):
                stream = bz2.BZ2File(stream)
            with stream:
                yield stream


def _data_file(members: list[zipfile.ZipInfo], limits: Limits) -> zipfile.ZipInfo | None:
    """None for a workbook, which is a zip archive itself."""
    if any(member.filename.lower().endswith("workbook.xml") for member in members):
        return None
    files = [member for member in members if not (member.is_dir() or _is_clutter(member.filename))]
    if len(files) != 1:
        names = listing([member.filename for member in files]) or "no data file"
        raise InvalidDataError(f"The zip archive holds {names}. Unpack it, and send one file.")
    if files[0].flag_bits & 1:
        raise InvalidDataError("The zip archive has a password. Unpack it, and send its file.")
    limits.check("max_decompressed_bytes", files[0].file_size, "bytes once unpacked")
    return files[0]


def _is_clutter(name: str) -> bool:
    """What systems add to an archive, and the notes that come with published data."""
    path = PurePosixPath(name.lower())
    is_hidden = any(part.startswith((".", "__macosx")) for part in path.parts)
    return is_hidden or path.stem in ("readme", "license", "licence") or path.name == "thumbs.db"


BLOCK_BYTES = 2 * MIB
HEAD_BYTES = MIB // 4
HEAD_LINES = 5
LONGEST_LINE = 64 * MIB
LINES_PER_ROW = 10
"""Room for comments, blank lines and cells of several lines."""

_ENCODINGS = ["utf_8", "cp1252"]
_ENCODINGS_WITH_NULS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NOT_FOR_FILES = {"idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"}
_NOT_TEXT = (
    "The file is not text in a known encoding, or holds a NUL byte. Send CSV, TSV, xlsx, Parquet, "
    "JSON Lines, ARFF or LIBSVM, and save text as UTF-8 or set `encoding`. Only text may be "
    "gzipped or bzipped."
)


class TextBlock(NamedTuple):
    text: bytes
    """Whole lines, each ending in a line feed."""
    last_line: int


class TextFile:
    def __init__(self, source: Source, context: Context) -> None:
        self._source = source
        self._context = context
        # This first pass also refuses a bomb, before any memory is spent on its rows.
        sample, limits = b"", context.limits
        with source.open_decompressed() as stream:
            while chunk := stream.read(BLOCK_BYTES):
                chunk += _rest_of_character(chunk, stream)
                limits.check("max_decompressed_bytes", stream.tell(), "or more bytes of text")
                if not sample or (sample.isascii() and not chunk.isascii()):
                    sample = chunk
        self._encoding = _encoding(sample, context)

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

    def blocks(self) -> Iterator[TextBlock]:
        limits = self._context.limits
        most_lines = LINES_PER_ROW * limits.max_rows + limits.max_features + limits.max_labels
        lines = 0
        for block in self._whole_lines():
            if b"\0" in block:
                raise InvalidDataError(_NOT_TEXT)
            # Several times faster than bytes.count.
            lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            if lines > most_lines and not self._context.in_batches:
                limits.check("max_rows", lines, "or more lines")
            yield TextBlock(block, lines)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, from 1."""
        lines = (line for text, _ in self.blocks() for line in text.decode().split("\n")[:-1])
        return enumerate(lines, start=1)

    def _whole_lines(self) -> Iterator[bytes]:
        with self._source.open_decompressed() as stream:
            file = io.TextIOWrapper(stream, self._encoding)
            try:
                while text := file.read(BLOCK_BYTES):
                    text += (rest := file.readline(LONGEST_LINE))
                    if len(rest) == LONGEST_LINE:
                        raise LimitExceededError(
                            f"A line is longer than the limit of {LONGEST_LINE:,} bytes. "
                            "Write each row on a line of its own."
                        )
                    if not text.endswith("\n"):
                        text = text.removesuffix("\x1a").removesuffix("\n") + "\n"  # DOS ends so
                    yield text.encode()
            except UnicodeError as error:
                unread = len(error.object) - error.start if type(error) is UnicodeDecodeError else 0
                raise InvalidDataError(
                    f"The file is not {self._encoding.removesuffix('-sig')} text at byte "
                    f"{stream.tell() - unread:,}. Save it as UTF-8, or set `encoding`."
                ) from None
            finally:
                file.detach()


def _rest_of_character(chunk: bytes, stream: IO[bytes]) -> bytes:
    """A chunk that ends on two ASCII bytes splits no character, and so can serve as a sample."""
    rest = bytearray()
    while not (rest or chunk)[-2:].isascii() and len(rest) < MIB and (more := stream.read(4)):
        rest += more
    return bytes(rest)


def _encoding(sample: bytes, context: Context) -> str:
    # Tables are not prose, so nothing is ruled out for looking messy.
    candidates = _ENCODINGS_WITH_NULS if b"\0" in sample else _ENCODINGS
    matches = from_bytes(sample, cp_isolation=candidates, threshold=10, preemptive_behaviour=False)
    # Nearly any bytes are Windows-1252, and it can outscore UTF-8 that mixes scripts.
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if context.options.encoding and not (match and match.bom):
        return _given_encoding(context.options.encoding)
    # One stray NUL makes any text pass for UTF-16, in which its line ends then vanish.
    if match is None or (b"\n" in sample and not match.bom and "\n" not in str(match)):
        raise InvalidDataError(_NOT_TEXT)
    if match.encoding == "cp1252":
        context.warn(
            "The file is not UTF-8, and was read as Windows-1252. "
            "If names look wrong, set `encoding`."
        )
    return "utf-8-sig" if match.encoding == "utf_8" else codecs.lookup(match.encoding).name


def _given_encoding(name: str) -> str:
    try:
        encoding = codecs.lookup(name).name
        if encoding not in _NOT_FOR_FILES:
            "a".encode(encoding)  # refuses codecs that are not for text, such as zlib
            return encoding
    except (LookupError, ValueError):
        pass
    raise InvalidDataError(f'The encoding {show(name)} is not known. Use a name such as "cp1251".')
