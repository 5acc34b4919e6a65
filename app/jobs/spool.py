"""A job's files until it ends: its rows, checkpoints, finished parts and count of crashes."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from app.errors import OutOfMemoryError, StorageFullError
from app.jobs.records import Outcome, Progress
from app.store.blobs import Blobs, StoreUnavailableError
from core.monitor import Monitor
from core.state import State
from labelset.archive import Kind, read_archive, write_archive
from labelset.errors import DamagedFileError

_ROOT = "spool"
# Checkpoints are skipped as needed to keep their cost below this share of the work.
_CHECKPOINT_SHARE = 0.1
_STARTS = "starts"
_OUTCOME = "outcome.json"

log = logging.getLogger(__name__)


def spooled_jobs(blobs: Blobs) -> list[str]:
    return blobs.names(_ROOT)


@dataclass(frozen=True)
class Spool:
    blobs: Blobs
    name: str
    """The job's id, or a path below it."""

    def part(self, number: int) -> "Spool":
        return Spool(self.blobs, f"{self.name}/part-{number}")

    def fill(self, staged: Path) -> None:
        for file in staged.iterdir():
            self.blobs.put(self._key(file.name), file)

    def read_examples(self) -> State:
        try:
            return self._read("examples")
        except (DamagedFileError, FileNotFoundError) as error:
            reason = error if isinstance(error, DamagedFileError) else "it is missing"
            raise DamagedFileError(
                f"The file of this job's rows is unusable: {reason}. Send the request again."
            ) from None

    def save(self, kind: Kind, state: State) -> None:
        with self.blobs.writing(self._key(f"{kind}.safetensors")) as path:
            write_archive(path, kind, state)

    def load(self, kind: Kind) -> State | None:
        """Work that was saved. If it is damaged, it can simply be done again."""
        try:
            return self._read(kind)
        except FileNotFoundError:
            return None
        except DamagedFileError:
            log.warning("passing over a damaged file", extra={"fields": {"kind": kind}})
            return None

    def write(self, name: str, content: bytes) -> None:
        self.blobs.write(self._key(name), content)

    def read(self, name: str) -> bytes | None:
        return self.blobs.find(self._key(name))

    def remove(self) -> None:
        self.blobs.delete(f"{_ROOT}/{self.name}")

    def _read(self, kind: Kind) -> State:
        with self.blobs.reading(self._key(f"{kind}.safetensors")) as path:
            return read_archive(path, kind)

    def _key(self, name: str) -> str:
        return f"{_ROOT}/{self.name}/{name}"


class SpoolMonitor(Monitor):
    """Keeps a fit's checkpoints in the spool, and stops the fit when its job is cancelled."""

    def __init__(
        self, spool: Spool, check_cancelled: Callable[[], None], on_checkpoint: Callable[[], None]
    ) -> None:
        self.latest = Progress()
        self._spool, self._check_cancelled = spool, check_cancelled
        self._on_checkpoint = on_checkpoint
        self._resumed: State | None = None
        self._next_checkpoint = 0.0

    def progress(self, done: int, total: int) -> None:
        self._check_cancelled()
        self.latest = Progress(done=done, total=total)

    def save(self, checkpoint: State) -> None:
        start, resumed, self._resumed = time.monotonic(), self._resumed, None
        # Saving what it resumed from is no progress, and must not reset the crash count.
        if start < self._next_checkpoint or (resumed and _is_same(resumed, checkpoint)):
            return
        with suppress(StoreUnavailableError):  # the fit can go on without it
            self._spool.save("checkpoint", checkpoint)
            self._on_checkpoint()
        self._next_checkpoint = start + (time.monotonic() - start) / _CHECKPOINT_SHARE

    def load(self) -> State | None:
        self._resumed = checkpoint = self._spool.load("checkpoint")
        if checkpoint is not None:
            job, _, part = self._spool.name.partition("/")
            fields = {"job": job, "part": part} if part else {"job": job}
            log.info("job resumed from its checkpoint", extra={"fields": fields})
        return checkpoint


def _is_same(one: State, other: State) -> bool:
    return one.document == other.document and all(
        np.array_equal(array, other.arrays[name]) for name, array in one.arrays.items()
    )


class CrashCount:
    """The attempts begun since the last saved progress that did not stop cleanly.

    DBOS counts attempts too, but cannot tell a crash from a clean restart.
    """

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._count = 0
        self._lock = threading.Lock()

    def begin(self, most: int) -> None:
        if self._count:  # the same attempt, going on after an outage
            return
        content = self._spool.read(_STARTS) or b""
        crashes = int(content) if content.isdigit() else 0
        if crashes >= most:
            raise OutOfMemoryError(
                f"The job's worker died {crashes} times without making progress, most likely "
                "because it ran out of memory. Use less data or a lighter algorithm, or give "
                "the workers more memory."
            )
        with self._lock:
            self._write(crashes + 1)

    def reset(self) -> None:
        with self._lock:
            if self._count > 1:
                self._write(1)

    def decrement(self) -> None:
        self._lock.acquire()  # never released, so that the job's threads cannot count again
        if self._count:
            with suppress(OSError, StoreUnavailableError):
                self._write(self._count - 1)

    def _write(self, count: int) -> None:
        self._spool.write(_STARTS, b"%d" % count)
        self._count = count


def disk_full_outcome() -> Outcome:
    return Outcome.failed(
        StorageFullError("The store's disk filled up. Free some space and send the request again.")
    )


def write_outcome(spool: Spool, outcome: Outcome) -> None:
    """Record how a job ended in its spool, for as long as SQLite has no room to."""
    spool.remove()  # which makes room
    try:
        spool.write(_OUTCOME, outcome.model_dump_json().encode())
    except OSError:
        spool.write(_OUTCOME, b"")  # an empty file needs no block


def read_outcome(spool: Spool) -> Outcome | None:
    if (content := spool.read(_OUTCOME)) is None:
        return None
    return Outcome.model_validate_json(content) if content else disk_full_outcome()
