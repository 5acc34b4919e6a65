"""The service without HTTP: what the routes delegate to."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar, TypeVarTuple

from joblib import cpu_count

from app.api.dispatch import Predictor
from app.api.intake.payload import Payload
from app.errors import (
    DatabaseUnavailableError,
    LabelsetError,
    StillTrainingError,
    UnavailableError,
    UnknownNameError,
)
from app.jobs.queue import JobQueue, database_unavailable
from app.names import ModelVersion
from app.services.jobs import Job
from app.services.models import import_model
from app.services.staging import staged_spool
from app.services.tasks import Order
from app.serving.pool import HelperPool
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.scratch import Scratch, sweep_scratch

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_DATABASE_SECONDS = 15.0
_GLANCE_SECONDS = 2.0
_READERS = 2


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.workspace = Workspace.open(settings)
        self.queue = JobQueue(settings, self.workspace.store)
        self.scratch = Scratch(self.workspace.store.scratch)
        self.is_draining = False
        # Apart, so that reading a large file to train on holds up no batch of predictions.
        self._readers = HelperPool(
            settings, _READERS, ("app.services.training", "app.services.evaluation")
        )
        cores = max(2, settings.cores or cpu_count())
        self._predictors = HelperPool(settings, cores, ("app.api.bulk",))
        self.predictor = Predictor(self.workspace, self._predictors)
        # Apart too, so that a database that hangs cannot use up the threads that load models.
        self._database_threads = ThreadPoolExecutor(4)

    async def start(self) -> None:
        sweep_scratch(self.workspace.store.scratch)
        await self._readers.warm_up()
        await self._predictors.warm_up()
        await self.has_database()

    def close(self) -> None:
        self._readers.close()
        self._predictors.close()
        self._database_threads.shutdown(wait=False, cancel_futures=True)
        self.queue.close()
        self.scratch.close()

    async def submit(
        self,
        place_order: Callable[[Workspace, Payload], Order],
        payload: Payload,
        idempotency_key: str | None,
    ) -> Job:
        try:
            await self.ask(self.queue.check)
            order = await self._readers.run(place_order, payload)
            return await self.ask(self.queue.submit, order, staged_spool(payload), idempotency_key)
        finally:
            await payload.discard()

    async def import_model(self, name: str, payload: Payload) -> ModelVersion:
        try:
            return await self._readers.run(import_model, name, payload)
        finally:
            self.workspace.cache.forget_references()
            await payload.discard()

    async def with_training_noted(self, error: UnknownNameError) -> LabelsetError:
        """A name that is only waiting for its first version is a conflict, not a mistake."""
        with suppress(DatabaseUnavailableError):
            if job := await self.ask(self.queue.training, error.name, seconds=_GLANCE_SECONDS):
                return StillTrainingError(error.name, job)
        return error

    async def wait(self, job: Job, deadline: float) -> Job:
        """The job once it has ended, or as last seen at the deadline (by `time.monotonic`)."""
        start = time.monotonic()
        while not job.has_ended and not self.is_draining and (now := time.monotonic()) < deadline:
            # Each look takes the interpreter from predictions, so a long wait looks less often.
            await asyncio.sleep(min(0.02 + (now - start) / 10, 0.5, deadline - now))
            with suppress(DatabaseUnavailableError):  # the job is safe, and so is saying so
                job = await self.ask(self.queue.get, job.id)
        if job.model is not None:
            self.workspace.cache.forget_references()
        return job

    async def change_models(
        self, change: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        try:
            return await asyncio.to_thread(change, *arguments)
        finally:
            self.workspace.cache.forget_references()

    def check_ready(self) -> None:
        if self.is_draining:
            raise UnavailableError("The service is shutting down.")
        if not self.workspace.store.scratch.is_dir():
            raise UnavailableError("The store cannot be reached. Check that it is mounted.")

    async def count_jobs(self) -> dict[str, int] | None:
        """The unfinished ones by status; None while the database is down."""
        with suppress(DatabaseUnavailableError):
            return await self.ask(self.queue.count, seconds=_GLANCE_SECONDS)
        return None

    async def has_database(self) -> bool:
        try:
            await self.ask(self.queue.check, seconds=_GLANCE_SECONDS)
        except DatabaseUnavailableError:
            return False
        return True

    async def ask(
        self,
        call: Callable[[*Arguments], Result],
        *arguments: *Arguments,
        seconds: float = _DATABASE_SECONDS,
    ) -> Result:
        """Call one of the queue's methods, all of which block on the database."""
        context = copy_context()
        pending = self._database_threads.submit(lambda: context.run(call, *arguments))
        try:
            return await asyncio.wait_for(asyncio.wrap_future(pending), seconds)
        except TimeoutError:
            raise database_unavailable() from None
