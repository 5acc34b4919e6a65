"""Local files: changes that survive a crash whole or not at all, and failures as our errors."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeGuard

from labelset.errors import RequestError
from labelset.fields import FilePath


def is_path(data: object) -> TypeGuard[FilePath]:
    return isinstance(data, str | os.PathLike)


def open_file(path: FilePath) -> BinaryIO:
    try:
        return Path(path).expanduser().open("rb")
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}.") from error


def save(chunks: Iterable[bytes], destination: FilePath | BinaryIO) -> None:
    if not isinstance(destination, str | os.PathLike):
        destination.writelines(chunks)
        return
    try:
        with Path(destination).expanduser().open("wb") as file:
            file.writelines(chunks)
    except OSError as error:
        raise RequestError(f"Cannot write {destination}: {error.strerror}.") from error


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
