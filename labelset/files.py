"""Local files: changes that survive a crash whole or not at all, and failures as our errors."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import BinaryIO, TypeGuard

from labelset.errors import RequestError
from labelset.fields import FilePath


def is_path(data: object) -> TypeGuard[FilePath]:
    return isinstance(data, str | os.PathLike)


def readable(path: FilePath) -> Path:
    """The path, with ~ expanded. It is not opened, as a pipe can be read only once."""
    found = Path(path).expanduser()
    if found.is_dir() or not os.access(found, os.R_OK):
        open_file(path)  # for the system's own reason
    return found


def open_file(path: FilePath) -> BinaryIO:
    try:
        file = Path(path).expanduser().open("rb")
        if file.seekable():
            return file
        with file:  # a pipe has no length to declare, and could not be sent again
            copy = TemporaryFile()  # noqa: SIM115
            copyfileobj(file, copy)
        copy.seek(0)
        return copy
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}.") from error


@contextmanager
def writing(path: FilePath) -> Iterator[Path]:
    """Yield the path, with ~ expanded, and word any failure to write it."""
    try:
        yield Path(path).expanduser()
    except OSError as error:
        raise RequestError(f"Cannot write {path}: {error.strerror}.") from error


def save(chunks: Iterable[bytes], destination: FilePath | BinaryIO) -> None:
    if not isinstance(destination, str | os.PathLike):
        destination.writelines(chunks)
        return
    with writing(destination) as path, path.open("wb") as file:
        file.writelines(chunks)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then takes the path's place. One writer at a time."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        move(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    flush(source)
    source.replace(target)
    flush(target.parent)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
