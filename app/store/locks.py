"""Locks that are freed however their holder ends, and the scratch folders that they guard."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Protocol
from uuid import uuid4

from filelock import FileLock, Timeout


class Lock(Protocol):
    @property
    def is_locked(self) -> bool:
        """False once it has been released or lost."""

    def release(self) -> None: ...


class Locks(ABC):
    @abstractmethod
    def holding(self, name: str) -> AbstractContextManager[None]:
        """Wait for a lock, and hold it meanwhile."""

    @abstractmethod
    def try_lock(self, name: str) -> Lock | None:
        """Take a lock if it is free."""

    @abstractmethod
    def count_held(self, prefix: str) -> int: ...


class FileLocks(Locks):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        with FileLock(self._folder / f"{name}.lock"):
            yield

    def try_lock(self, name: str) -> Lock | None:
        return try_lock(self._folder / f"{name}.lock")

    def count_held(self, prefix: str) -> int:
        attempts = [try_lock(path) for path in self._folder.glob(f"{prefix}*.lock")]
        for lock in filter(None, attempts):
            lock.release()
        return attempts.count(None)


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
