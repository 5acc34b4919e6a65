"""File locks, and scratch folders on the local disk that are swept after a crash."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout


def try_lock(path: Path) -> FileLock | None:
    """Take a lock if it is free. The system frees it when its process ends, in whatever way."""
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


class Scratch:
    """A folder that is locked for as long as its process lives, so that it can be swept after."""

    def __init__(self, parent: Path) -> None:
        self._folder = parent / uuid4().hex
        self._numbers = count()
        self._lock = FileLock(self._folder.with_suffix(".lock"), thread_local=False)
        self._lock.acquire()

    def reserve(self) -> str:
        """A place for one request's folder. Most never need it, nor the cost of a `Path`."""
        return f"{self._folder}/{next(self._numbers)}"

    def close(self) -> None:
        _remove(self._folder)
        self._lock.release()


@contextmanager
def temporary_path(parent: Path) -> Iterator[Path]:
    with closing(Scratch(parent)) as scratch:
        path = Path(scratch.reserve())
        path.parent.mkdir()
        yield path


def sweep_scratch(parent: Path) -> None:
    for folder in {path.with_suffix("") for path in parent.iterdir()}:
        if lock := try_lock(folder.with_suffix(".lock")):
            _remove(folder)
            lock.release()


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()
