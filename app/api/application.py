"""The routes, the middleware and the service, put together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from types import SimpleNamespace

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from app.api import openapi, problems
from app.api.access import Access
from app.api.bodies import BodyBudget
from app.api.dispatcher import Dispatcher
from app.api.metrics import ServiceMetrics
from app.api.middleware import RequestMiddleware
from app.api.request_log import RequestLog
from app.api.routes import ROUTERS, predict
from app.api.routes.health import DatabaseProbe
from app.api.routing import PlainRoute, allowed_methods, route_path
from app.api.runtime import Service
from app.api.siblings import Siblings
from app.api.waiting import JobWatcher
from labelset import __version__
from labelset.errors import RequestError
from labelset.validation import describe


def create_application(service: Service) -> ASGIApp:
    settings, cache = service.settings, service.workspace.cache
    siblings = Siblings() if settings.processes > 1 else None
    dispatcher, metrics = Dispatcher(service.workspace), ServiceMetrics(cache.__len__, siblings)
    request_log = RequestLog(metrics, settings.access_log)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        dispatcher.pool.start()
        await service.start()
        if siblings is not None:
            cache.references.share_expiry(siblings.folder / "references")
            await siblings.join(settings.processes)
        yield
        request_log.flush()
        dispatcher.pool.close()
        service.close()

    app = FastAPIOffline(
        title="labelset",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        exception_handlers={
            HTTPException: _no_such_route,
            RequestValidationError: _bad_parameter,
            Exception: _leave_to_middleware,
        },
    )
    # In place of Starlette's State, which raises and catches an exception for each attribute read.
    app.state = SimpleNamespace(  # type: ignore[assignment]
        service=service,
        dispatcher=dispatcher,
        metrics=metrics,
        request_log=request_log,
        access=Access(settings),
        body_budget=BodyBudget(),
        job_watcher=JobWatcher(service),
        database_probe=DatabaseProbe(service.queue.check),
    )
    for router in ROUTERS:
        app.include_router(router)
    app.openapi = partial(openapi.complete, app)  # type: ignore[method-assign]
    (declared,) = (route for route in predict.router.routes if isinstance(route, APIRoute))
    return RequestMiddleware(app, PlainRoute(app, declared))


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    detail = f"{status.phrase}. See {request.scope['root_path']}/docs for the routes and methods."
    response = problems.problem(request, status, status.name.lower(), detail)
    if status == HTTPStatus.METHOD_NOT_ALLOWED:
        methods = allowed_methods(request.app, route_path(request.scope))
        response.headers["Allow"] = ", ".join(methods)
    return response


async def _bad_parameter(request: Request, error: RequestValidationError) -> Response:
    return problems.for_error(request, RequestError(describe(error.errors())))


async def _leave_to_middleware(request: Request, error: Exception) -> Response:
    raise error
