"""The routes that start jobs."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response

from app.api import problems
from app.api.bodies import receive
from app.api.handlers import AUDIT, DRIFT, EVALUATE, TRAIN, JobRoute, calibration_of
from app.api.openapi import request_body
from app.api.parameters import MANAGING, TheService, Wait
from app.api.routes.models import Ref
from app.api.schemas import job_request
from app.api.waiting import wait_for_job
from app.errors import JobCancelledError
from app.services.jobs import Job

router = APIRouter(tags=["Training"], dependencies=MANAGING, responses=problems.USUAL)

IdempotencyKey = Annotated[
    str | None,
    Header(max_length=255, description="Makes a retry safe: it has the first request's effect."),
]


class _Submitter:
    def __init__(
        self,
        request: Request,
        service: TheService,
        wait: Wait = 3,
        idempotency_key: IdempotencyKey = None,
    ) -> None:
        self._request, self._service, self._wait = request, service, wait
        self._key = idempotency_key

    async def submit(self, route: JobRoute) -> Response:
        request, service = self._request, self._service
        payload = await receive(request, service)
        deadline = time.monotonic() + self._wait
        job = await service.submit(payload, route, self._key)
        job = await wait_for_job(request, job, deadline)
        if job.status == "failed":
            return problems.for_failed_job(request, job)
        if job.status == "cancelled":
            raise JobCancelledError(job.id)
        location = {"Location": str(request.url_for("get_job", id=job.id).path)}
        status = 201 if job.has_ended else 202
        return Response(job.model_dump_json(), status, location, "application/json")


Submitter = Annotated[_Submitter, Depends()]


def _starts_job(route: JobRoute) -> dict[str, Any]:
    return {
        "status_code": 201,
        "responses": {
            201: {"model": Job, "description": "The job succeeded within the wait."},
            202: {"model": Job, "description": "It is still going; `Location` is its address."},
        },
        "openapi_extra": request_body(*job_request(route.name, route.options)),
    }


@router.post("/train", **_starts_job(TRAIN))
async def train(submitter: Submitter) -> Response:
    """Train a new version of a model, from JSON rows, a file or a stored dataset."""
    return await submitter.submit(TRAIN)


@router.post("/evaluate", **_starts_job(EVALUATE))
async def evaluate(submitter: Submitter) -> Response:
    """Score a stored `model` on labelled rows, or cross-validate and rank `algorithms`."""
    return await submitter.submit(EVALUATE)


@router.post("/audit", **_starts_job(AUDIT))
async def audit(submitter: Submitter) -> Response:
    """List the rows that are probably mislabelled, each with a suggested set."""
    return await submitter.submit(AUDIT)


@router.post("/drift", **_starts_job(DRIFT))
async def drift(submitter: Submitter) -> Response:
    """Compare rows with those that a `model` was trained on, by column and by predicted label."""
    return await submitter.submit(DRIFT)


@router.post("/models/{ref}/calibration", **_starts_job(calibration_of("{ref}")))
async def calibrate(submitter: Submitter, ref: Ref) -> Response:
    """Add a version whose confidence and guarantees rest on these fresh labelled rows."""
    return await submitter.submit(calibration_of(ref))
