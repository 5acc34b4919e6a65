"""A process that runs one job at a time, and takes over the jobs of workers that have died."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer

from app.errors import UnavailableError
from app.jobs.database import APPLICATION_VERSION
from app.jobs.queue import JobQueue
from app.jobs.recovery import Recovery
from app.jobs.run import Assignment, Run
from app.jobs.sharing import count_workers, deal, side_by_side
from app.jobs.slot import Slot, restart
from app.jobs.tasks import Json, TaskFactory
from app.jobs.upkeep import Upkeep
from app.jobs.workflows import register_workflows
from app.processes import give_way, when_parent_exits
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.scratch import sweep_scratch

_ROUND_SECONDS = 2.0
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
        self._slot = Slot(self._upkeep)
        self._recovery = Recovery(self._locks, self._upkeep, self._slot)

    def serve(self, supervised: bool) -> NoReturn:
        give_way(self._settings.low_priority)
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: threading.Thread(target=self._exit).start())
        if supervised:
            when_parent_exits(self._exit)
        for step in (self._queue.check, self._recovery.claim_id, self._register):
            while not _attempt(step):
                time.sleep(_ROUND_SECONDS)
        if not _attempt(self._launch):
            time.sleep(_ROUND_SECONDS)
            restart("DBOS could not start")
        log.info("worker ready", extra={"fields": {"worker": self._recovery.worker_id}})
        threading.Thread(target=_repeat, args=(self._sweep, _SWEEP_SECONDS), daemon=True).start()
        _repeat(self._recovery.look_round, _ROUND_SECONDS)

    def _register(self) -> None:
        self._recovery.end_jobs_without_room()
        self._upkeep.register_queues()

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
        width, workers = side_by_side(plan, self._settings), count_workers(self._locks)
        return deal(parts or list(range(plan.parts)), width, workers)

    def _execute(self, assignment: Assignment) -> Json:
        run = Run(assignment, self._workspace, self._queue, self._open_task)
        outcome = self._slot.execute(str(DBOS.workflow_id), run)
        if outcome.error or not run.parts:
            # A run that was cancelled may have written to its spool after the removal.
            _attempt(self._upkeep.sweep_spool)
            _attempt(lambda: self._upkeep.trim_history(self._settings.max_job_history - 1))
        self._slot.wake_queue()
        return outcome.model_dump(mode="json")

    def _sweep(self) -> None:
        sweep_scratch(self._workspace.store.scratch)
        self._upkeep.sweep_spool()
        self._upkeep.trim_history(self._settings.max_job_history)

    def _exit(self) -> NoReturn:
        """Leave at once: whoever comes next resumes the job."""
        if (run := self._slot.run) is not None:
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
