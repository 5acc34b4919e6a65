"""Parameters that several routes share."""

from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Path, Query, Request
from pydantic import BaseModel

from app.api.access import may_manage
from app.api.routing import refuse_unknown_parameters
from app.api.runtime import Service
from labelset.names import NAME

Item = TypeVar("Item")

# The dependencies of every router that can change something.
MANAGING = [Depends(may_manage), Depends(refuse_unknown_parameters)]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ModelName = Annotated[str, Path(pattern=f"^{NAME}$")]
TheService = Annotated[Service, Depends(_service)]
Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the job to end.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items to return.")]


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None
