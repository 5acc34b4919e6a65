"""A new version of a model, whose confidence and guarantees rest on fresh labelled rows."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from app.jobs.tasks import Submission, TaskResult
from app.names import ModelVersion
from app.services.sources import Source
from app.services.tasks.base import JobInput, JobKind, TaskSpec
from app.services.tasks.draft import JobDraft
from app.store.model_file import ModelFile
from core.monitor import Monitor
from core.state import State


def prepare_calibration(draft: JobDraft, source: Source, model: str) -> Submission:
    loaded = draft.model(model)
    dataset = draft.read(source, "evaluate", loaded.card.columns)
    return draft.submission(CalibrationTask(model=loaded.version), dataset)


class CalibrationTask(TaskSpec):
    job_kind: ClassVar[JobKind] = "calibrate"
    adds_version: ClassVar[bool] = True

    kind: Literal["calibrate"] = "calibrate"
    model: ModelVersion

    @property
    def subject(self) -> str:
        return self.model.name

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        file = job.workspace.store.models.load(self.model)
        model = file.model.recalibrated(job.examples(file.card.encoder))
        return TaskResult({}, ModelFile(file.card, model))
