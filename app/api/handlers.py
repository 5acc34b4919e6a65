"""Handlers of requests with rows or files. They run in the pool, since parsing can take long.

What loads Arrow is imported late, as the API's own process imports this module too.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from app.api.parsing import Payload, parse, split_form
from app.api.schemas import job_request
from app.jobs.tasks import Submission
from app.services.datasets import (
    Addition,
    DatasetDescription,
    Erasure,
    LabellingProgress,
    NextRows,
    Suggestion,
    dataset_store,
)
from app.services.datasets.requests import Answer, LabelChanges, NextOptions, SuggestionOptions
from app.services.models import import_model
from app.services.submissions import (
    AuditOptions,
    DriftOptions,
    EvaluateOptions,
    JobDraft,
    StoredDataset,
    TrainOptions,
    prepare_audit,
    prepare_calibration,
    prepare_draft,
    prepare_drift,
    prepare_evaluation,
    prepare_training,
)
from app.serving.workspace import Workspace
from labelset.names import ModelVersion
from labelset.options import FileOptions
from labelset.sources import RowsBody, RowsForm, required_file
from labelset.validation import Strict
from labelset.writers import Format


class JobRoute(NamedTuple):
    name: str
    options: type[Strict]
    prepare: Callable[[JobDraft, Any], Submission]


TRAIN = JobRoute("Train", TrainOptions, prepare_training)
EVALUATE = JobRoute("Evaluate", EvaluateOptions, prepare_evaluation)
AUDIT = JobRoute("Audit", AuditOptions, prepare_audit)
DRIFT = JobRoute("Drift", DriftOptions, prepare_drift)


def calibration_of(model: str) -> JobRoute:
    return JobRoute("Calibration", Strict, partial(prepare_calibration, model))


def staged_folder(payload: Payload) -> Path:
    return payload.folder / "spool"


def prepare_job(
    workspace: Workspace, payload: Payload, route: JobRoute, earlier: Mapping[str, str]
) -> Submission:
    request = parse(payload, *job_request(route.name, route.options), workspace.settings)
    draft = JobDraft(workspace, request.source(), staged_folder(payload), earlier)
    return route.prepare(draft, request)


def add_to_dataset(workspace: Workspace, payload: Payload, name: str, key: str | None) -> Addition:
    from app.services.datasets.adding import add_rows

    request = parse(payload, RowsBody, RowsForm, workspace.settings)
    return add_rows(workspace, name, request.sent(), key)


def prepare_draft_job(workspace: Workspace, place: Payload, name: str) -> Submission:
    source = StoredDataset(name, FileOptions())
    _, manifest = dataset_store(workspace).resolve(name)
    return prepare_draft(JobDraft(workspace, source, staged_folder(place), {}), manifest)


def change_labels(workspace: Workspace, name: str, changes: LabelChanges) -> DatasetDescription:
    from app.services.datasets import labels

    return labels.change_labels(workspace, name, changes)


def erase_rows(workspace: Workspace, name: str, ids: list[str]) -> Erasure:
    from app.services.datasets import erasure

    return erasure.erase_rows(workspace, name, ids)


def next_rows(workspace: Workspace, name: str, options: NextOptions) -> NextRows:
    from app.services.datasets import labelling

    return labelling.next_rows(workspace, name, options)


def suggest(workspace: Workspace, name: str, options: SuggestionOptions) -> Suggestion:
    from app.services.datasets import labelling

    return labelling.suggest(workspace, name, options)


def save_answer(workspace: Workspace, name: str, answer: Answer) -> DatasetDescription:
    from app.services.datasets import labelling

    return labelling.save_answer(workspace, name, answer)


def progress(workspace: Workspace, name: str) -> LabellingProgress:
    from app.services.datasets import labelling

    return labelling.progress(workspace, name)


def dataset_file(workspace: Workspace, place: Payload, reference: str, format: Format) -> Path:
    from app.services.datasets.rows import export_dataset

    path = place.path("export")
    dataset = export_dataset(workspace, reference, path, format)
    return path.rename(place.path(f"{dataset.name}-r{dataset.revision}.{format}"))


def tagged_file(
    workspace: Workspace, place: Payload, name: str, format: Format, accept: float
) -> Path:
    from app.services.datasets.tagging import write_tagged

    write_tagged(workspace, name, path := place.path("tagged"), format, accept)
    return path


def import_file(workspace: Workspace, payload: Payload, name: str) -> ModelVersion:
    path = payload.content
    if payload.boundary is not None:
        path = required_file(split_form(payload, workspace.settings)[0])
    elif isinstance(path, bytes):
        path = payload.path("upload")
        path.write_bytes(payload.read())
    return import_model(workspace, name, path)
