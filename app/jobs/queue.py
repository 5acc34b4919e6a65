"""Submitting, finding and cancelling jobs. Every method may block on the database."""

import hashlib
import logging
import re
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from dbos import DBOSClient, EnqueueOptions, WorkflowStatus
from sqlalchemy.exc import SQLAlchemyError

from app.errors import (
    DatabaseUnavailableError,
    IdempotencyKeyReusedError,
    JobNotFoundError,
    QueueFullError,
)
from app.jobs.database import APPLICATION_VERSION, QUEUE, WORKFLOW, connect, database_url
from app.jobs.records import ACTIVE, as_job, attribute
from app.messages import show
from app.names import ModelVersion
from app.services.jobs import Job, Progress
from app.services.tasks import Order, Training
from app.settings import Settings
from app.store.files import move
from app.store.layout import Store
from app.store.spool import Spool

# Held while a job enters the queue, is cancelled or publishes, and while the spool is swept.
_LOCK = "jobs"
_ID = re.compile("[0-9a-f]{32}")

log = logging.getLogger(__name__)


class JobQueue:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.url = database_url(settings, store)
        self._settings, self._store = settings, store
        self._client: DBOSClient | None = None
        self._connecting = threading.Lock()

    def submit(self, order: Order, staged: Spool, idempotency_key: str | None = None) -> Job:
        # An id starts with its key's digest, by which a retry finds it.
        prefix = _digest(idempotency_key or secrets.token_hex())[:20]
        job_id = prefix + secrets.token_hex(6)
        request = _digest(order.task.model_dump_json() + order.fingerprint)
        self.check()
        with self._store.lock(_LOCK):
            if earlier := self._outline(workflow_id_prefix=prefix):
                if attribute(earlier[0], "request") != request:
                    raise IdempotencyKeyReusedError(
                        f"Job {earlier[0].workflow_id} has this Idempotency-Key but another "
                        "request. Use a new key for a new request."
                    )
                return self.get(earlier[0].workflow_id)
            self._check_room()
            move(staged.folder, self._store.spool(job_id).folder)
            # If this fails, the job may still have been recorded: the sweeper will know.
            self._enqueue(job_id, order, request)
        log.info("job accepted", extra={"fields": {"job": job_id}})
        return self.get(job_id)

    def get(self, job_id: str) -> Job:
        records = self._records(workflow_ids=[job_id]) if _ID.fullmatch(job_id) else []
        if not records:
            raise JobNotFoundError(f"There is no job {show(job_id)}. See GET /jobs.")
        return as_job(records[0])

    def is_active(self, job_id: str) -> bool:
        return bool(self._outline(workflow_ids=[job_id], status=ACTIVE))

    def page(self, limit: int, cursor: int | None) -> tuple[list[Job], int | None]:
        """Jobs from before the cursor, newest first, and the cursor for those that remain."""
        older = [r for r in self._newest_first() if cursor is None or _submitted(r) < cursor]
        if not older:
            return [], None
        records = self._records(workflow_ids=[record.workflow_id for record in older[:limit]])
        jobs = [as_job(record) for record in sorted(records, key=_submitted, reverse=True)]
        return jobs, _submitted(older[limit - 1]) if len(older) > limit else None

    def count(self) -> dict[str, int]:
        statuses = [record.status for record in self._active()]
        return {"queued": statuses.count("ENQUEUED"), "running": statuses.count("PENDING")}

    def busy_workers(self) -> set[str]:
        return {r.executor_id for r in self._outline(status="PENDING") if r.executor_id}

    def training(self, name: str) -> str | None:
        """A job that will add a version to this name."""
        return next((r.workflow_id for r in self._active() if attribute(r, "trains") == name), None)

    def cancel(self, job_id: str) -> Job:
        """Changes nothing for a job that has ended or has already published its model."""
        job = self.get(job_id)
        with self._store.lock(_LOCK):
            if job.has_ended or (job.name and self._store.models.published_by(job.name, job_id)):
                return job
            with self._database() as client:
                client.cancel_workflow(job_id)
        self._store.spool(job_id).remove()
        return self.get(job_id)

    def publish(self, job_id: str, task: Training) -> ModelVersion | None:
        """Add the job's model to the store, unless the job has been cancelled."""
        with self._store.lock(_LOCK):
            if not self.is_active(job_id):
                return None
            file = self._store.spool(job_id).model
            return self._store.models.publish(task.name, file, task.recipe.algorithm, job_id)

    def report(self, job_id: str, progress: Progress) -> None:
        with self._database() as client:
            client.update_workflow_attributes(job_id, {"progress": dict(progress)}, merge=True)

    def trim_history(self, room: int = 0) -> None:
        """Forget the jobs that ended longest ago, leaving room for some that are about to."""
        ended = [record for record in self._newest_first() if record.status not in ACTIVE]
        ended.sort(key=lambda record: record.completed_at or 0, reverse=True)
        if surplus := ended[self._settings.max_job_history - room :]:
            with self._database() as client:
                client.delete_workflows([record.workflow_id for record in surplus])

    def sweep_spool(self) -> None:
        with self._store.lock(_LOCK):
            active = {record.workflow_id for record in self._active()}
            abandoned = set(self._store.spooled_jobs()) - active
        for job_id in abandoned:
            self._store.spool(job_id).remove()

    def register(self) -> None:
        with self._database() as client:
            client.register_queue(QUEUE, worker_concurrency=1, polling_interval_sec=0.2)

    def check(self) -> None:
        with self._database() as client:
            client.check_connection()

    def close(self) -> None:
        if self._client is not None:
            self._client.destroy()

    def _check_room(self) -> None:
        if len(self._active()) >= (most := self._settings.max_queued_jobs):
            raise QueueFullError(
                f"The queue is full, with {most:,} unfinished jobs. Try again later, cancel some, "
                "or raise LABELSET_MAX_QUEUED_JOBS on the server."
            )

    def _enqueue(self, job_id: str, order: Order, request: str) -> None:
        trains = order.task.name if isinstance(order.task, Training) else None
        options = EnqueueOptions(
            workflow_name=WORKFLOW,
            queue_name=QUEUE,
            workflow_id=job_id,
            app_version=APPLICATION_VERSION,
            attributes={"request": request, "trains": trains, "submitted": time.time_ns() // 1000},
        )
        with self._database() as client:
            client.enqueue(options, order.model_dump(mode="json"))

    def _active(self) -> list[WorkflowStatus]:
        return self._outline(status=ACTIVE)

    def _newest_first(self) -> list[WorkflowStatus]:
        return sorted(self._outline(), key=_submitted, reverse=True)

    def _outline(self, **filters: Any) -> list[WorkflowStatus]:
        return self._records(load_input=False, load_output=False, **filters)

    def _records(self, **filters: Any) -> list[WorkflowStatus]:
        with self._database() as client:
            return client.list_workflows(name=WORKFLOW, **filters)

    @contextmanager
    def _database(self) -> Iterator[DBOSClient]:
        try:
            with self._connecting:
                self._client = self._client or connect(self.url, self._store)
            yield self._client
        except (SQLAlchemyError, sqlite3.Error, psycopg.Error) as error:
            log.warning("the job database failed", extra={"fields": {"error": _cause(error)}})
            raise database_unavailable() from error


def database_unavailable() -> DatabaseUnavailableError:
    return DatabaseUnavailableError(
        "The job database is not answering, or its disk is full. Predictions are not affected. "
        "Try again shortly."
    )


def _cause(error: Exception) -> str:
    """Only a failure to connect or to write is sure not to quote a user's data."""
    original = getattr(error, "orig", error)
    if isinstance(original, psycopg.OperationalError | sqlite3.OperationalError):
        return str(original).partition("\n")[0]
    return type(original).__name__


def _submitted(record: WorkflowStatus) -> int:
    return int(attribute(record, "submitted"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
