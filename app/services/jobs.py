"""A job as users see it."""

from datetime import datetime
from typing import Annotated

from app.jobs.records import Failure, JobRecord, Progress, Status
from app.services.tasks import JobKind, JobRequest, Result
from labelset.documented import OMIT_NONE, Documented
from labelset.evaluation import ModelId
from labelset.names import DatasetRevision
from labelset.tables.parsed import DataSummary


class Job(Documented):
    id: str
    kind: JobKind
    status: Status
    progress: Progress
    name: str | None
    """The name of the model that is being made or examined."""
    algorithms: list[str]
    model: ModelId | None
    """Once it has succeeded: the version that it added, or examined."""
    result: Result | None
    """What an evaluation, an audit or a check for drift found."""
    dataset: Annotated[DatasetRevision | None, OMIT_NONE] = None
    """That its rows came from."""
    data: DataSummary
    warnings: list[str]
    error: Failure | None
    created_at: datetime
    finished_at: datetime | None

    @classmethod
    def of(cls, record: JobRecord) -> "Job":
        request, output = JobRequest.model_validate(record.request), record.output
        return cls(
            id=record.id,
            kind=request.task.job_kind,
            status=record.status,
            progress=record.progress,
            name=request.task.subject,
            algorithms=request.task.algorithms,
            model=output.get("model"),
            result=output.get("result"),
            dataset=request.dataset,
            data=request.data,
            warnings=request.warnings + output.get("warnings", []),
            error=record.error,
            created_at=record.created_at,
            finished_at=record.finished_at,
        )

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")
