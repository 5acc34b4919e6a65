"""The bytes of an upload, out of their zip archive or compression."""

import bz2
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from lzma import LZMAError
from pathlib import Path, PurePosixPath
from typing import IO, cast

from labelset.errors import InvalidDataError
from labelset.limits import Limits
from labelset.messages import cause, listing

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
