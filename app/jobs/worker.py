"""A process that runs one job at a time, and takes over the jobs of workers that have died."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from typing import Any, NoReturn

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer
from filelock import FileLock

from app.errors import DatabaseUnavailableError
from app.jobs.database import APPLICATION_VERSION, WORKFLOW
from app.jobs.queue import JobQueue
from app.jobs.run import Run
from app.processes import give_way, when_parent_exits
from app.services.tasks import Order
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.scratch import sweep_scratch

_POLL_SECONDS = 0.2
_REAP_SECONDS = 2.0
_MOST_STALLS = 2
_SWEEP_SECONDS = 30.0
_CANCEL_GRACE_SECONDS = 2.0

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._workspace = Workspace.open(settings)
        self._queue = JobQueue(settings, self._workspace.store)
        self._run: Run | None = None
        # DBOS starts the next job as soon as one is cancelled, even if that is still running.
        self._turn = threading.Lock()
        self._stalls = 0
        self._id, self._id_lock = self._claim_id()

    def serve(self, supervised: bool) -> NoReturn:
        give_way(self._workspace.settings.low_priority)
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: threading.Thread(target=self._exit).start())
        if supervised:
            when_parent_exits(self._exit)
        while not _attempt(self._queue.register):
            time.sleep(_REAP_SECONDS)
        if not _attempt(self._launch):
            time.sleep(_REAP_SECONDS)
            self._restart("DBOS could not start")
        log.info("worker ready", extra={"fields": {"worker": self._id}})
        threading.Thread(target=_repeat, args=(self._sweep, _SWEEP_SECONDS), daemon=True).start()
        _repeat(self._reap, _REAP_SECONDS)

    def _claim_id(self) -> tuple[str, FileLock]:
        """An id is in use exactly while its lock is held, which is how others tell we live."""
        claims = ((f"worker-{number}") for number in count())
        return next((id_, lock) for id_ in claims if (lock := self._workspace.store.try_lock(id_)))

    def _launch(self) -> None:
        config = DBOSConfig(
            name="labelset",
            system_database_url=self._queue.url,
            serializer=DBOSPortableJSONSerializer(),
            application_version=APPLICATION_VERSION,
            executor_id=self._id,
            log_level="WARNING",
            sys_db_pool_size=5,
            db_engine_kwargs={"hide_parameters": True},
        )
        DBOS(config=config)

        # One resumable step, so that no release is tied to an earlier one's sequence of steps.
        @DBOS.step(name="labelset.run")
        def step(job_id: str, order: dict[str, Any]) -> dict[str, Any]:
            return self._execute(job_id, Order.model_validate(order))

        # DBOS would count clean restarts as attempts too, so crashes are counted in the spool.
        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=None)
        def workflow(order: dict[str, Any]) -> dict[str, Any]:
            job_id = str(DBOS.workflow_id)
            outcome = step(job_id, order)
            self._workspace.store.spool(job_id).remove()
            return outcome

        DBOS.launch()

    def _execute(self, job_id: str, order: Order) -> dict[str, Any]:
        with self._turn:
            self._run = run = Run(job_id, order, self._workspace, self._queue)
            self._stalls = 0
            ended = threading.Event()
            threading.Thread(target=self._watch, args=(run, ended), daemon=True).start()
            log.info("job started", extra={"fields": {"job": job_id, "worker": self._id}})
            try:
                outcome = run.execute()
            finally:
                self._run = None
                ended.set()
            # A run that was cancelled as it began may have written to its spool after the removal.
            _attempt(self._queue.sweep_spool)
        outcome.finished_at = datetime.now(UTC)
        code = outcome.error and outcome.error.code
        log.info("job ended", extra={"fields": {"job": job_id, "error": code}})
        _attempt(lambda: self._queue.trim_history(room=1))
        return outcome.model_dump(mode="json")

    def _watch(self, run: Run, ended: threading.Event) -> None:
        """Carry progress to the database and cancellation back, so that the fit never waits."""
        reported = None
        while not ended.wait(_POLL_SECONDS):
            with suppress(DatabaseUnavailableError):
                if not self._queue.is_active(run.job_id):
                    run.cancelled.set()
                    if not ended.wait(_CANCEL_GRACE_SECONDS):
                        self._restart("a cancelled job would not stop")
                elif (latest := run.latest) and latest != reported:
                    self._queue.report(run.job_id, latest)
                    reported = latest

    def _reap(self) -> None:
        busy = self._queue.busy_workers()
        # A full disk or an outage can leave DBOS unable to record a job's end, or slow to retry.
        self._stalls = self._stalls + 1 if self._id in busy and self._run is None else 0
        if self._stalls > _MOST_STALLS:
            self._restart("the end of a job went unrecorded")
        for owner in busy - {self._id}:
            if lock := self._workspace.store.try_lock(owner):
                try:
                    log.warning("taking over from a dead worker", extra={"fields": {"from": owner}})
                    DBOS.recover_workflows([owner])
                finally:
                    lock.release()

    def _sweep(self) -> None:
        sweep_scratch(self._workspace.store.scratch)
        self._queue.sweep_spool()
        self._queue.trim_history()

    def _restart(self, reason: str) -> NoReturn:
        """Replace the process, which alone can interrupt numpy, and needs no supervisor."""
        log.warning("worker restarting", extra={"fields": {"reason": reason}})
        os.execv(sys.executable, sys.orig_argv)

    def _exit(self) -> NoReturn:
        """Leave at once: whoever comes next resumes the job."""
        if (run := self._run) is not None:
            run.excuse()
        os._exit(0)


def _attempt(chore: Callable[[], None]) -> bool:
    try:
        chore()
    except DatabaseUnavailableError:
        return False
    except Exception:
        log.exception("a worker's chore failed")
        return False
    return True


def _repeat(chore: Callable[[], None], seconds: float) -> NoReturn:
    while True:
        _attempt(chore)
        time.sleep(seconds)
