"""Where everything lies within the store."""

import errno
import os
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from app.settings import Settings
from app.store.blobs import Blobs, FolderBlobs
from app.store.catalog import Catalog
from app.store.locks import FileLocks, Locks, temporary_path


class Store:
    def __init__(self, blobs: Blobs, locks: Locks, scratch: Path) -> None:
        self.blobs, self.locks = blobs, locks
        self.scratch = scratch
        """Always a local folder."""
        self.models = Catalog(blobs, locks)

    def lock(self, name: str) -> AbstractContextManager[None]:
        return self.locks.holding(name)

    def scratch_file(self) -> AbstractContextManager[Path]:
        """A local path for a file that `blobs.put` or `models.publish` can take."""
        return temporary_path(self.scratch)

    def check(self) -> None:
        """Raise OSError if the store's local folder cannot be written."""
        tempfile.TemporaryFile(dir=self.scratch).close()


def open_store(settings: Settings) -> Store:
    """Touches no network, so that the service can start during an outage."""
    if isinstance(settings.store, str):
        assert settings.database_url is not None
        return _in_bucket(settings.store, settings.database_url.get_secret_value())
    root = settings.store.resolve()
    for folder in ("models", "spool", "scratch", "locks"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    return Store(FolderBlobs(root), FileLocks(root / "locks"), root / "scratch")


def _in_bucket(url: str, database_url: str) -> Store:
    # Slow to import, and a folder needs none of them.
    from app.database_url import parse_database_url
    from app.store.bucket import BucketBlobs
    from app.store.database import DatabaseLocks

    # The same for each start, so that what a crash leaves behind is swept.
    scratch = Path(tempfile.gettempdir(), f"labelset-scratch-{os.getuid()}")
    scratch.mkdir(mode=0o700, exist_ok=True)
    if scratch.lstat().st_uid != os.getuid():
        raise PermissionError(errno.EACCES, "Owned by another user; set TMPDIR", str(scratch))
    locks = DatabaseLocks(parse_database_url(database_url))
    return Store(BucketBlobs(url, scratch), locks, scratch)
