"""Bytes that pass between processes: in memory while they are few, else in a file."""

import asyncio
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from labelset.limits import MIB

# Parsing this much JSON takes about a millisecond.
SMALL_BYTES = 64 * 1024
MOST_IN_MEMORY = 4 * MIB

Content = bytes | Path


@dataclass(frozen=True)
class Payload:
    content: Content
    place: str | Path
    """Of the folder for whatever this request must put on disk; created on first need."""
    boundary: bytes | None = None
    """Of a multipart form. Anything else is read as JSON."""
    charset: str | None = None
    """Of a form's fields, if the request declares one."""

    @property
    def is_small(self) -> bool:
        return isinstance(self.content, bytes) and len(self.content) <= SMALL_BYTES

    @property
    def folder(self) -> Path:
        return Path(self.place)

    def open(self) -> BinaryIO:
        return self.content.open("rb") if isinstance(self.content, Path) else BytesIO(self.content)

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content

    def path(self, name: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    async def discard(self) -> None:
        if self.folder.exists():
            await asyncio.to_thread(shutil.rmtree, self.folder, ignore_errors=True)


def append(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.writelines(chunks)


def stream(file: BinaryIO) -> Iterator[bytes]:
    """Takes an open file, which stays readable after its folder has been discarded."""
    with file:
        while chunk := file.read(MIB // 4):
            yield chunk
