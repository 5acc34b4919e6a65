"""The Open Inference Protocol's REST routes. A version may be a number or an alias."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import BaseModel

from app.api import problems
from app.api.access import may_predict
from app.api.dispatcher import respond
from app.api.openapi import request_body
from app.api.parameters import ModelName, TheService
from app.api.tensors import (
    HEADER_LENGTH,
    InferenceRequest,
    Tensor,
    TensorCodec,
    TensorDescription,
    describe_inputs,
    describe_outputs,
)
from labelset import __version__

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"], responses=problems.OF_INFERENCE)

_KEYED = [Depends(may_predict)]
_JsonLength = Annotated[
    int | None,
    Header(alias=HEADER_LENGTH, ge=1, description="With binary tensors: the bytes of JSON first."),
]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorDescription]
    outputs: list[TensorDescription]


class ModelReadiness(BaseModel):
    name: str
    ready: bool


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str] | None = None
    outputs: list[Tensor]


@router.get("", dependencies=_KEYED)
async def server_metadata() -> ServerMetadata:
    return ServerMetadata(name="labelset", version=__version__, extensions=["binary_tensor_data"])


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
async def server_ready(service: TheService) -> dict[str, bool]:
    service.check_ready()
    return {"ready": True}


def _add_model_routes(path: str, find_reference: Callable[..., Awaitable[str]]) -> None:
    reference_dependency = Depends(find_reference)

    @router.get(path, dependencies=_KEYED)
    async def model_metadata(
        request: Request, service: TheService, reference: Annotated[str, reference_dependency]
    ) -> ModelMetadata:
        loaded = await request.app.state.dispatcher.model(reference)
        index = await asyncio.to_thread(service.workspace.store.models.index, loaded.version.name)
        return ModelMetadata(
            name=loaded.version.name,
            versions=[str(version) for version in sorted(index.versions)],
            platform="labelset",
            inputs=describe_inputs(loaded.card.columns),
            outputs=describe_outputs(loaded.model),
        )

    @router.get(f"{path}/ready", dependencies=_KEYED)
    async def model_ready(
        request: Request, reference: Annotated[str, reference_dependency]
    ) -> ModelReadiness:
        loaded = await request.app.state.dispatcher.model(reference)
        return ModelReadiness(name=loaded.version.name, ready=True)

    @router.post(
        f"{path}/infer",
        dependencies=_KEYED,
        responses={200: {"model": InferenceResponse}},
        openapi_extra=request_body(InferenceRequest),
    )
    async def infer(
        request: Request,
        reference: Annotated[str, reference_dependency],
        json_length: _JsonLength = None,
    ) -> Response:
        return await respond(request, TensorCodec(reference, json_length))


async def _latest(name: ModelName) -> str:
    return name


async def _pinned(name: ModelName, version: str) -> str:
    return f"{name}@{version}"


_add_model_routes("/models/{name}", _latest)
_add_model_routes("/models/{name}/versions/{version}", _pinned)
