"""One attempt at a job. It may be killed at any line, and then the next attempt finishes it."""

import logging
import threading
import time
from contextlib import suppress

import numpy as np
from joblib import cpu_count, parallel_config

from app.errors import DatabaseUnavailableError, JobCancelledError, OutOfMemoryError
from app.failures import explain
from app.jobs.queue import JobQueue
from app.names import ModelVersion
from app.services.evaluation import compare, score
from app.services.jobs import Failure, ModelId, Outcome, Progress
from app.services.tasks import Comparison, Order, Scoring, Training
from app.services.training import fit
from app.serving.workspace import Workspace
from core.monitor import Monitor
from core.state import State

# Checkpoints are skipped as needed to keep their cost below this share of the work.
_CHECKPOINT_SHARE = 0.1

log = logging.getLogger(__name__)


class Run(Monitor):
    def __init__(self, job_id: str, order: Order, workspace: Workspace, queue: JobQueue) -> None:
        self.job_id = job_id
        self.latest: Progress | None = None
        self.cancelled = threading.Event()
        self._order, self._workspace, self._queue = order, workspace, queue
        self._spool = workspace.store.spool(job_id)
        self._resumed: State | None = None
        self._next_checkpoint = 0.0
        self._counting = threading.Lock()
        self._is_counted = False

    def execute(self) -> Outcome:
        try:
            with self._spool.lock():
                outcome = self._resume()
        except Exception as error:
            # Cancelling removes the spool, over which a run may trip before it is told.
            cause = (
                explain(error) if self._spool.folder.exists() else JobCancelledError(self.job_id)
            )
            failure = Failure(code=cause.code, detail=str(cause))
            return Outcome(progress=self.latest or Progress(), error=failure)
        total = max(self.latest.total, 1) if self.latest else 1
        outcome.progress = Progress(done=total, total=total)
        return outcome

    def excuse(self) -> None:
        """The worker is stopping in good order, so this attempt is not a crash."""
        self._counting.acquire()  # for good, so that the job's thread cannot count it again
        if self._is_counted:
            with suppress(OSError):
                self._spool.write_starts(self._spool.read_starts() - 1)

    def progress(self, done: int, total: int) -> None:
        if self.cancelled.is_set():
            raise JobCancelledError(self.job_id)
        self.latest = Progress(done=done, total=total)

    def save(self, checkpoint: State) -> None:
        start, resumed, self._resumed = time.monotonic(), self._resumed, None
        # Offering again what it resumed from is no progress, and must not forgive its crashes.
        if start < self._next_checkpoint or (resumed and _is_same(resumed, checkpoint)):
            return
        self._spool.write_checkpoint(checkpoint)
        if self._spool.read_starts() > 1:
            self._count_starts(1)
        self._next_checkpoint = start + (time.monotonic() - start) / _CHECKPOINT_SHARE

    def load(self) -> State | None:
        self._resumed = checkpoint = self._spool.read_checkpoint()
        if checkpoint is not None:
            log.info("job resumed from its checkpoint", extra={"fields": {"job": self.job_id}})
        return checkpoint

    def _resume(self) -> Outcome:
        task, models = self._order.task, self._workspace.store.models
        if isinstance(task, Training) and (version := models.published_by(task.name, self.job_id)):
            return Outcome(model=_identify(version))
        crashes = self._spool.read_starts()
        if crashes >= self._workspace.settings.max_job_crashes:
            raise OutOfMemoryError(
                f"The job's worker died {crashes} times without making progress, most likely "
                "because it ran out of memory. Use less data or a lighter algorithm, or give "
                "the workers more memory."
            )
        self._count_starts(crashes + 1)
        with parallel_config(n_jobs=self._width()):
            return self._work()

    def _work(self) -> Outcome:
        schema, examples = self._spool.read_examples()
        match task := self._order.task:
            case Training():
                fit(task, self._order, schema, examples, self).write(self._spool.model)
                return Outcome(model=_identify(self._publish(task)))
            case Scoring():
                model = self._workspace.store.models.load(task.model).model
                result = score(task, model, schema, examples)
                return Outcome(model=_identify(task.model), result=result)
            case Comparison():
                return Outcome(result=compare(task, schema, examples, self))

    def _publish(self, task: Training) -> ModelVersion:
        while True:
            try:
                version = self._queue.publish(self.job_id, task)
            except DatabaseUnavailableError:
                time.sleep(1)
                continue
            if version is None:
                raise JobCancelledError(self.job_id)
            return version

    def _width(self) -> int:
        settings = self._workspace.settings
        cores: int = settings.cores or cpu_count()
        return max(1, min(cores, settings.max_memory_bytes // max(1, self._order.memory)))

    def _count_starts(self, count: int) -> None:
        with self._counting:
            self._spool.write_starts(count)
            self._is_counted = True


def _is_same(one: State, other: State) -> bool:
    return one.document == other.document and all(
        np.array_equal(array, other.arrays[name]) for name, array in one.arrays.items()
    )


def _identify(version: ModelVersion) -> ModelId:
    return ModelId(name=version.name, version=version.version)
