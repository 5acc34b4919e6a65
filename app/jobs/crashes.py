"""Noticing work that keeps killing its worker."""

import threading
from contextlib import suppress

from app.errors import OutOfMemoryError
from app.jobs.spool import Spool
from app.store.blobs import StoreUnavailableError

_NAME = "starts"


class CrashCount:
    """The attempts begun since the last saved progress that did not stop in good order.

    DBOS counts attempts too, but cannot tell a crash from a clean restart.
    """

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._count = 0
        self._lock = threading.Lock()

    def begin(self, most: int) -> None:
        if self._count:  # the same attempt, going on after an outage
            return
        content = self._spool.read(_NAME) or b""
        crashes = int(content) if content.isdigit() else 0
        if crashes >= most:
            raise OutOfMemoryError(
                f"The job's worker died {crashes} times without making progress, most likely "
                "because it ran out of memory. Use less data or a lighter algorithm, or give "
                "the workers more memory."
            )
        with self._lock:
            self._write(crashes + 1)

    def forgive(self) -> None:
        with self._lock:
            if self._count > 1:
                self._write(1)

    def excuse(self) -> None:
        self._lock.acquire()  # for good, so that the job's threads cannot count again
        if self._count:
            with suppress(OSError, StoreUnavailableError):
                self._write(self._count - 1)

    def _write(self, count: int) -> None:
        self._spool.write(_NAME, b"%d" % count)
        self._count = count
