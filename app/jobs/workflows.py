"""The DBOS workflows. Jobs that are under way replay them, so their steps must never change."""

import logging
from collections.abc import Callable
from contextlib import suppress

from dbos import DBOS, SetEnqueueOptions, SetWorkflowID, WorkflowHandle
from dbos import error as dbos_errors

from app.jobs.database import CHILD_JOB, SPLIT_JOB, WHOLE_JOB, WORK_QUEUE
from app.jobs.queue import JobQueue
from app.jobs.run import Assignment
from app.jobs.tasks import Json
from app.store.blobs import StoreUnavailableError

_CHILD_POLL_SECONDS = 0.05


def register_workflows(
    queue: JobQueue,
    execute: Callable[[Assignment], Json],
    divide: Callable[[str, Json], list[list[int]]],
) -> None:
    """`execute` returns an outcome, and `divide` the parts for each child of a job request."""
    logging.getLogger("dbos").addFilter(_is_no_cancellation)
    # Each step resumes from the spool, so one is enough for all of a workflow's work.
    run = DBOS.step(name="labelset.run")(lambda *fields: execute(Assignment(*fields)))
    plan = DBOS.step(name="labelset.divide")(lambda job_id, request: divide(job_id, request))

    # Crashes are counted in the spool, so DBOS need not limit the attempts.
    @DBOS.workflow(name=WHOLE_JOB, max_recovery_attempts=None)
    def whole_job(request: Json) -> Json:
        job_id = str(DBOS.workflow_id)
        return end(job_id, run(job_id))

    @DBOS.workflow(name=CHILD_JOB, max_recovery_attempts=None)
    def child_job(job_id: str, parts: list[int] | None) -> Json:
        outcome: Json = run(job_id, parts, True)
        return outcome

    @DBOS.workflow(name=SPLIT_JOB, max_recovery_attempts=None)
    def split_job(request: Json) -> Json:
        job_id = str(DBOS.workflow_id)
        # Lower priorities go first: whole jobs, then each split job's first child, and so on.
        children = [
            enqueue(job_id, parts, f"parts-{parts[0]}", priority)
            for priority, parts in enumerate(plan(job_id, request), 1)
        ]
        for child in children:
            if (outcome := child.get_result(polling_interval_sec=_CHILD_POLL_SECONDS))["error"]:
                DBOS.cancel_workflows([other.get_workflow_id() for other in children])
                return end(job_id, outcome)
        last = enqueue(job_id, None, "last", None)
        return end(job_id, last.get_result(polling_interval_sec=_CHILD_POLL_SECONDS))

    def enqueue(
        job_id: str, parts: list[int] | None, name: str, priority: int | None
    ) -> WorkflowHandle[Json]:
        with SetWorkflowID(f"{job_id}-{name}"), SetEnqueueOptions(priority=priority):
            child = DBOS.enqueue_workflow(WORK_QUEUE, child_job, job_id, parts)
        DBOS.wake_queue(WORK_QUEUE)
        return child

    def end(job_id: str, outcome: Json) -> Json:
        with suppress(StoreUnavailableError):  # the sweeper will do it
            queue.spool(job_id).remove()
        return outcome


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """DBOS logs the end of a cancelled workflow as an error, with a trace."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, dbos_errors.DBOSAwaitedWorkflowCancelledError)
