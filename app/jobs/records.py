"""Reading DBOS's record of a workflow as a job."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from dbos import WorkflowStatus
from pydantic import BaseModel

from app.jobs.database import SPLIT_JOB
from labelset.errors import LabelsetError, ServiceError

Json = dict[str, Any]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]

ACTIVE = ["ENQUEUED", "PENDING"]
# Each child of a split job reports its steps in an attribute of the parent that starts so.
CHILD_PROGRESS = "progress of "


class Progress(BaseModel, frozen=True):
    done: int = 0
    total: int = 1


class Failure(BaseModel):
    code: str
    detail: str


_BROKEN = Failure(code=ServiceError.code, detail="The job broke off; the worker's log says why.")


class Outcome(BaseModel, extra="allow"):
    """What a workflow returns. The task's output makes up the extra fields."""

    progress: Progress | None = None
    error: Failure | None = None
    finished_at: datetime | None = None

    @classmethod
    def failed(cls, error: LabelsetError) -> "Outcome":
        failure = Failure(code=error.code, detail=str(error))
        return cls(error=failure, finished_at=datetime.now(UTC))


@dataclass(frozen=True)
class JobRecord:
    id: str
    status: Status
    progress: Progress
    request: Json
    trains: str | None
    output: Json
    error: Failure | None
    created_at: datetime
    finished_at: datetime | None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")


def attribute(workflow: WorkflowStatus, name: str, default: Any = None) -> Any:
    return (workflow.attributes or {}).get(name, default)


def submitted(workflow: WorkflowStatus) -> int:
    """In microseconds since 1970."""
    return int(attribute(workflow, "submitted"))


def active_status(workflow: WorkflowStatus) -> Status:
    """A split job is taken at once, but runs only from when one of its children does."""
    if workflow.name == SPLIT_JOB:
        return "queued" if attribute(workflow, "progress") is None else "running"
    return "queued" if workflow.status == "ENQUEUED" else "running"


def as_record(workflow: WorkflowStatus) -> JobRecord:
    assert workflow.input is not None
    status: Status
    if workflow.status in ACTIVE:
        status, outcome = active_status(workflow), Outcome()
    elif workflow.status == "CANCELLED":
        status, outcome = "cancelled", Outcome()
    elif workflow.status == "SUCCESS":
        outcome = Outcome.model_validate(workflow.output)
        status = "failed" if outcome.error else "succeeded"
    else:
        status, outcome = "failed", Outcome(error=_BROKEN)
    return JobRecord(
        id=workflow.workflow_id,
        status=status,
        progress=outcome.progress or _reported_progress(workflow),
        request=workflow.input["args"][0],
        trains=attribute(workflow, "trains"),
        output=outcome.model_extra or {},
        error=outcome.error,
        created_at=datetime.fromtimestamp(submitted(workflow) / 1e6, UTC),
        finished_at=outcome.finished_at or _completed(workflow),
    )


def _reported_progress(workflow: WorkflowStatus) -> Progress:
    attributes = workflow.attributes or {}
    own = Progress(**attributes.get("progress", {}))
    children = sum(done for name, done in attributes.items() if name.startswith(CHILD_PROGRESS))
    return Progress(done=own.done + children, total=own.total)


def _completed(workflow: WorkflowStatus) -> datetime | None:
    if workflow.completed_at is None:
        return None
    # An older SQLite rounds its clock down to the second.
    return datetime.fromtimestamp(max(workflow.completed_at / 1e3, submitted(workflow) / 1e6), UTC)
