"""One attempt at a job, or at some of its parts. If it is killed, the next attempt finishes it."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import orjson
from joblib import cpu_count, parallel_config

from app.errors import DatabaseUnavailableError, JobCancelledError, UnavailableError, explain
from app.jobs.queue import JOBS_LOCK, JobQueue
from app.jobs.records import CHILD_PROGRESS, Json, Outcome, Progress
from app.jobs.spool import CrashCount, Spool, SpoolMonitor, read_outcome
from app.jobs.tasks import Task, TaskFactory, TaskPlan
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.blobs import StoreUnavailableError
from app.store.locks import Locks
from core.parallel import in_parallel
from core.state import State
from labelset.model_file import ModelFile
from labelset.names import ModelVersion

Result = TypeVar("Result")

# In the spool from before a model is published, for an attempt that finds it published.
_OUTPUT = "output.json"
# A worker holds the lock of its id, which starts so, for as long as it lives.
WORKER_PREFIX = "worker-"


class Assignment(NamedTuple):
    job_id: str
    parts: list[int] | None = None
    """None is whichever parts are left, and then the job's last step."""
    is_child: bool = False


class Run:
    def __init__(
        self, assignment: Assignment, workspace: Workspace, queue: JobQueue, open_task: TaskFactory
    ) -> None:
        self.job_id, self.parts, self._is_child = assignment
        self.cancelled = threading.Event()
        self._workspace, self._queue, self._open_task = workspace, queue, open_task
        self._spool = queue.spool(self.job_id)
        self._crashes = CrashCount(self._spool.part(self.parts[0]) if self.parts else self._spool)
        self._monitor = self._new_monitor(self._spool)
        self._part_monitors: dict[int, SpoolMonitor] = {}
        self._finished_parts: set[int] = set()
        self._is_releasing = False
        self._plan: TaskPlan | None = None

    def execute(self) -> Outcome:
        try:
            output = self._retry_through_outage(self._resume)
        except Exception as error:
            return Outcome.failed(explain(self._cause(error)))
        total = max(self._progress().total, 1)
        return Outcome(progress=Progress(done=total, total=total), **output)

    def report(self) -> Json:
        """The job's attributes that tell of this attempt's progress."""
        progress = self._progress()
        if self._plan is None or (self._is_child and self.parts is None):
            return {}
        if self.parts is None:
            return {"progress": dict(progress)}
        own = f"{CHILD_PROGRESS}{self.parts[0]}"
        return {"progress": {"done": 0, "total": progress.total}, own: progress.done}

    def record_clean_stop(self) -> None:
        """The worker is shutting down, so this attempt is not a crash."""
        self._crashes.decrement()

    def _resume(self) -> Json:
        job, models = self._queue.get(self.job_id), self._workspace.store.models
        if job.trains and (version := models.published_by(job.trains, job.id)):
            return {**orjson.loads(self._spool.read(_OUTPUT) or "{}"), "model": version._asdict()}
        if outcome := read_outcome(self._spool):
            return outcome.model_dump(exclude={"progress"})
        self._crashes.begin(self._workspace.settings.max_job_crashes)
        task = self._open_task(self._workspace, job.request, self._spool)
        self._plan = plan = task.plan
        width = parallel_fits(plan, self._workspace.settings)
        with parallel_config(n_jobs=width):
            parts = self._run_parts(task, self.parts or range(plan.parts), width)
            if self.parts:
                return {"left": sorted(set(self.parts) - self._finished_parts)}
            output, model = task.finish(parts, self._monitor)
        if model is None:
            return output
        name = job.trains
        assert name is not None
        version = self._retry_through_outage(lambda: self._publish(name, model, output))
        return {**output, "model": version._asdict()}

    def _run_parts(self, task: Task, parts: Sequence[int], width: int) -> list[State]:
        failures: dict[int, Exception] = {}

        # An error is held back, so that no thread outlives the attempt.
        def run(part: int) -> State | None:
            try:
                if failures or (part not in parts[:width] and self._should_release_parts()):
                    return None
                return self._run_part(task, part)
            except Exception as error:
                failures[part] = error
                return None

        results = [result for result in in_parallel(run, parts) if result is not None]
        if failures:
            raise failures[min(failures)]
        return results

    def _should_release_parts(self) -> bool:
        """Whether a child should leave its other parts, as a job or a worker may be waiting."""
        if self.parts and not self._is_releasing:
            with suppress(DatabaseUnavailableError):
                jobs = sum(self._queue.count().values())
                self._is_releasing = jobs > 1 or count_workers(self._workspace.store.locks) > 1
        return self._is_releasing

    def _run_part(self, task: Task, part: int) -> State:
        self._check_cancelled()
        spool = self._spool.part(part)
        if (result := spool.load("part")) is None:
            self._part_monitors[part] = monitor = self._new_monitor(spool)
            result = task.run_part(part, monitor)
            self._retry_through_outage(lambda: spool.save("part", result))
            self._crashes.reset()
        self._finished_parts.add(part)
        return result

    def _publish(self, name: str, model: ModelFile, output: Json) -> ModelVersion:
        store = self._workspace.store
        if output:
            self._spool.write(_OUTPUT, orjson.dumps(output))
        with store.scratch_file() as file:
            model.write(file)
            with store.lock(JOBS_LOCK):
                if self._queue.ended([self.job_id]):
                    raise JobCancelledError(self.job_id)
                return store.models.publish(name, file, model.card.algorithm, self.job_id)

    def _progress(self) -> Progress:
        if self._plan is None or not self._plan.parts:
            return self._monitor.latest
        steps, finished = self._plan.steps, self._finished_parts.copy()
        begun = [m.latest for part, m in self._part_monitors.copy().items() if part not in finished]
        done = sum(min(steps * p.done // max(p.total, 1), steps - 1) for p in begun)
        return Progress(done=done + steps * len(finished), total=steps * self._plan.parts)

    def _new_monitor(self, spool: Spool) -> SpoolMonitor:
        return SpoolMonitor(spool, self._check_cancelled, self._crashes.reset)

    def _check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise JobCancelledError(self.job_id)

    def _retry_through_outage(self, action: Callable[[], Result]) -> Result:
        while True:
            with suppress(DatabaseUnavailableError, StoreUnavailableError):
                return action()
            time.sleep(1)
            self._check_cancelled()

    def _cause(self, error: Exception) -> Exception:
        """Cancelling removes the spool, on which a run may fail before it is told."""
        with suppress(DatabaseUnavailableError):
            if self._queue.ended([self.job_id]):
                return JobCancelledError(self.job_id)
        return error


def count_workers(locks: Locks) -> int:
    with suppress(UnavailableError):
        return max(1, locks.count_held(WORKER_PREFIX))
    return 1


def parallel_fits(plan: TaskPlan, settings: Settings) -> int:
    """How many fits this worker has the cores and the memory for."""
    cores: int = settings.cores or cpu_count()
    return max(1, min(cores, settings.max_memory_bytes // max(1, plan.memory)))


def split_parts(parts: list[int], width: int, workers: int) -> list[list[int]]:
    """A child has a part for each core, unless that would leave other workers without.

    A lone worker gets one child with them all, which spares it the queue's delay between parts.
    That child releases the rest when another job or worker comes.
    """
    size = max(1, len(parts) if workers == 1 else min(width, len(parts) // workers))
    return [parts[start : start + size] for start in range(0, len(parts), size)]
