"""The DBOS workflows. Jobs that are under way replay them, so their steps must never change."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from dbos import DBOS, EnqueueOptions, WorkflowHandleAsync
from dbos import error as dbos_errors

from app.jobs.database import APPLICATION_VERSION, CHILD_JOB, SPLIT_JOB, WHOLE_JOB, WORK_QUEUE
from app.jobs.queue import JobQueue
from app.jobs.records import Json
from app.jobs.run import Assignment
from app.jobs.spool import read_outcome
from app.store.blobs import StoreUnavailableError

_CHILD_POLL_SECONDS = 0.05

Divide = Callable[[str, Json, list[int] | None], list[list[int]]]


def register_workflows(
    queue: JobQueue, execute: Callable[[Assignment], Json], divide: Divide, parents: set[str]
) -> None:
    """`execute` returns an outcome. `divide` splits a job's parts, or some, among children.

    `parents` is kept holding the ids of the split jobs that wait in this process.
    """
    logging.getLogger("dbos").addFilter(_is_no_cancellation)

    # It resumes from the spool, so one step is enough for all of a workflow's work.
    @DBOS.step(name="labelset.run")
    def run(assignment: Assignment) -> Json:
        return execute(assignment)

    @DBOS.step(name="labelset.divide")
    async def batches(job_id: str, request: Json, parts: list[int] | None) -> list[list[int]]:
        return await asyncio.to_thread(divide, job_id, request, parts)

    def end(job_id: str, outcome: Json) -> Json:
        """Remove the spool, or leave it to the sweeper if it holds the job's outcome."""
        with suppress(StoreUnavailableError):
            if read_outcome(spool := queue.spool(job_id)) is None:
                spool.remove()
        return outcome

    # Crashes are counted in the spool, so DBOS need not limit the attempts.
    @DBOS.workflow(name=WHOLE_JOB, max_recovery_attempts=None)
    def whole_job(request: Json) -> Json:
        job_id = str(DBOS.workflow_id)
        return end(job_id, run(Assignment(job_id)))

    @DBOS.workflow(name=CHILD_JOB, max_recovery_attempts=None)
    def child_job(job_id: str, parts: list[int] | None) -> Json:
        return run(Assignment(job_id, parts, is_child=True))

    # Asynchronous, so that all of a worker's waiting parents share one thread and one poll.
    @DBOS.workflow(name=SPLIT_JOB, max_recovery_attempts=None)
    async def split_job(request: Json) -> Json:
        job_id = str(DBOS.workflow_id)
        parents.add(job_id)
        try:
            return await asyncio.to_thread(end, job_id, await run_children(job_id, request))
        finally:
            parents.discard(job_id)

    async def run_children(job_id: str, request: Json) -> Json:
        left: list[int] | None = None
        while left != []:
            # Lower priorities go first: whole jobs, then each split job's first child, and so on.
            children = [
                await _enqueue_child(job_id, parts, priority)
                for priority, parts in enumerate(await batches(job_id, request, left), 1)
            ]
            left = []
            for child in children:
                outcome = await child.get_result(polling_interval_sec=_CHILD_POLL_SECONDS)
                if outcome["error"]:
                    await DBOS.cancel_workflows_async([c.get_workflow_id() for c in children])
                    return outcome
                left += outcome.get("left", [])
        last = await _enqueue_child(job_id, None, priority=1)
        return await last.get_result(polling_interval_sec=_CHILD_POLL_SECONDS)


async def _enqueue_child(
    job_id: str, parts: list[int] | None, priority: int
) -> WorkflowHandleAsync[Json]:
    options = EnqueueOptions(
        workflow_name=CHILD_JOB,
        queue_name=WORK_QUEUE,
        workflow_id=f"{job_id}-{parts[0] if parts else 'last'}",
        app_version=APPLICATION_VERSION,
        priority=priority,
    )
    child = await DBOS.enqueue_workflow_with_options_async(options, job_id, parts)
    DBOS.wake_queue(WORK_QUEUE)
    return child


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """DBOS logs a cancelled workflow as one that it has lost, and then as an error."""
    error = record.exc_info[1] if record.exc_info else None
    is_cancelled = isinstance(error, dbos_errors.DBOSAwaitedWorkflowCancelledError)
    return not (is_cancelled or "no longer owned" in record.getMessage())
