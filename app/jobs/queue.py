"""The queue of jobs: the API's side and the workers'. Every method may block on the database."""

import hashlib
import logging
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dbos import EnqueueOptions, WorkflowStatus

from app.errors import IdempotencyKeyReusedError, JobNotFoundError, JobRunningError, QueueFullError
from app.jobs.database import (
    APPLICATION_VERSION,
    CHILD_JOB,
    PARENT_QUEUE,
    SPLIT_JOB,
    WHOLE_JOB,
    WORK_QUEUE,
    Database,
)
from app.jobs.records import (
    ACTIVE,
    JobRecord,
    Json,
    Outcome,
    active_status,
    as_record,
    attribute,
    submitted,
)
from app.jobs.spool import Spool, disk_full_outcome, read_outcome, spooled_jobs, write_outcome
from app.jobs.tasks import Submission
from app.settings import Settings
from app.store.blobs import StoreUnavailableError
from app.store.layout import Store
from labelset.messages import show

# Held while a job enters the queue, is cancelled or publishes.
JOBS_LOCK = "jobs"

_ID = re.compile("[0-9a-f]{32}")
_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


def spooling_lock(job_id: str) -> str:
    """Keeps the sweeper from the files of a job that is not yet queued. Jobs share 16 of these."""
    return f"spool-{job_id[-1]}"


