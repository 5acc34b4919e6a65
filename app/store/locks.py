"""Named locks between processes, which are freed when their holder ends, in whatever way."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from app.store.files import try_lock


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
