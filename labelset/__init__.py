"""The client of a labelset service."""

from labelset.client import Client
from labelset.errors import (
    AccessError,
    ConflictError,
    JobError,
    LabelsetError,
    NotFoundError,
    RequestError,
    ServiceError,
    UnreachableError,
)

__all__ = [
    "AccessError",
    "Client",
    "ConflictError",
    "JobError",
    "LabelsetError",
    "NotFoundError",
    "RequestError",
    "ServiceError",
    "UnreachableError",
]
