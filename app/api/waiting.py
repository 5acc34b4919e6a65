"""Requests that wait: for as long as their client does, and on jobs with one poll for all."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from fastapi import Request

from app.api.runtime import Service
from app.errors import DatabaseUnavailableError
from app.services.jobs import Job

Result = TypeVar("Result")


async def while_connected(request: Request, work: Awaitable[Result]) -> Result:
    """Cancels the work if the client leaves. The body must have been read, or be of no use."""

    async def disconnection() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.create_task(disconnection())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ConnectionAbortedError
        return working.result()
    finally:
        working.cancel()
        watching.cancel()


async def wait_for_job(request: Request, job: Job, deadline: float) -> Job:
    """The job once it has ended, or as it is at the deadline (by `time.monotonic`)."""
    state = request.app.state
    if not job.has_ended and time.monotonic() < deadline:
        job = await while_connected(request, state.job_watcher.wait(job, deadline))
    if job.model is not None:
        state.service.workspace.cache.forget_references()
    return job


class JobWatcher:
    """Asks the database which of the awaited jobs have ended, in one query however many wait."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiters: dict[asyncio.Future[None], str] = {}
        self._readings: dict[str, asyncio.Task[Job]] = {}
        self._poller: asyncio.Task[None] | None = None
        self._latest_creation = 0.0

    async def wait(self, job: Job, deadline: float) -> Job:
        woken = asyncio.get_running_loop().create_future()
        self._waiters[woken] = job.id
        self._latest_creation = max(self._latest_creation, job.created_at.timestamp())
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            await asyncio.wait([woken], timeout=deadline - time.monotonic())
        finally:
            self._waiters.pop(woken, None)
        if self._service.is_draining:
            return job
        with suppress(DatabaseUnavailableError):  # the job is safe, and so is saying so
            return await self._read(job.id)
        return job

    async def _poll(self) -> None:
        service = self._service
        while self._waiters:
            # Each poll takes the interpreter from predictions, so old jobs are polled less often.
            age = max(time.time() - self._latest_creation, 0)
            await asyncio.sleep(min(0.02 + age / 10, 0.5))
            ended = awaited = set(self._waiters.values())
            if awaited and not service.is_draining:
                try:
                    ended = await service.ask(service.queue.ended, list(awaited))
                except DatabaseUnavailableError:
                    continue
            for woken, id in list(self._waiters.items()):
                if id in ended and not woken.done():
                    woken.set_result(None)

    async def _read(self, id: str) -> Job:
        """One read for all the waiters that wake together."""
        if id not in self._readings:
            self._readings[id] = asyncio.create_task(self._service.get_job(id))
            self._readings[id].add_done_callback(lambda _: self._readings.pop(id))
        return await asyncio.shield(self._readings[id])
