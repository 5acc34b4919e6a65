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
from typing import NoReturn

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, WorkflowStatus

from app.errors import DatabaseUnavailableError, UnavailableError
from app.jobs.database import APPLICATION_VERSION, WORK_QUEUE
from app.jobs.queue import JobQueue, WorkerQueue
from app.jobs.records import Json, Outcome
from app.jobs.run import WORKER_PREFIX, Assignment, Run, count_workers, parallel_fits, split_parts
from app.jobs.tasks import TaskFactory
from app.jobs.workflows import register_workflows
from app.processes import lower_priority, when_parent_exits
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.database import DatabaseFullError
from app.store.locks import Locks, sweep_scratch

_CHECK_SECONDS = 2.0
_SWEEP_SECONDS = 30.0
_EXIT_SECONDS = 2.0
_WATCH_SECONDS = 0.2
_CANCEL_GRACE_SECONDS = 2.0
# DBOS frees the slot a moment after a run ends, and would not look again for a whole poll.
_WAKE_DELAYS_SECONDS = (0.01, 0.01, 0.02, 0.04)
_MOST_STALLS = 2

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings, open_task: TaskFactory) -> None:
        self._settings, self._open_task = settings, open_task
        self._workspace = Workspace.open(settings)
        self._locks = self._workspace.store.locks
        self._queue = JobQueue(settings, self._workspace.store)
        self._worker_queue = WorkerQueue(self._queue, self._workspace.store)
        self._slot = Slot(self._worker_queue)
        self._recovery = Recovery(self._locks, self._worker_queue, self._slot)

    def serve(self, supervised: bool) -> NoReturn:
        lower_priority(self._settings.low_priority)
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: threading.Thread(target=self._exit).start())
        if supervised:
            when_parent_exits(self._exit)
        for step in (self._queue.check, self._recovery.claim_id, self._register):
            while not _attempt(step):
                time.sleep(_CHECK_SECONDS)
        if not _attempt(self._launch):
            time.sleep(_CHECK_SECONDS)
            restart("DBOS could not start")
        log.info("worker ready", extra={"fields": {"worker": self._recovery.worker_id}})
        threading.Thread(target=_repeat, args=(self._sweep, _SWEEP_SECONDS), daemon=True).start()
        _repeat(self._recovery.check_health, _CHECK_SECONDS)

    def _register(self) -> None:
        self._recovery.end_jobs_on_full_disk()
        self._worker_queue.register_queues()

    def _launch(self) -> None:
        config = DBOSConfig(
            name="labelset",
            system_database_url=self._queue.database.url,
            serializer=DBOSPortableJSONSerializer(),
            application_version=APPLICATION_VERSION,
            executor_id=self._recovery.worker_id,
            log_level="WARNING",
            sys_db_pool_size=5,
            db_engine_kwargs={"hide_parameters": True},
        )
        DBOS(config=config)
        register_workflows(self._queue, self._execute, self._divide, self._recovery.parents)
        DBOS.launch()

    def _divide(self, job_id: str, request: Json, parts: list[int] | None) -> list[list[int]]:
        plan = self._open_task(self._workspace, request, self._queue.spool(job_id)).plan
        width, workers = parallel_fits(plan, self._settings), count_workers(self._locks)
        return split_parts(parts or list(range(plan.parts)), width, workers)

    def _execute(self, assignment: Assignment) -> Json:
        run = Run(assignment, self._workspace, self._queue, self._open_task)
        outcome = self._slot.execute(str(DBOS.workflow_id), run)
        if outcome.error or not run.parts:
            # A run that was cancelled may have written to its spool after the removal.
            _attempt(self._worker_queue.sweep_spool)
            _attempt(lambda: self._worker_queue.trim_history(self._settings.max_job_history - 1))
        self._slot.wake_queue()
        return outcome.model_dump(mode="json")

    def _sweep(self) -> None:
        sweep_scratch(self._workspace.store.scratch)
        self._worker_queue.sweep_spool()
        self._worker_queue.trim_history(self._settings.max_job_history)

    def _exit(self) -> NoReturn:
        """Leave at once: whoever comes next resumes the job."""
        if (run := self._slot.run) is not None:
            recording = threading.Thread(target=run.record_clean_stop)
            recording.start()
            recording.join(_EXIT_SECONDS)  # the bucket may be silent
        os._exit(0)


