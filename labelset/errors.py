"""The errors that a call can raise, all under `LabelsetError`."""


class LabelsetError(Exception):
    """The message names the cause, the place and what to do; `code` is stable, for programs."""

    code = "invalid_request"

    def __init__(
        self,
        detail: str,
        code: str | None = None,
        *,
        status: int | None = None,
        request_id: str | None = None,
        job: str | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail, self.code, self.status = detail, code or self.code, status
        self.request_id, self.job = request_id, job


class RequestError(LabelsetError):
    """A bad argument, bad rows, or too many of them."""


class InvalidDataError(RequestError):
    code = "invalid_data"


class LimitExceededError(RequestError):
    code = "limit_exceeded"


class InvalidModelFileError(RequestError):
    code = "invalid_model_file"


class DamagedFileError(LabelsetError):
    code = "damaged_file"


class LaterReleaseError(DamagedFileError):
    """The file is sound, but a later release wrote it."""


class AccessError(LabelsetError):
    """No valid key, or one that may only predict."""


class NotFoundError(LabelsetError):
    """No such model, dataset or job."""

    code = "not_found"


class ConflictError(LabelsetError):
    """The store's state forbids it, as when a version to delete has an alias."""

    code = "conflict"


class EncoderUnavailableError(ConflictError):
    code = "encoder_unavailable"


class JobError(LabelsetError):
    """The job failed or was cancelled."""


class ServiceError(LabelsetError):
    """The service is busy or at fault, even after retries."""

    code = "internal_error"


class UnreachableError(ServiceError):
    """No labelset service answered."""
