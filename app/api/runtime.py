"""What the routes of one API process share, and their ways to work that would block its loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from app.api import handlers
from app.api.parsing import Payload
from app.errors import (
    DatabaseUnavailableError,
    IdempotencyKeyReusedError,
    JobNotFoundError,
    StillTrainingError,
    UnavailableError,
    UnknownNameError,
)
from app.jobs.queue import JobQueue
from app.jobs.tasks import Submission
from app.processes import in_background
from app.services.datasets import dataset_store
from app.services.jobs import Job
from app.services.submissions import is_draft_due
from app.serving.pool import ProcessPool
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.database import database_unavailable
from app.store.locks import Scratch, sweep_scratch
from labelset.errors import LabelsetError
from labelset.limits import MIB

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_DATABASE_SECONDS = 15.0
_GLANCE_SECONDS = 2.0
_DATABASE_THREADS = 4
_READERS = 2
_LOCK_POLL_SECONDS = 0.05
# Submitting a job may have to send its rows to a bucket.
_LEAST_BYTES_PER_SECOND = 5 * MIB


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.workspace = Workspace.open(settings)
        self.queue = JobQueue(settings, self.workspace.store)
        self.scratch = Scratch(self.workspace.store.scratch)
        self.is_draining = False
        # Apart from the dispatcher's, so that reading a large file holds up no prediction.
        self._readers = ProcessPool(settings, _READERS, (handlers.__name__,))
        self._database_slots = asyncio.Semaphore(_DATABASE_THREADS)
        self._dataset_queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._retrainings: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def start(self) -> None:
        sweep_scratch(self.workspace.store.scratch)
        self._readers.start()
        with suppress(DatabaseUnavailableError):
            await self.ask(self.queue.check, seconds=_GLANCE_SECONDS)

    def close(self) -> None:
        self._readers.close()
        self.queue.close()
        self.scratch.close()

    def check_ready(self) -> None:
        if self.is_draining:
            raise UnavailableError("The service is shutting down.")
        if not self.workspace.store.scratch.is_dir():
            raise UnavailableError("The store cannot be reached. Check that it is mounted.")

    async def read(
        self,
        function: Callable[[Workspace, Payload, *Arguments], Result],
        payload: Payload,
        *arguments: *Arguments,
    ) -> Result:
        """Call one of the functions of `handlers`, in a process."""
        return await self._readers.run(function, payload, *arguments, is_small=payload.is_small)

    async def run(
        self, function: Callable[[Workspace, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Call one of the functions of `handlers` that takes no rows, in a process."""
        return await self._readers.run(function, *arguments, is_small=True)

    async def in_dataset(
        self,
        name: str,
        function: Callable[[Workspace, str, *Arguments], Result],
        *arguments: *Arguments,
    ) -> Result:
        """As `run`, for one that changes a dataset."""
        async with self.changing_dataset(name):
            return await self.run(function, name, *arguments)

    @asynccontextmanager
    async def changing_dataset(self, name: str) -> AsyncIterator[None]:
        """Hold a dataset's lock. Waiting takes no reader, so other datasets are not held up."""
        try_lock = self.workspace.store.locks.try_lock
        async with self._dataset_queues.setdefault(name, asyncio.Lock()):
            while not (lock := await _on_thread(try_lock, f"dataset-{name}")):
                await asyncio.sleep(_LOCK_POLL_SECONDS)
            try:
                yield
            finally:
                await _on_thread(lock.release)

    async def submit(self, payload: Payload, route: handlers.JobRoute, key: str | None) -> Job:
        try:
            await self.ask(self.queue.check)
            earlier = await self.ask(self.queue.find, key) if key else None
            resolved = earlier.request.get("resolved", {}) if earlier else {}
            job = await self.read(handlers.prepare_job, payload, route, resolved)
            return await self._enqueue(job, payload, key)
        finally:
            await payload.discard()

    async def retrain(self, name: str) -> Job | None:
        """Start on a dataset's next draft, if one is due. Gives its latest job: it has only one."""
        async with self._retrainings.setdefault(name, asyncio.Lock()):
            _, manifest = await _on_thread(dataset_store(self.workspace).resolve, name)
            key = f"draft of {manifest.folder}"
            last = await self.ask(self.queue.find, key)
            if not is_draft_due(manifest, last):
                return Job.of(last) if last else None
            place = Payload(b"", self.scratch.reserve())
            try:
                job = await self._readers.run(handlers.prepare_draft_job, place, name)
                if last:
                    await self.ask(self.queue.forget, last.id)
                return await self._enqueue(job, place, key)
            except (IdempotencyKeyReusedError, JobNotFoundError):  # another process came first
                last = await self.ask(self.queue.find, key)
                return Job.of(last) if last else None
            finally:
                await place.discard()

    async def _enqueue(self, job: Submission, payload: Payload, key: str | None) -> Job:
        staged = handlers.staged_folder(payload)
        size = sum(file.stat().st_size for file in staged.iterdir())
        seconds = _DATABASE_SECONDS + size / _LEAST_BYTES_PER_SECOND
        return Job.of(await self.ask(self.queue.submit, job, staged, key, seconds=seconds))

    async def get_job(self, id: str) -> Job:
        return Job.of(await self.ask(self.queue.get, id))

    async def list_jobs(
        self, limit: int, cursor: int | None = None, seconds: float = _DATABASE_SECONDS
    ) -> tuple[list[Job], int | None]:
        records, rest = await self.ask(self.queue.page, limit, cursor, seconds=seconds)
        return [Job.of(record) for record in records], rest

    async def with_training_noted(self, error: UnknownNameError) -> LabelsetError:
        """A name that is only waiting for its first version is a conflict, not a mistake."""
        with suppress(DatabaseUnavailableError):
            if job := await self.ask(self.queue.training, error.name, seconds=_GLANCE_SECONDS):
                return StillTrainingError(error.name, job)
        return error

    async def change_store(
        self, change: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        try:
            return await _on_thread(change, *arguments)
        finally:
            self.workspace.cache.forget_references()

    async def ask(
        self,
        call: Callable[[*Arguments], Result],
        *arguments: *Arguments,
        seconds: float = _DATABASE_SECONDS,
    ) -> Result:
        """Call one of the queue's methods, all of which block on the database."""
        try:
            async with asyncio.timeout(seconds):
                await self._database_slots.acquire()
                pending = _on_thread(call, *arguments)
                # A call that hangs keeps its slot, so a silent database cannot pile up threads.
                pending.add_done_callback(self._free_slot)
                return await asyncio.shield(pending)
        except TimeoutError:
            raise database_unavailable() from None

    def _free_slot(self, ended: asyncio.Future[Result]) -> None:
        self._database_slots.release()
        ended.exception()  # so that asyncio does not log the error of a call that timed out


def _on_thread(
    call: Callable[[*Arguments], Result], *arguments: *Arguments
) -> asyncio.Future[Result]:
    context = copy_context()
    return asyncio.wrap_future(in_background(lambda: context.run(call, *arguments)))
