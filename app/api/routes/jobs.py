"""Following, cancelling and forgetting jobs."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request

from app.api import problems
from app.api.parameters import MANAGING, Limit, Page, TheService, Wait
from app.api.waiting import wait_for_job
from app.services.jobs import Job

router = APIRouter(tags=["Jobs"], dependencies=MANAGING, responses=problems.USUAL)

Cursor = Annotated[str | None, Query(pattern="^[0-9]{1,18}$", description="A page's `next`.")]


@router.get("/jobs")
async def list_jobs(service: TheService, limit: Limit = 100, cursor: Cursor = None) -> Page[Job]:
    """Newest first."""
    jobs, rest = await service.list_jobs(limit, int(cursor) if cursor else None)
    service.workspace.cache.forget_references()
    return Page[Job](items=jobs, next=None if rest is None else str(rest))


@router.get("/jobs/{id}")
async def get_job(request: Request, service: TheService, id: str, wait: Wait = 0) -> Job:
    """The job, once it has ended or the wait is over."""
    deadline = time.monotonic() + wait
    return await wait_for_job(request, await service.get_job(id), deadline)


@router.post("/jobs/{id}/cancel")
async def cancel_job(request: Request, service: TheService, id: str) -> Job:
    """A cancelled job leaves no model. One that has already ended is returned as it is."""
    job = Job.of(await service.ask(service.queue.cancel, id))
    # It is still running only if it had just published its model.
    return await wait_for_job(request, job, time.monotonic() + 2)


@router.delete("/jobs/{id}", status_code=204)
async def forget_job(service: TheService, id: str) -> None:
    """Forget an ended job and its result. A model that it made stays. One under way: 409."""
    await service.ask(service.queue.forget, id)
