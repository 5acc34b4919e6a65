"""What probes and Prometheus ask."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from app.api import problems
from app.api.access import may_manage
from app.api.parameters import TheService
from app.errors import DatabaseUnavailableError
from app.processes import in_background

router = APIRouter(tags=["Operations"], responses=problems.USUAL)

# Kubernetes gives a probe one second.
_PROBE_SECONDS = 0.6
_SCRAPE_SECONDS = 2.0


class DatabaseProbe:
    """One check at a time, on its own thread: it never queues behind requests, nor piles up."""

    def __init__(self, check: Callable[[], object]) -> None:
        self._check = check
        self._pending: asyncio.Future[bool] | None = None

    async def answers(self, seconds: float = _PROBE_SECONDS) -> bool:
        if self._pending is None or self._pending.done():
            self._pending = asyncio.wrap_future(in_background(self._succeeds))
        done, _ = await asyncio.wait([self._pending], timeout=seconds)
        return any(check.result() for check in done)

    def _succeeds(self) -> bool:
        try:
            self._check()
        except DatabaseUnavailableError:
            return False
        return True


class Liveness(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(BaseModel):
    status: Literal["ok", "degraded"]
    database: bool


@router.get("/healthz")
async def liveness() -> Liveness:
    return Liveness()


@router.get("/readyz")
async def readiness(request: Request, service: TheService) -> Readiness:
    """200 while it can predict, which needs no database: without one it is only `degraded`."""
    service.check_ready()
    database = await request.app.state.database_probe.answers()
    return Readiness(status="ok" if database else "degraded", database=database)


@router.get(
    "/metrics",
    dependencies=[Depends(may_manage)],
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def prometheus_metrics(request: Request, service: TheService) -> Response:
    jobs = None
    with suppress(DatabaseUnavailableError):
        jobs = await service.ask(service.queue.count, seconds=_SCRAPE_SECONDS)
    await request.app.state.request_log.catch_up(service.settings.processes > 1)
    return Response(request.app.state.metrics.render(jobs), media_type=CONTENT_TYPE_LATEST)
