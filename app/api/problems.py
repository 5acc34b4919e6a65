"""Errors as RFC 9457 problem documents. Only here does an error get its status."""

from http import HTTPStatus
from typing import Any

import orjson
from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict

from app import errors, logs
from app.api.access import is_from_our_page
from app.api.routing import is_browsing, route_path
from app.pages import views
from app.services.jobs import Job
from labelset.errors import (
    ConflictError,
    InvalidDataError,
    LabelsetError,
    NotFoundError,
    RequestError,
)

MEDIA_TYPE = "application/problem+json"

_STATUSES: dict[type, int] = {
    errors.UnauthorizedError: 401,
    errors.ForbiddenError: 403,
    NotFoundError: 404,
    errors.RequestTimeoutError: 408,
    ConflictError: 409,
    errors.BodyTooLargeError: 413,
    RequestError: 422,
    errors.QueueFullError: 429,
    LabelsetError: 500,
    errors.UnavailableError: 503,
    errors.StorageFullError: 507,
}
_REQUESTS_FAULT = {InvalidDataError.code, errors.ModelNotFoundError.code}


class Problem(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    type: str
    title: str
    status: int
    code: str
    """Stable, for programs."""
    detail: str
    """The cause, its place, and what to do."""
    request_id: str
    job: str | None = None
    """The job that the problem concerns."""


class InferenceProblem(BaseModel):
    """The form that the Open Inference Protocol prescribes."""

    error: str


def _documented(model: type[BaseModel], media_type: str) -> dict[int | str, dict[str, Any]]:
    content = {media_type: {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}
    return {
        "4XX": {"description": "The request is at fault.", "content": content},
        "5XX": {"description": "The service cannot do it at present.", "content": content},
    }


USUAL = _documented(Problem, MEDIA_TYPE)
OF_INFERENCE = _documented(InferenceProblem, "application/json")


def for_error(request: Request, error: LabelsetError) -> Response:
    status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
    job = error.job if isinstance(error, errors.JobConflictError) else None
    return problem(request, status, error.code, str(error), job=job)


def for_failed_job(request: Request, job: Job) -> Response:
    assert job.error is not None
    status = 422 if job.error.code in _REQUESTS_FAULT else 500
    detail = f"Job {job.id} failed. {job.error.detail}"
    return problem(request, status, job.error.code, detail, job=job.id)


def problem(
    request: Request, status: int, code: str, detail: str, job: str | None = None
) -> Response:
    detail = detail.encode(errors="replace").decode()
    title, headers = HTTPStatus(status).phrase, _headers(request, status)
    if is_browsing(request):
        page = views.problem(status, title, detail, f"{request.scope['root_path']}/")
        return Response(page.html, status, {**headers, **page.headers}, "text/html")
    if route_path(request.scope).startswith("/v2"):
        content, media_type = orjson.dumps({"error": detail}), "application/json"
    else:
        document = Problem(
            type="about:blank",
            title=title,
            status=status,
            code=code,
            detail=detail,
            request_id=logs.request_id.get() or "",
            job=job,
        )
        content, media_type = document.model_dump_json(exclude_none=True).encode(), MEDIA_TYPE
    return Response(content, status, headers, media_type)


def _headers(request: Request, status: int) -> dict[str, str]:
    if status in (429, 503):
        return {"Retry-After": "5"}
    if status == 408:
        return {"Connection": "close"}
    if status != 401:
        return {}
    # A browser asks its user for the key, or repeats it, only if challenged with Basic.
    scheme = "Basic" if is_browsing(request) or is_from_our_page(request) else "Bearer"
    return {"WWW-Authenticate": f'{scheme} realm="labelset"'}
