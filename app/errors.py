"""Every failure that is reported to a user, each with a stable code."""


class LabelsetError(Exception):
    """The message names the cause, the place and what to do; it never echoes a whole input."""

    code = "internal_error"


class InvalidRequestError(LabelsetError):
    code = "invalid_request"


class InvalidDataError(LabelsetError):
    code = "invalid_data"


class LimitExceededError(LabelsetError):
    code = "limit_exceeded"


class BodyTooLargeError(LimitExceededError):
    code = "body_too_large"


class InvalidModelFileError(LabelsetError):
    code = "invalid_model_file"


class IdempotencyKeyReusedError(LabelsetError):
    code = "idempotency_key_reused"


class RequestTimeoutError(LabelsetError):
    code = "request_timeout"


class UnauthorizedError(LabelsetError):
    code = "unauthorized"


class ForbiddenError(LabelsetError):
    code = "forbidden"


class NotFoundError(LabelsetError):
    code = "not_found"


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
        return f"There is no model named {self.name!r}. Train it, or see GET /models."


class ConflictError(LabelsetError):
    code = "conflict"


class VersionAliasedError(ConflictError):
    code = "version_aliased"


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
            f"Wait for it with GET /jobs/{job}?wait=60."
        )
        self.job = job


class EncoderUnavailableError(ConflictError):
    code = "encoder_unavailable"


class QueueFullError(LabelsetError):
    code = "queue_full"


class UnavailableError(LabelsetError):
    code = "unavailable"


class DatabaseUnavailableError(UnavailableError):
    code = "database_unavailable"


class DamagedFileError(LabelsetError):
    code = "damaged_file"


class StorageFullError(LabelsetError):
    code = "storage_full"


class OutOfMemoryError(LabelsetError):
    code = "out_of_memory"
