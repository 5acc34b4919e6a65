"""A job as users see it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from app.data.summary import DataSummary
from app.services.scores import ComparisonResult, ScoringResult

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Progress(BaseModel, frozen=True):
    done: int = 0
    total: int = 1


class ModelId(BaseModel):
    name: str
    version: int


class Failure(BaseModel):
    code: str
    detail: str


class Outcome(BaseModel):
    """What a job leaves behind when it runs to its end."""

    progress: Progress = Progress()
    model: ModelId | None = None
    result: ScoringResult | ComparisonResult | None = None
    error: Failure | None = None
    finished_at: datetime | None = None


class Job(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    kind: Literal["train", "evaluate"]
    status: Status
    progress: Progress
    name: str | None
    """The name that is being trained or scored."""
    algorithms: list[str]
    model: ModelId | None
    """Once it has succeeded: the version that it added, or scored."""
    result: ScoringResult | ComparisonResult | None
    """An evaluation's scores."""
    data: DataSummary
    warnings: list[str]
    error: Failure | None
    created_at: datetime
    finished_at: datetime | None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")
