"""Stored datasets."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from app.api import handlers, problems
from app.api.bodies import receive
from app.api.negotiation import preferred
from app.api.openapi import request_body
from app.api.parameters import MANAGING, Limit, Page, TheService
from app.api.parsing import Payload
from app.api.routes.models import Cursor, download
from app.api.routes.training import IdempotencyKey
from app.api.schemas import AdditionBody, AdditionForm
from app.services.datasets import (
    Addition,
    DatasetDescription,
    dataset_store,
    describe_dataset,
    list_datasets,
)
from labelset.names import NAME, DatasetText
from labelset.replies import EXPORT_TYPES

router = APIRouter(tags=["Datasets"], dependencies=MANAGING, responses=problems.USUAL)

DatasetName = Annotated[str, Path(pattern=f"^{NAME}$")]
Revision = Annotated[DatasetText, Path(description="`name` (the latest revision) or `name@3`.")]

_FORMATS = {media_type: format for format, media_type in EXPORT_TYPES.items()}
_FILE = {"schema": {"type": "string", "format": "binary"}}


@router.post(
    "/datasets/{name}/rows",
    status_code=201,
    openapi_extra=request_body(AdditionBody, form=AdditionForm),
)
async def add_rows(
    request: Request, service: TheService, name: DatasetName, idempotency_key: IdempotencyKey = None
) -> Addition:
    """Add labelled rows, making the dataset if need be. A row with a known id replaces the old.

    With only ids and labels, it corrects those rows' labels and keeps their features.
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
