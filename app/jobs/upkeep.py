"""The workers' side of the queue: who runs what, progress, and tidying up."""

from dbos import WorkflowStatus

from app.jobs.database import CHILD_JOB, PARENT_QUEUE, SPLIT_JOB, WHOLE_JOB, WORK_QUEUE
from app.jobs.full_disk import leave_outcome, no_room
from app.jobs.queue import JOBS_LOCK, JobQueue, spooling_lock
from app.jobs.records import ACTIVE, Outcome, submitted
from app.jobs.spool import spooled_jobs
from app.jobs.tasks import Json
from app.store.layout import Store

_POLL_SECONDS = 0.2


class Upkeep:
    def __init__(self, queue: JobQueue, store: Store) -> None:
        self._queue, self._store = queue, store
        self.is_sqlite = queue.database.is_sqlite

    def register_queues(self) -> None:
        with self._queue.database.client() as client:
            client.register_queue(
                WORK_QUEUE, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS
            )
            client.register_queue(PARENT_QUEUE, polling_interval_sec=_POLL_SECONDS)

    def running(self) -> list[WorkflowStatus]:
        """Of all three kinds of workflow, on any worker."""
        return self._list([WHOLE_JOB, SPLIT_JOB, CHILD_JOB], ["PENDING"])

    def is_assigned(self, workflow_id: str, worker: str) -> bool:
        """False once it has been cancelled, or taken over from a worker that seemed dead."""
        return any(w.workflow_id == workflow_id and w.executor_id == worker for w in self.running())

    def report(self, job_id: str, attributes: Json) -> None:
        with self._queue.database.client() as client:
            client.update_workflow_attributes(job_id, attributes, merge=True)

    def end_without_database(self, job_id: str, outcome: Outcome | None) -> None:
        """End a job, if need be as a failure, although the database's disk is full."""
        with self._store.lock(JOBS_LOCK):
            job = self._queue.get(job_id)
            if not job.has_ended and (outcome or not self._queue.has_published(job)):
                leave_outcome(self._queue.spool(job_id), outcome or no_room())

    def trim_history(self, keep: int) -> None:
        """Forget the jobs that ended longest ago."""
        ended = [job for job in self._list([WHOLE_JOB, SPLIT_JOB]) if job.status not in ACTIVE]
        # SQLite before 3.42 gives the times of ending in whole seconds.
        ended.sort(key=lambda job: (job.completed_at or 0, submitted(job)), reverse=True)
        if surplus := [job.workflow_id for job in ended[keep:]]:
            with self._queue.database.client() as client:
                client.delete_workflows(surplus, delete_children=True)

    def sweep_spool(self) -> None:
        for job_id in set(spooled_jobs(self._store.blobs)) - self._unfinished():
            if lock := self._store.locks.try_lock(spooling_lock(job_id)):
                try:
                    if job_id not in self._unfinished():  # it may just have been queued
                        self._queue.spool(job_id).remove()
                finally:
                    lock.release()

    def _unfinished(self) -> set[str]:
        return {job.workflow_id for job in self._list([WHOLE_JOB, SPLIT_JOB], ACTIVE)}

    def _list(self, names: list[str], status: list[str] | None = None) -> list[WorkflowStatus]:
        with self._queue.database.client() as client:
            return client.list_workflows(
                name=names, status=status, load_input=False, load_output=False
            )
