"""Reading DBOS's record of a workflow as a job."""

from datetime import UTC, datetime
from typing import Any

from dbos import WorkflowStatus

from app.errors import LabelsetError
from app.services.jobs import Failure, Job, Outcome, Progress, Status
from app.services.tasks import Comparison, Order, Scoring, Training

ACTIVE = ["ENQUEUED", "PENDING"]

_UNFINISHED: dict[str, Status] = {
    "ENQUEUED": "queued",
    "PENDING": "running",
    "CANCELLED": "cancelled",
}
_BROKEN = Failure(code=LabelsetError.code, detail="The job broke off; the worker's log says why.")


def attribute(record: WorkflowStatus, name: str, default: Any = None) -> Any:
    return (record.attributes or {}).get(name, default)


def as_job(record: WorkflowStatus) -> Job:
    assert record.input is not None
    order = Order.model_validate(record.input["args"][0])
    outcome = Outcome(progress=Progress(**attribute(record, "progress", {})))
    if record.status == "SUCCESS":
        outcome = Outcome.model_validate(record.output)
    elif record.status not in _UNFINISHED:
        outcome.error = _BROKEN
    if outcome.finished_at is None:
        outcome.finished_at = _time(record.completed_at, attribute(record, "submitted"))

    subject: str | None
    match order.task:
        case Training(name=name, recipe=recipe):
            subject, recipes = name, [recipe]
        case Scoring(model=model):
            subject, recipes = model.name, []
        case Comparison(recipes=recipes):
            subject = None
    return Job(
        id=record.workflow_id,
        kind="train" if isinstance(order.task, Training) else "evaluate",
        status=_UNFINISHED.get(record.status, "failed" if outcome.error else "succeeded"),
        name=subject,
        algorithms=[recipe.algorithm for recipe in recipes],
        data=order.data,
        warnings=order.warnings,
        created_at=datetime.fromtimestamp(attribute(record, "submitted") / 1e6, UTC),
        **dict(outcome),
    )


def _time(milliseconds: int | None, earliest_microseconds: int) -> datetime | None:
    if milliseconds is None:
        return None
    # An older SQLite rounds its clock down to the second.
    return datetime.fromtimestamp(max(milliseconds / 1e3, earliest_microseconds / 1e6), UTC)
