"""What a fit sees of its job: where its checkpoints go, and whether it should stop."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from app.jobs.records import Progress
from app.jobs.spool import Spool
from app.store.blobs import StoreUnavailableError
from core.monitor import Monitor
from core.state import State

# Checkpoints are skipped as needed to keep their cost below this share of the work.
_CHECKPOINT_SHARE = 0.1

log = logging.getLogger(__name__)


class SpoolMonitor(Monitor):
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
        # Offering again what it resumed from is no progress, and must not forgive its crashes.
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
