"""Comparing new rows with those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

from app.jobs.tasks import Submission, TaskResult
from app.services.results import ColumnDrift, DriftResult, LabelDrift
from app.services.sources import Source
from app.services.tasks.base import JobInput, JobKind, ModelTask
from app.services.tasks.draft import JobDraft
from core.evaluation import drift
from core.monitor import Monitor
from core.state import State
from labelset.errors import RequestError
from labelset.names import ReferenceText
from labelset.validation import Strict

_MOST_LISTED = 1_000


class DriftOptions(Strict):
    model: ReferenceText
    """The model with whose training rows these are compared."""


def prepare_drift(draft: JobDraft, source: Source, options: DriftOptions) -> Submission:
    loaded = draft.model(options.model)
    if loaded.model.profile is None:
        raise RequestError(
            f"{loaded.version} is from an earlier release, and holds no profile of its training "
            "rows. Train it again."
        )
    dataset = draft.read(source, "predict", loaded.card.columns)
    unlabelled = replace(dataset, schema=replace(dataset.schema, labels=()))
    return draft.submission(DriftTask(model=loaded.version), unlabelled)


class DriftTask(ModelTask):
    job_kind: ClassVar[JobKind] = "drift"

    kind: Literal["drift"] = "drift"

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        file, examples = self.load(job)
        found, schema = drift(file.model, examples.frame), file.card.columns
        result = DriftResult(
            columns=[
                ColumnDrift(name=schema.features[shift.feature].name, **shift._asdict())
                for shift in found.columns[:_MOST_LISTED]
            ],
            labels=[
                LabelDrift(name=schema.labels[shift.label], **shift._asdict())
                for shift in found.labels[:_MOST_LISTED]
            ],
            unfamiliar=found.unfamiliar,
        )
        return TaskResult({"model": self.model._asdict(), "result": result.model_dump(mode="json")})
