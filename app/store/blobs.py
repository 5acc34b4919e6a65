"""Files by key, such as "models/demo/index.json". Each is seen whole or not at all."""

import errno
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from app.errors import UnavailableError
from labelset.files import flush, move, replacing


class StoreUnavailableError(UnavailableError):
    pass


class ConflictingWriteError(StoreUnavailableError):
    """Another writer came first, as it can once a lock is lost. Starting again is safe."""

    def __init__(self) -> None:
        super().__init__("Another request made a change at the same time. Send this one again.")


class Blobs(ABC):
    """A lock can be lost unnoticed, so a key that several writers share is changed by `swap`.

    A missing key raises FileNotFoundError, and an outage StoreUnavailableError.
    """

    @abstractmethod
    def reading(self, key: str) -> AbstractContextManager[Path]:
        """A local file with the blob's content, which must not be changed."""

    @abstractmethod
    def writing(self, key: str) -> AbstractContextManager[Path]:
        """A local path to write, whose content then takes the blob's place."""

    @abstractmethod
    def put(self, key: str, file: Path) -> None:
        """Move in a file from the store's scratch. Raises FileExistsError rather than replace."""

    @abstractmethod
    def swap(self, key: str, expected: bytes | None, content: bytes) -> None:
        """Compare and swap: raises ConflictingWriteError unless the blob is as expected.

        None expects that there is no such blob.
        """

    @abstractmethod
    def names(self, prefix: str) -> list[str]:
        """The last parts of the keys and prefixes directly below a prefix, sorted."""

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete a blob, or all below a prefix, if there is any."""

    @abstractmethod
    def prune(self, prefix: str) -> None:
        """Remove what stands for a prefix, if nothing is below it."""

    def find(self, key: str) -> bytes | None:
        try:
            return self.read(key)
        except FileNotFoundError:
            return None

    def read(self, key: str) -> bytes:
        with self.reading(key) as path:
            return path.read_bytes()

    def write(self, key: str, content: bytes) -> None:
        with self.writing(key) as path:
            path.write_bytes(content)


class FolderBlobs(Blobs):
    def __init__(self, root: Path) -> None:
        self._root = root

    @contextmanager
    def reading(self, key: str) -> Iterator[Path]:
        path = self._root / key
        path.stat()
        yield path

    def writing(self, key: str) -> AbstractContextManager[Path]:
        return replacing(self._place(key))

    def put(self, key: str, file: Path) -> None:
        if self.exists(key):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), key)
        move(file, self._place(key))

    def swap(self, key: str, expected: bytes | None, content: bytes) -> None:
        with FileLock(self._root / "locks" / f"{key.replace('/', '-')}.lock"):
            if self.find(key) != expected:
                raise ConflictingWriteError
            self.write(key, content)

    def names(self, prefix: str) -> list[str]:
        try:
            names = [path.name for path in (self._root / prefix).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(name for name in names if not name.startswith("."))  # those are drafts

    def exists(self, key: str) -> bool:
        return (self._root / key).is_file()

    def delete(self, key: str) -> None:
        if (path := self._root / key).is_dir():
            shutil.rmtree(path, ignore_errors=True)  # another process may be doing the same
        else:
            path.unlink(missing_ok=True)

    def prune(self, prefix: str) -> None:
        with suppress(OSError):
            (self._root / prefix).rmdir()

    def _place(self, key: str) -> Path:
        """The key's path, once its folders are safely on the disk."""
        for parent in reversed(Path(key).parents):
            if not (folder := self._root / parent).is_dir():
                folder.mkdir(exist_ok=True)
                flush(folder.parent)
        return self._root / key
