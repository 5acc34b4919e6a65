"""Local files, with their failures as the client's errors."""

import os
from collections.abc import Iterable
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
