"""The errors that a call can raise, all under `LabelsetError`."""

import httpx


class LabelsetError(Exception):
    """The message names the cause and what to do; `code` is stable, for programs."""

    def __init__(
        self,
        detail: str,
        code: str = "invalid_request",
        *,
        status: int | None = None,
        request_id: str | None = None,
        job: str | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail, self.code, self.status = detail, code, status
        self.request_id, self.job = request_id, job


class RequestError(LabelsetError):
    """A bad argument, bad rows, or too many of them."""


class AccessError(LabelsetError):
    """No valid key, or one that may only predict."""


class NotFoundError(LabelsetError):
    """No such model, dataset or job."""


class ConflictError(LabelsetError):
    """The store's state forbids it, as when a version to delete has an alias."""


class JobError(LabelsetError):
    """The job failed or was cancelled."""


class ServiceError(LabelsetError):
    """The service is busy or at fault, even after retries."""


class UnreachableError(ServiceError):
    """No labelset service answered."""


_BY_STATUS: dict[int, type[LabelsetError]] = {
    401: AccessError,
    403: AccessError,
    404: NotFoundError,
    409: ConflictError,
    429: ServiceError,
}


def refusal(response: httpx.Response) -> LabelsetError:
    """The error that an unsuccessful response stands for."""
    if response.headers.get("content-type") != "application/problem+json":
        return wrong_service(response)
    response.read()
    problem, status = response.json(), response.status_code
    kind = _BY_STATUS.get(status, RequestError if status < 500 else ServiceError)
    if "job" in problem and problem["code"] != "model_training":
        kind = JobError
    return kind(
        problem["detail"],
        problem["code"],
        status=status,
        request_id=problem.get("request_id"),
        job=problem.get("job"),
    )


def wrong_service(response: httpx.Response) -> UnreachableError:
    url, status = response.url.copy_with(userinfo=b""), response.status_code
    detail = f"{url} answered {status}, but not as labelset would."
    return UnreachableError(detail, "wrong_service", status=status)