def _attempt(action: Callable[[], None]) -> bool:
    try:
        action()
    except UnavailableError:  # which has been logged
        return False
    except Exception:
        log.exception("a worker's periodic task failed")
        return False
    return True


def _repeat(action: Callable[[], None], seconds: float) -> NoReturn:
    while True:
        _attempt(action)
        time.sleep(seconds)


def restart(reason: str) -> NoReturn:
    """Replace the process, which alone can interrupt numpy, and needs no supervisor."""
    log.warning("worker restarting", extra={"fields": {"reason": reason}})
    os.execv(sys.executable, sys.orig_argv)


class Slot:
    """Runs one attempt at a time, and reports its progress to the database."""

    def __init__(self, worker_queue: WorkerQueue) -> None:
        self.run: Run | None = None
        self.last_outcome: dict[str, Outcome] = {}
        """By job, if the last run settled how its job ends."""
        self._worker_queue = worker_queue
        # DBOS starts the next job as soon as one is cancelled, even if that is still running.
        self._running = threading.Lock()

    def execute(self, workflow_id: str, run: Run) -> Outcome:
        fields = {"job": run.job_id, "worker": DBOS.executor_id, "parts": run.parts}
        with self._running:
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
            has_ended = ended.wait(_WATCH_SECONDS)
            with suppress(DatabaseUnavailableError):
                if not self._worker_queue.is_assigned(workflow_id, DBOS.executor_id):
                    run.cancelled.set()
                    if not ended.wait(_CANCEL_GRACE_SECONDS):
                        restart("a cancelled job would not stop")
                elif (attributes := run.report()) != reported:
                    self._worker_queue.report(run.job_id, attributes)
                    reported = attributes


class Recovery:
    """Restarts the jobs of dead workers, and this worker's own that have stalled."""

    def __init__(self, locks: Locks, worker_queue: WorkerQueue, slot: Slot) -> None:
        self.parents: set[str] = set()
        """The split jobs that are waiting for their children in this process."""
        self._locks, self._worker_queue, self._slot = locks, worker_queue, slot
        self._stalls: dict[str, int] = {}

    def claim_id(self) -> None:
        """An id is in use exactly while its lock is held, which is how others know we are alive."""
        ids = (f"{WORKER_PREFIX}{number}" for number in count())
        claims = ((id_, lock) for id_ in ids if (lock := self._locks.try_lock(id_)))
        self.worker_id, self._id_lock = next(claims)

    def check_health(self) -> None:
        if not self._id_lock.is_locked:
            # The database has restarted. Other workers get one check's time to retake theirs.
            self._id_lock = self._locks.try_lock(self.worker_id) or restart("its id was taken")
            return
        self.end_jobs_on_full_disk()
        running = self._worker_queue.running()
        # A full disk or an outage can leave DBOS unable to record a job's end, or slow to retry.
        stalled = [workflow.workflow_id for workflow in running if self._is_stalled(workflow)]
        self._stalls = {id_: self._stalls.get(id_, 0) + 1 for id_ in stalled}
        if max(self._stalls.values(), default=0) > _MOST_STALLS:
            restart("the end of a job went unrecorded")
        for owner in {w.executor_id for w in running if w.executor_id} - {self.worker_id}:
            self._take_over_if_dead(owner)

    def end_jobs_on_full_disk(self) -> None:
        """While SQLite cannot be written, an idle worker's jobs would stay running forever."""
        if self._slot.run is not None or not self._worker_queue.is_sqlite:
            return
        for workflow in self._worker_queue.running():
            if workflow.executor_id == self.worker_id:
                job_id = workflow.parent_workflow_id or workflow.workflow_id
                try:
                    self._worker_queue.report(job_id, {"probed": time.time()})
                except DatabaseFullError:
                    self._worker_queue.end_without_database(
                        job_id, self._slot.last_outcome.get(job_id)
                    )

    def _is_stalled(self, workflow: WorkflowStatus) -> bool:
        is_waiting = workflow.workflow_id in self.parents
        return workflow.executor_id == self.worker_id and self._slot.run is None and not is_waiting

    def _take_over_if_dead(self, owner: str) -> None:
        if lock := self._locks.try_lock(owner):
            try:
                log.warning("taking over from a dead worker", extra={"fields": {"from": owner}})
                DBOS.recover_workflows([owner])
            finally:
                lock.release()
