"""The routes, the gateway and the service, put together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from app.api import openapi, problems
from app.api.access import Access
from app.api.access_log import Ledger
from app.api.metrics import Metrics
from app.api.middleware import Gateway
from app.api.routes import ROUTERS, predict
from app.api.runtime import Service
from app.errors import InvalidRequestError
from app.validation import describe

_DESCRIPTION = """Predicts the most probable set of labels for each row, with its joint probability.

The examples run as they stand: try POST /train, then POST /predict."""


def create_application(service: Service) -> Gateway:
    metrics = Metrics()
    ledger = Ledger(metrics, service.settings.access_log)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await service.start()
        yield
        ledger.flush()
        service.close()

    app = FastAPIOffline(
        title="labelset",
        version=version("labelset"),
        description=_DESCRIPTION,
        redoc_url=None,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        lifespan=lifespan,
        exception_handlers={
            HTTPException: _no_such_route,
            RequestValidationError: _bad_parameter,
            Exception: _leave_to_gateway,
        },
    )
    app.state.service = service
    app.state.access = Access(service.settings)
    app.state.metrics, app.state.ledger = metrics, ledger
    for router in ROUTERS:
        app.include_router(router)
    app.openapi = partial(openapi.complete, app)  # type: ignore[method-assign]
    return Gateway(app, service, ledger, {"/predict": predict.shortcut})


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    detail = f"{status.phrase}. See /docs for the routes and their methods."
    response = problems.problem(request, status, status.name.lower(), detail)
    response.headers.update(error.headers or {})
    return response


async def _bad_parameter(request: Request, error: RequestValidationError) -> Response:
    return problems.for_error(request, InvalidRequestError(describe(error.errors())))


async def _leave_to_gateway(request: Request, error: Exception) -> Response:
    raise error
