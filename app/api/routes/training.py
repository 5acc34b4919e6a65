"""The routes that start jobs."""

import time
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response

from app.api import problems
from app.api.access import may_manage
from app.api.intake.bodies import receive
from app.api.intake.payload import Payload
from app.api.openapi import request_body
from app.api.parameters import TheService, Wait
from app.errors import JobCancelledError
from app.services import demo
from app.services.evaluation import EvaluateBody, EvaluateForm, order_evaluation
from app.services.jobs import Job
from app.services.tasks import Order
from app.services.training import TrainBody, TrainForm, order_training
from app.serving.workspace import Workspace

router = APIRouter(tags=["Training"], dependencies=[Depends(may_manage)], responses=problems.USUAL)

IdempotencyKey = Annotated[
    str | None,
    Header(max_length=255, description="Makes a retry safe: it gets the first request's job."),
]

_EXAMPLE_ROWS = demo.photographs(16)
_ANSWERS: dict[int | str, dict[str, Any]] = {
    201: {"model": Job, "description": "The job succeeded within the wait."},
    202: {"model": Job, "description": "The job is still going; `Location` is its address."},
}


class _Submission:
    def __init__(
        self,
        request: Request,
        service: TheService,
        wait: Wait = 3,
        idempotency_key: IdempotencyKey = None,
    ) -> None:
        self._request, self._service, self._wait = request, service, wait
        self._key = idempotency_key

    async def answer(self, place_order: Callable[[Workspace, Payload], Order]) -> Response:
        request, service = self._request, self._service
        payload = await receive(request, service)
        deadline = time.monotonic() + self._wait
        job = await service.wait(await service.submit(place_order, payload, self._key), deadline)
        if job.status == "failed":
            return problems.for_failed_job(request, job)
        if job.status == "cancelled":
            raise JobCancelledError(job.id)
        location = {"Location": str(request.url_for("get_job", id=job.id).path)}
        status = 201 if job.has_ended else 202
        return Response(job.model_dump_json(), status, location, "application/json")


@router.post(
    "/train",
    status_code=201,
    responses=_ANSWERS,
    openapi_extra=request_body(TrainBody, {"name": demo.NAME, **_EXAMPLE_ROWS}, TrainForm),
)
async def train(submission: Annotated[_Submission, Depends()]) -> Response:
    """Train a new version of a model, from JSON rows or a file."""
    return await submission.answer(order_training)


@router.post(
    "/evaluate",
    status_code=201,
    responses=_ANSWERS,
    openapi_extra=request_body(EvaluateBody, {"model": demo.NAME, **_EXAMPLE_ROWS}, EvaluateForm),
)
async def evaluate(submission: Annotated[_Submission, Depends()]) -> Response:
    """Score a stored `model` on labelled rows, or cross-validate and rank `algorithms`."""
    return await submission.answer(order_evaluation)
