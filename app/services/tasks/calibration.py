"""A new version of a model, whose confidence and guarantees rest on fresh labelled rows."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from app.jobs.tasks import Submission, TaskResult
from app.services.sources import Source
from app.services.tasks.base import JobInput, JobKind, ModelTask
from app.services.tasks.draft import JobDraft
from core.monitor import Monitor
from core.state import State
from labelset.messages import count
from labelset.model_file import ModelFile


def prepare_calibration(draft: JobDraft, source: Source, model: str) -> Submission:
    loaded = draft.model(model)
    dataset = draft.read(source, "evaluate", loaded.card.columns)
    return draft.submission(CalibrationTask(model=loaded.version), dataset)


class CalibrationTask(ModelTask):
    job_kind: ClassVar[JobKind] = "calibrate"
    adds_version: ClassVar[bool] = True

    kind: Literal["calibrate"] = "calibrate"

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        file, examples = self.load(job)
        model, warnings = file.model.recalibrated(examples), []
        if trained := file.model.trained_rows(examples.frame):
            warnings.append(f"Left out {count(trained, 'row')} that {self.model} was trained on.")
        return TaskResult({"warnings": warnings}, ModelFile(file.card, model))
