"""A process that runs one job at a time, and takes over the jobs of workers that have died."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from itertools import count
from typing import NoReturn

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer

from app.errors import UnavailableError
from app.jobs.database import APPLICATION_VERSION, SPLIT_JOB
from app.jobs.queue import JobQueue
from app.jobs.run import Assignment, Run
from app.jobs.sharing import WORKER_PREFIX, count_workers, deal, side_by_side
from app.jobs.slot import Slot
from app.jobs.tasks import Json, TaskFactory
from app.jobs.upkeep import Upkeep
from app.jobs.workflows import register_workflows
from app.processes import give_way, when_parent_exits
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.database_errors import DatabaseFullError
from app.store.scratch import sweep_scratch

_REAP_SECONDS = 2.0
_MOST_STALLS = 2
_SWEEP_SECONDS = 30.0
_EXIT_SECONDS = 2.0

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings, open_task: TaskFactory) -> None:
        self._settings, self._open_task = settings, open_task
        self._workspace = Workspace.open(settings)
        self._locks = self._workspace.store.locks
        self._queue = JobQueue(settings, self._workspace.store)
        self._upkeep = Upkeep(self._queue, self._workspace.store)
        self._slot: Slot | None = None
        self._stalls = 0

    def serve(self, supervised: bool) -> NoReturn:
        give_way(self._settings.low_priority)
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: threading.Thread(target=self._exit).start())
        if supervised:
            when_parent_exits(self._exit)
        for step in (self._queue.check, self._claim_id, self._register):
            while not _attempt(step):
                time.sleep(_REAP_SECONDS)
        if not _attempt(self._launch):
            time.sleep(_REAP_SECONDS)
            self._restart("DBOS could not start")
        log.info("worker ready", extra={"fields": {"worker": self._id}})
        threading.Thread(target=_repeat, args=(self._sweep, _SWEEP_SECONDS), daemon=True).start()
        _repeat(self._reap, _REAP_SECONDS)

    def _claim_id(self) -> None:
        """An id is in use exactly while its lock is held, which is how others tell we live."""
        ids = (f"{WORKER_PREFIX}{number}" for number in count())
        claims = ((id_, lock) for id_ in ids if (lock := self._locks.try_lock(id_)))
        self._id, self._id_lock = next(claims)
        self._slot = Slot(self._id, self._upkeep, self._restart)

    def _register(self) -> None:
        self._end_jobs_without_room()
        self._upkeep.register_queues()

    def _launch(self) -> None:
        config = DBOSConfig(
            name="labelset",
            system_database_url=self._queue.database.url,
            serializer=DBOSPortableJSONSerializer(),
            application_version=APPLICATION_VERSION,
            executor_id=self._id,
            log_level="WARNING",
            sys_db_pool_size=5,
            db_engine_kwargs={"hide_parameters": True},
        )
        DBOS(config=config)
        register_workflows(self._queue, self._execute, self._divide)
        DBOS.launch()

    def _divide(self, job_id: str, request: Json, parts: list[int] | None) -> list[list[int]]:
        plan = self._open_task(self._workspace, request, self._queue.spool(job_id)).plan
        width, workers = side_by_side(plan, self._settings), count_workers(self._locks)
        return deal(parts or list(range(plan.parts)), width, workers)

    def _execute(self, assignment: Assignment) -> Json:
        assert self._slot is not None
        run = Run(assignment, self._workspace, self._queue, self._open_task)
        self._stalls = 0
        outcome = self._slot.execute(str(DBOS.workflow_id), run)
        if outcome.error or not run.parts:
            # A run that was cancelled may have written to its spool after the removal.
            _attempt(self._upkeep.sweep_spool)
            _attempt(lambda: self._upkeep.trim_history(self._settings.max_job_history - 1))
        self._slot.wake_queue()
        return outcome.model_dump(mode="json")

    def _reap(self) -> None:
        if not self._id_lock.is_locked:
            # The database has restarted. The other workers get a round to take their ids back too.
            self._id_lock = self._locks.try_lock(self._id) or self._restart("its id was taken")
            return
        running = self._upkeep.running()
        if self._is_idle():
            self._end_jobs_without_room()
        # A full disk or an outage can leave DBOS unable to record a job's end, or slow to retry.
        is_owed = any(w.executor_id == self._id and w.name != SPLIT_JOB for w in running)
        self._stalls = self._stalls + 1 if is_owed and self._is_idle() else 0
        if self._stalls > _MOST_STALLS:
            self._restart("the end of a job went unrecorded")
        for owner in {w.executor_id for w in running if w.executor_id} - {self._id}:
            if lock := self._locks.try_lock(owner):
                try:
                    log.warning("taking over from a dead worker", extra={"fields": {"from": owner}})
                    DBOS.recover_workflows([owner])
                finally:
                    lock.release()

    def _end_jobs_without_room(self) -> None:
        if self._slot is None or not self._queue.database.is_sqlite:
            return
        for workflow in self._upkeep.running():
            if workflow.executor_id == self._id:
                job_id = workflow.parent_workflow_id or workflow.workflow_id
                try:
                    self._upkeep.report(job_id, {"probed": time.time()})
                except DatabaseFullError:
                    self._upkeep.end_without_database(job_id, self._slot.last_outcome.get(job_id))

    def _is_idle(self) -> bool:
        return self._slot is None or self._slot.run is None

    def _sweep(self) -> None:
        sweep_scratch(self._workspace.store.scratch)
        self._upkeep.sweep_spool()
        self._upkeep.trim_history(self._settings.max_job_history)

    def _restart(self, reason: str) -> NoReturn:
        """Replace the process, which alone can interrupt numpy, and needs no supervisor."""
        log.warning("worker restarting", extra={"fields": {"reason": reason}})
        os.execv(sys.executable, sys.orig_argv)

    def _exit(self) -> NoReturn:
        """Leave at once: whoever comes next resumes the job."""
        if self._slot is not None and (run := self._slot.run) is not None:
            excusing = threading.Thread(target=run.excuse)
            excusing.start()
            excusing.join(_EXIT_SECONDS)  # the bucket may be silent
        os._exit(0)


def _attempt(chore: Callable[[], None]) -> bool:
    try:
        chore()
    except UnavailableError:  # which has been logged
        return False
    except Exception:
        log.exception("a worker's chore failed")
        return False
    return True


def _repeat(chore: Callable[[], None], seconds: float) -> NoReturn:
    while True:
        _attempt(chore)
        time.sleep(seconds)
