"""A worker's one place for work: it runs an attempt, and keeps the database told of it."""

import logging
import os
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

from dbos import DBOS

from app.errors import DatabaseUnavailableError
from app.jobs.database import WORK_QUEUE
from app.jobs.records import Outcome
from app.jobs.run import Run
from app.jobs.tasks import Json
from app.jobs.upkeep import Upkeep

_POLL_SECONDS = 0.2
_CANCEL_GRACE_SECONDS = 2.0
# DBOS frees the slot a moment after a run ends, and would not look again for a whole poll.
_WAKE_DELAYS_SECONDS = (0.01, 0.01, 0.02, 0.04)

log = logging.getLogger(__name__)


def restart(reason: str) -> NoReturn:
    """Replace the process, which alone can interrupt numpy, and needs no supervisor."""
    log.warning("worker restarting", extra={"fields": {"reason": reason}})
    os.execv(sys.executable, sys.orig_argv)


class Slot:
    def __init__(self, upkeep: Upkeep) -> None:
        self.run: Run | None = None
        self.last_outcome: dict[str, Outcome] = {}
        """By job, if the last run settled how its job ends."""
        self._upkeep = upkeep
        # DBOS starts the next job as soon as one is cancelled, even if that is still running.
        self._turn = threading.Lock()

    def execute(self, workflow_id: str, run: Run) -> Outcome:
        fields = {"job": run.job_id, "worker": DBOS.executor_id, "parts": run.parts}
        with self._turn:
            self.run, ended = run, threading.Event()
            watch = threading.Thread(
                target=self._watch, args=(workflow_id, run, ended), daemon=True
            )
            watch.start()
            log.info("job started", extra={"fields": fields})
            try:
                outcome = run.execute()
                outcome.finished_at = outcome.finished_at or datetime.now(UTC)
                if outcome.error or not run.parts:
                    self.last_outcome = {run.job_id: outcome}
            finally:
                ended.set()
                watch.join()
                self.run = None
        code = outcome.error and outcome.error.code
        log.info("job ended", extra={"fields": {**fields, "error": code}})
        return outcome

    def wake_queue(self) -> None:
        def wake() -> None:
            for delay in _WAKE_DELAYS_SECONDS:
                time.sleep(delay)
                if self.run is None:
                    DBOS.wake_queue(WORK_QUEUE)

        threading.Thread(target=wake, daemon=True).start()

    def _watch(self, workflow_id: str, run: Run, ended: threading.Event) -> None:
        """Carry progress to the database and cancellation back, so that the fit never waits."""
        reported: Json = {}
        has_ended = False
        while not has_ended:
            has_ended = ended.wait(_POLL_SECONDS)
            with suppress(DatabaseUnavailableError):
                if not self._upkeep.is_assigned(workflow_id, DBOS.executor_id):
                    run.cancelled.set()
                    if not ended.wait(_CANCEL_GRACE_SECONDS):
                        restart("a cancelled job would not stop")
                elif (attributes := run.report()) != reported:
                    self._upkeep.report(run.job_id, attributes)
                    reported = attributes
