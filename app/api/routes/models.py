"""Stored models: their versions, aliases and files."""

import asyncio
import pathlib
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from app.api import problems
from app.api.bodies import receive, receive_fields
from app.api.handlers import import_file
from app.api.openapi import request_body
from app.api.parameters import MANAGING, Limit, ModelName, Page, TheService
from app.api.parsing import stream
from app.services.models import ModelDescription, ModelSummary, describe_model, list_models
from labelset.errors import RequestError
from labelset.names import NAME, ModelVersion, Reference, ReferenceText
from labelset.validation import Strict

router = APIRouter(tags=["Models"], dependencies=MANAGING, responses=problems.USUAL)


_REFERS = "`name` (the latest version), `name@3` or `name@alias`."
Ref = Annotated[ReferenceText, Path(description=_REFERS)]
AliasName = Annotated[str, Path(pattern=f"^{NAME}$")]
Cursor = Annotated[str | None, Query(description="A page's `next`.")]
_BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class AliasTarget(Strict):
    version: int = Field(ge=1, lt=10**9)


class Alias(BaseModel):
    name: str
    alias: str
    version: int


def download(path: pathlib.Path, name: str, media_type: str) -> Response:
    """The file is opened at once, and so stays readable if its path is then removed."""
    headers = {
        "Content-Disposition": f'attachment; filename="{name}"',
        "Content-Length": str(path.stat().st_size),
    }
    return StreamingResponse(stream(path.open("rb")), headers=headers, media_type=media_type)


@router.get("/models")
def get_models(
    service: TheService, limit: Limit = 100, cursor: Cursor = None
) -> Page[ModelSummary]:
    """Each name, in order, with its latest version."""
    items, rest = list_models(service.workspace.store.models, limit, cursor)
    return Page[ModelSummary](items=items, next=rest)


@router.get("/models/{ref}")
def get_model(service: TheService, ref: Ref) -> ModelDescription:
    return describe_model(service.workspace, ref)


@router.delete("/models/{ref}", status_code=204)
async def delete_model(
    service: TheService,
    ref: ReferenceText,
    everything: Annotated[bool, Query(alias="all", description="Delete every version.")] = False,
) -> None:
    """Delete `name@3`, or `name` with `?all=true`. A version that has an alias is kept: 409."""
    reference, models = Reference.parse(ref), service.workspace.store.models
    if everything != reference.is_bare:
        raise RequestError(
            f"Delete either one version, as in {reference.name}@1, or all of them, as in "
            f"`DELETE /models/{reference.name}?all=true`."
        )
    await service.change_store(models.delete, reference)


@router.put("/models/{name}/aliases/{alias}", openapi_extra=request_body(AliasTarget))
async def set_alias(
    request: Request, service: TheService, name: ModelName, alias: AliasName
) -> Alias:
    """Point an alias at a version: promotion and rollback."""
    version = ModelVersion(name, (await receive_fields(request, service, AliasTarget)).version)
    await service.change_store(service.workspace.store.models.set_alias, version, alias)
    return Alias(name=name, alias=alias, version=version.version)


@router.delete("/models/{name}/aliases/{alias}", status_code=204)
async def remove_alias(service: TheService, name: ModelName, alias: AliasName) -> None:
    await service.change_store(service.workspace.store.models.remove_alias, name, alias)


@router.get("/models/{ref}/file", response_class=Response, responses={200: {"content": _BINARY}})
def export_model(service: TheService, ref: Ref) -> Response:
    """The model as one self-contained file."""
    models = service.workspace.store.models
    version = models.resolve(Reference.parse(ref))
    models.load(version)  # so that a damaged file is never taken for a backup
    with models.reading(version) as path:
        name = f"{version.name}-v{version.version}.safetensors"
        return download(path, name, "application/octet-stream")


@router.put(
    "/models/{name}/file",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": _BINARY}},
)
async def import_model(request: Request, service: TheService, name: ModelName) -> ModelDescription:
    """Add an exported file, sent as the body, as the name's next version."""
    payload = await receive(request, service, is_file=True)
    try:
        version = await service.read(import_file, payload, name)
    finally:
        service.workspace.cache.forget_references()
        await payload.discard()
    return await asyncio.to_thread(describe_model, service.workspace, str(version))