class JobQueue:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.database = Database(settings, store)
        self._settings, self._store = settings, store

    def submit(
        self, submission: Submission, staged: Path, idempotency_key: str | None = None
    ) -> JobRecord:
        """Queue a job, whose spool takes the files of the staged folder."""
        prefix = _id_prefix(idempotency_key or secrets.token_hex())
        job_id = prefix + secrets.token_hex(6)
        spool = self.spool(job_id)
        with self._store.lock(spooling_lock(job_id)):
            spool.fill(staged)  # which may take long, so other jobs must not wait for it
            try:
                accepted = self._admit(job_id, prefix, submission)
            except (IdempotencyKeyReusedError, QueueFullError):
                # After any other error the job may have been recorded: the sweeper will know.
                spool.remove()
                raise
        if accepted != job_id:
            spool.remove()
        return self.get(accepted)

    def get(self, job_id: str) -> JobRecord:
        found = self._jobs(workflow_ids=[job_id]) if _ID.fullmatch(job_id) else []
        if not found:
            raise JobNotFoundError(f"There is no job {show(job_id)}. See `GET /jobs`.")
        return as_record(found[0])

    def find(self, idempotency_key: str) -> JobRecord | None:
        found = self._jobs(workflow_id_prefix=_id_prefix(idempotency_key))
        return as_record(found[0]) if found else None

    def ended(self, ids: Sequence[str]) -> set[str]:
        """Those of the jobs that have ended, or no longer exist."""
        return set(ids) - {job.workflow_id for job in self._active(workflow_ids=list(ids))}

    def page(self, limit: int, cursor: int | None) -> tuple[list[JobRecord], int | None]:
        """Jobs from before the cursor, newest first, and the cursor for those that remain."""
        older = [job for job in self._summaries() if cursor is None or submitted(job) < cursor]
        if not older:
            return [], None
        older.sort(key=submitted, reverse=True)
        jobs = self._jobs(workflow_ids=[job.workflow_id for job in older[:limit]])
        records = [as_record(job) for job in sorted(jobs, key=submitted, reverse=True)]
        return records, submitted(older[limit - 1]) if len(older) > limit else None

    def count(self) -> dict[str, int]:
        statuses = [active_status(job) for job in self._active()]
        return {"queued": statuses.count("queued"), "running": statuses.count("running")}

    def training(self, name: str) -> str | None:
        """A job that will add a version to this name."""
        return next((j.workflow_id for j in self._active() if attribute(j, "trains") == name), None)

    def cancel(self, job_id: str) -> JobRecord:
        """Changes nothing for a job that has ended or has already published its model."""
        job = self.get(job_id)
        with self._store.lock(JOBS_LOCK):
            if job.has_ended or self.has_published(job):
                return job
            with self.database.client() as client:
                client.cancel_workflow(job_id, cancel_children=True)
        with suppress(StoreUnavailableError):  # the sweeper will do it
            self.spool(job_id).remove()
        return self.get(job_id)

    def forget(self, job_id: str) -> None:
        """Remove an ended job's record, with its result. A model that it made stays."""
        if not self.get(job_id).has_ended:
            raise JobRunningError(
                f"Job {job_id} has not ended. Wait for it, or cancel it with "
                f"`POST /jobs/{job_id}/cancel`."
            )
        with self.database.client() as client:
            client.delete_workflows([job_id], delete_children=True)
        with suppress(StoreUnavailableError):  # the sweeper will do it
            self.spool(job_id).remove()

    def has_published(self, job: JobRecord) -> bool:
        return bool(job.trains and self._store.models.published_by(job.trains, job.id))

    def spool(self, job_id: str) -> Spool:
        return Spool(self._store.blobs, job_id)

    def check(self) -> None:
        with self.database.client() as client:
            client.check_connection()

    def close(self) -> None:
        self.database.close()

    def _admit(self, job_id: str, prefix: str, submission: Submission) -> str:
        """Returns the job's id, or that of an earlier one with the same key."""
        with self._store.lock(JOBS_LOCK):
            if earlier := self._summaries(workflow_id_prefix=prefix):
                if not self._is_retry(earlier[0], submission):
                    raise IdempotencyKeyReusedError(
                        f"Job {earlier[0].workflow_id} has this Idempotency-Key but another "
                        "request. Use a new key for a new request."
                    )
                return earlier[0].workflow_id
            self._check_capacity()
            now = time.time_ns() // 1000
            options = EnqueueOptions(
                workflow_name=SPLIT_JOB if submission.is_split else WHOLE_JOB,
                queue_name=PARENT_QUEUE if submission.is_split else WORK_QUEUE,
                workflow_id=job_id,
                app_version=APPLICATION_VERSION,
                attributes={
                    "request": _digest(submission.digest),
                    "release": version("labelset"),
                    "trains": submission.trains,
                    "submitted": now,
                },
            )
            with self.database.client() as client:
                client.enqueue(options, submission.request)
        log.info("job accepted", extra={"fields": {"job": job_id}})
        return job_id

    def _is_retry(self, earlier: WorkflowStatus, submission: Submission) -> bool:
        if attribute(earlier, "release") == version("labelset"):
            return bool(attribute(earlier, "request") == _digest(submission.digest))
        # A digest changes with each new field, so only what both releases record can be compared.
        request = self.get(earlier.workflow_id).request
        return all(_agree(request[key], submission.request[key]) for key in ("task", "data"))

    def _check_capacity(self) -> None:
        if len(self._active()) >= (most := self._settings.max_queued_jobs):
            raise QueueFullError(
                f"The queue is full, with {most:,} unfinished jobs. Try again later, cancel some, "
                "or raise LABELSET_MAX_QUEUED_JOBS on the server."
            )

    def _active(self, **filters: Any) -> list[WorkflowStatus]:
        return [job for job in self._summaries(status=ACTIVE, **filters) if job.status in ACTIVE]

    def _summaries(self, **filters: Any) -> list[WorkflowStatus]:
        return self._jobs(load_input=False, load_output=False, **filters)

    def _jobs(self, **filters: Any) -> list[WorkflowStatus]:
        with self.database.client() as client:
            jobs = client.list_workflows(name=[WHOLE_JOB, SPLIT_JOB], **filters)
        for job in jobs if self.database.is_sqlite else ():
            if job.status in ACTIVE and (outcome := read_outcome(self.spool(job.workflow_id))):
                job.status, job.output = "SUCCESS", outcome
        return jobs


def _id_prefix(idempotency_key: str) -> str:
    """An id starts with its key's digest, by which a retry finds it."""
    return _digest(idempotency_key)[:20]


def _agree(one: Any, other: Any) -> bool:
    """Whether two JSON values are equal, but for the keys that only one of them has."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_agree(one[key], other[key]) for key in one.keys() & other.keys())
    return bool(one == other)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class WorkerQueue:
    """What only workers ask of the queue: who runs what, progress, and cleaning up."""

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
                write_outcome(self._queue.spool(job_id), outcome or disk_full_outcome())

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
