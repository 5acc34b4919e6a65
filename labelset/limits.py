"""Bounds on what one request or call may ask."""

import os
from typing import Self

from pydantic import BaseModel, PositiveInt

from labelset.errors import LimitExceededError
from labelset.validation import validate

MIB = 1 << 20
GIB = 1 << 30


class Limits(BaseModel, frozen=True):
    max_body_bytes: PositiveInt = 256 * MIB
    max_upload_bytes: PositiveInt = 4 * GIB
    max_decompressed_bytes: PositiveInt = 8 * GIB
    max_rows: PositiveInt = 10_000_000
    max_features: PositiveInt = 1_000_000
    max_labels: PositiveInt = 50_000
    max_alternatives: PositiveInt = 2_000_000
    max_nesting: PositiveInt = 32
    max_memory_bytes: PositiveInt = 8 * GIB

    @classmethod
    def from_environment(cls) -> Self:
        """For the library. A service's settings read the same variables."""
        given = {name: os.environ.get(f"LABELSET_{name.upper()}") for name in cls.model_fields}
        return validate(cls, {name: value for name, value in given.items() if value}, is_text=True)

    def check(self, limit: str, amount: int, what: str) -> None:
        """Refuse `amount` of `what`, such as "rows", if it is past the field named `limit`."""
        allowed: int = getattr(self, limit)
        if amount > allowed:
            raise LimitExceededError(
                f"{amount:,} {what} is past the limit of {allowed:,}. "
                f"Send less, or raise LABELSET_{limit.upper()} where labelset runs."
            )
