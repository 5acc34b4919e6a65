"""From payloads to calls of the services. These run in the pool, since parsing can take long.

What loads Arrow is imported late, as the API's own process imports this module too.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from app.api.intake.multipart import split_form
from app.api.intake.parsing import parse
from app.api.intake.payload import Payload
from app.api.schemas import jobs
from app.api.schemas.datasets import RowsBody, RowsForm
from app.api.schemas.rows import required_file
from app.jobs.tasks import Submission
from app.services.datasets import Addition
from app.services.importing import import_model
from app.services.sources import Source
from app.services.tasks.audit import prepare_audit
from app.services.tasks.calibration import prepare_calibration
from app.services.tasks.draft import JobDraft
from app.services.tasks.drift import prepare_drift
from app.services.tasks.evaluation import prepare_evaluation
from app.services.tasks.training import prepare_training
from app.serving.workspace import Workspace
from labelset.names import ModelVersion


class JobRoute(NamedTuple):
    body: type[jobs.JobBody]
    form: type[jobs.JobForm]
    prepare: Callable[[JobDraft, Source, Any], Submission]


TRAIN = JobRoute(jobs.TrainBody, jobs.TrainForm, prepare_training)
EVALUATE = JobRoute(jobs.EvaluateBody, jobs.EvaluateForm, prepare_evaluation)
AUDIT = JobRoute(jobs.AuditBody, jobs.AuditForm, prepare_audit)
DRIFT = JobRoute(jobs.DriftBody, jobs.DriftForm, prepare_drift)


def calibration_of(model: str) -> JobRoute:
    return JobRoute(jobs.CalibrationBody, jobs.CalibrationForm, partial(_calibrate, model))


def _calibrate(model: str, draft: JobDraft, source: Source, _: object) -> Submission:
    return prepare_calibration(draft, source, model)


def staged_folder(payload: Payload) -> Path:
    return payload.folder / "spool"


def prepare_job(
    workspace: Workspace, payload: Payload, route: JobRoute, earlier: Mapping[str, str]
) -> Submission:
    request = parse(payload, route.body, route.form, workspace.settings)
    draft = JobDraft(workspace, staged_folder(payload), earlier)
    return route.prepare(draft, request.source(), request)


def add_to_dataset(workspace: Workspace, payload: Payload, name: str, key: str | None) -> Addition:
    from app.services.datasets.adding import add_rows

    request = parse(payload, RowsBody, RowsForm, workspace.settings)
    return add_rows(workspace, name, request.sent(), key)


def dataset_file(workspace: Workspace, place: Payload, reference: str, as_csv: bool) -> Path:
    from app.services.datasets.rows import export_dataset

    path = place.path("export")
    dataset = export_dataset(workspace, reference, path, "csv" if as_csv else "parquet")
    ending = "csv" if as_csv else "parquet"
    return path.rename(place.path(f"{dataset.name}-r{dataset.revision}.{ending}"))


def import_file(workspace: Workspace, payload: Payload, name: str) -> ModelVersion:
    path = payload.content
    if payload.boundary is not None:
        path = required_file(split_form(payload, workspace.settings)[0])
    elif isinstance(path, bytes):
        path = payload.path("upload")
        path.write_bytes(payload.read())
    return import_model(workspace, name, path)
