"""The failures that only a service has, each with a stable code; and any exception as one."""

import errno
import logging

from core.errors import CoreError
from labelset.errors import (
    AccessError,
    ConflictError,
    InvalidDataError,
    LabelsetError,
    LimitExceededError,
    NotFoundError,
    RequestError,
    ServiceError,
)


class BodyTooLargeError(LimitExceededError):
    code = "body_too_large"


class IdempotencyKeyReusedError(RequestError):
    code = "idempotency_key_reused"


class RequestTimeoutError(RequestError):
    code = "request_timeout"


class UnauthorizedError(AccessError):
    code = "unauthorized"


class ForbiddenError(AccessError):
    code = "forbidden"


class JobNotFoundError(NotFoundError):
    code = "job_not_found"


class DatasetNotFoundError(NotFoundError):
    code = "dataset_not_found"


class ModelNotFoundError(NotFoundError):
    code = "model_not_found"


class UnknownNameError(ModelNotFoundError):
    """No version at all has this name, though a job may be about to add one."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return f"There is no model named {self.name!r}. Train it, or see `GET /models`."


class VersionAliasedError(ConflictError):
    code = "version_aliased"


class AlreadyAnsweredError(ConflictError):
    code = "already_answered"


class JobRunningError(ConflictError):
    code = "job_running"


class JobConflictError(ConflictError):
    job: str


class JobCancelledError(JobConflictError):
    code = "job_cancelled"

    def __init__(self, job: str) -> None:
        super().__init__(f"Job {job} was cancelled.")
        self.job = job


class StillTrainingError(JobConflictError):
    code = "model_training"

    def __init__(self, name: str, job: str) -> None:
        super().__init__(
            f"The first version of {name!r} is still training, in job {job}. "
            f"Wait for it with `GET /jobs/{job}?wait=60`."
        )
        self.job = job


class QueueFullError(ServiceError):
    code = "queue_full"


class UnavailableError(ServiceError):
    code = "unavailable"


class DatabaseUnavailableError(UnavailableError):
    code = "database_unavailable"


class StorageFullError(ServiceError):
    code = "storage_full"


class OutOfMemoryError(ServiceError):
    code = "out_of_memory"


_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

log = logging.getLogger(__name__)


def explain(error: Exception) -> LabelsetError:
    match error:
        case LabelsetError():
            return error
        case CoreError():
            return InvalidDataError(str(error))
        case MemoryError():
            return OutOfMemoryError("The server ran out of memory. Send less, or give it more.")
        case OSError() if error.errno in _NO_ROOM:
            return StorageFullError(
                "The store's disk is full, so nothing was saved. Free some space and try again."
            )
    log.error("unexpected error", exc_info=error)
    return ServiceError(f"An unexpected {type(error).__name__} occurred; the log has its trace.")
