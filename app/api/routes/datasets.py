"""Stored datasets, and labelling their rows."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Request, Response

from app.api import handlers, problems
from app.api.bodies import receive, receive_fields
from app.api.openapi import request_body
from app.api.parameters import MANAGING, Limit, Page, TheService
from app.api.parsing import Payload
from app.api.routes.models import Cursor, download
from app.api.routes.training import IdempotencyKey
from app.api.routing import preferred
from app.services.datasets import (
    Addition,
    DatasetDescription,
    Erasure,
    LabellingProgress,
    NextRows,
    Suggestion,
    dataset_store,
    describe_dataset,
    list_datasets,
)
from app.services.datasets.drafts import remember_options
from app.services.datasets.requests import (
    Answer,
    DraftOptions,
    ErasureRequest,
    LabelChanges,
    NextOptions,
    SuggestionOptions,
)
from app.services.jobs import Job
from labelset.errors import RequestError
from labelset.names import NAME, DatasetText
from labelset.replies import EXPORT_TYPES
from labelset.sources import RowsBody, RowsForm

router = APIRouter(tags=["Datasets"], dependencies=MANAGING, responses=problems.USUAL)

DatasetName = Annotated[str, Path(pattern=f"^{NAME}$")]
Revision = Annotated[DatasetText, Path(description="`name` (the latest revision) or `name@3`.")]

_FORMATS = {media_type: format for format, media_type in EXPORT_TYPES.items()}
_FILE = {"schema": {"type": "string", "format": "binary"}}


@router.post(
    "/datasets/{name}/rows",
    status_code=201,
    openapi_extra=request_body(RowsBody, form=RowsForm),
)
async def add_rows(
    request: Request, service: TheService, name: DatasetName, idempotency_key: IdempotencyKey = None
) -> Addition:
    """Add rows, making the dataset if need be. A row with a known id replaces the old.

    With only ids and labels, it corrects those rows' labels and keeps their features. Once
    `label_descriptions` has declared a label, unlabelled rows are kept too.
    """
    payload = await receive(request, service)
    try:
        async with service.changing_dataset(name):
            return await service.read(handlers.add_to_dataset, payload, name, idempotency_key)
    finally:
        await payload.discard()


@router.get("/datasets")
def get_datasets(
    service: TheService, limit: Limit = 100, cursor: Cursor = None
) -> Page[DatasetDescription]:
    """By name, each at its latest revision."""
    items, rest = list_datasets(service.workspace, limit, cursor)
    return Page[DatasetDescription](items=items, next=rest)


@router.get("/datasets/{name}")
def get_dataset(service: TheService, name: Revision) -> DatasetDescription:
    return describe_dataset(service.workspace, name)


@router.delete("/datasets/{name}", status_code=204)
async def delete_dataset(service: TheService, name: DatasetName) -> None:
    """Remove every revision's rows from the store. Models that were trained on them stay."""
    async with service.changing_dataset(name):
        await service.change_store(dataset_store(service.workspace).delete, name)


@router.get(
    "/datasets/{name}/file",
    response_class=Response,
    responses={200: {"content": dict.fromkeys(_FORMATS, _FILE)}},
)
async def export_dataset(request: Request, service: TheService, name: Revision) -> Response:
    """The rows as Parquet, or by `Accept` as CSV or xlsx. `labels` holds lists of names."""
    media_type = preferred(request, *_FORMATS)
    place = Payload(b"", service.scratch.reserve())
    try:
        path = await service.read(handlers.dataset_file, place, name, _FORMATS[media_type])
        return download(path, path.name, media_type)
    finally:
        await place.discard()


@router.patch("/datasets/{name}/labels", openapi_extra=request_body(LabelChanges))
async def change_labels(
    request: Request, service: TheService, name: DatasetName
) -> DatasetDescription:
    """Add, rename, merge, remove or lock labels, in a new revision."""
    changes = await receive_fields(request, service, LabelChanges)
    return await service.in_dataset(name, handlers.change_labels, changes)


@router.post("/datasets/{name}/erasure", openapi_extra=request_body(ErasureRequest))
async def erase_rows(request: Request, service: TheService, name: DatasetName) -> Erasure:
    """Remove rows from every revision and from the store. Models that were trained on them stay."""
    erasure = await receive_fields(request, service, ErasureRequest)
    return await service.in_dataset(name, handlers.erase_rows, erasure.ids)


# Labelling


@router.get("/datasets/{name}/next")
async def next_rows(
    service: TheService, name: DatasetName, options: Annotated[NextOptions, Query()]
) -> NextRows:
    """The unlabelled rows to label next: half at random, and half those that teach most."""
    return await service.in_dataset(name, handlers.next_rows, options)


@router.post("/datasets/{name}/suggestion", openapi_extra=request_body(SuggestionOptions))
async def suggest(request: Request, service: TheService, name: DatasetName) -> Suggestion:
    """One stored row, with the labels that a model suggests once some are known."""
    options = await receive_fields(request, service, SuggestionOptions)
    return await service.run(handlers.suggest, name, options)


@router.post("/datasets/{name}/answers", openapi_extra=request_body(Answer))
async def save_answer(
    request: Request, service: TheService, name: DatasetName
) -> DatasetDescription:
    """Label or skip one row, or take that back. It never overwrites an answer unseen: 409."""
    answer = await receive_fields(request, service, Answer)
    return await service.in_dataset(name, handlers.save_answer, answer)


@router.get("/datasets/{name}/progress")
async def get_progress(service: TheService, name: DatasetName) -> LabellingProgress:
    """How much is labelled, and the learning curve of the dataset's draft."""
    return await service.run(handlers.progress, name)


class Retraining(LabellingProgress):
    job: Job | None
    """The draft's latest. null if there is nothing to learn from yet."""


@router.post("/datasets/{name}/draft", openapi_extra=request_body(DraftOptions))
async def retrain(request: Request, service: TheService, name: DatasetName) -> Retraining:
    """Retrain the model that suggests labels, if enough has changed. It makes no version."""
    options = await receive_fields(request, service, DraftOptions)
    if options.model_fields_set:
        await service.in_dataset(name, remember_options, options)
    progress, job = await service.run(handlers.progress, name), None
    try:
        job = await service.retrain(name)
    except RequestError as error:
        progress.warnings.append(f"The draft cannot be trained yet. {error}")
    return Retraining(**dict(progress), job=job)


@router.get(
    "/datasets/{name}/tagged",
    response_class=Response,
    responses={200: {"content": {EXPORT_TYPES["csv"]: _FILE, EXPORT_TYPES["xlsx"]: _FILE}}},
)
async def tagged_file(
    service: TheService,
    name: DatasetName,
    format: Literal["csv", "xlsx"] = "csv",
    accept: Annotated[float, Query(gt=0, lt=1, description="As for `/predict`.")] = 0.9,
) -> Response:
    """Every row: with its stored labels and marked `reviewed`, or else with the draft's."""
    place = Payload(b"", service.scratch.reserve())
    try:
        path = await service.read(handlers.tagged_file, place, name, format, accept)
        return download(path, f"{name}-tagged.{format}", EXPORT_TYPES[format])
    finally:
        await place.discard()
