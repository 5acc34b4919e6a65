"""The routes and the service put together, and what happens round every request."""

import random
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from types import SimpleNamespace
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import logs
from app.api import openapi, problems
from app.api.access import Access
from app.api.bodies import BodyBudget
from app.api.dispatcher import Dispatcher
from app.api.metrics import ServiceMetrics
from app.api.request_log import PREDICTED_ROWS, Finished, RequestLog
from app.api.routes import ROUTERS, predict
from app.api.routes.health import DatabaseProbe
from app.api.routing import PlainRoute, allowed_methods, apply_prefix, route_path
from app.api.runtime import Service
from app.api.siblings import Siblings
from app.api.waiting import JobWatcher
from app.errors import UnknownNameError, explain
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


_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_CLIENT_LEFT = 499
_SLASH_REDIRECT = 307


class RequestMiddleware:
    def __init__(self, app: FastAPI, handler: ASGIApp) -> None:
        """`handler` is the application, or something in front of it."""
        self._app, self._handler = app, handler
        self._service: Service = app.state.service
        self._log: RequestLog = app.state.request_log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._handler(scope, receive, send)
            return
        start, method, headers = time.perf_counter(), scope["method"], dict(scope["headers"])
        request_id = _request_id(headers.get(b"x-request-id", b""))
        logs.request_id.set(name := request_id.decode())
        if method == "HEAD":
            scope = {**scope, "method": "GET"}  # the server keeps its own scope, and drops the body
        prefix, forwarded = self._service.settings.root_path, headers.get(b"x-forwarded-prefix")
        if prefix or forwarded:
            apply_prefix(self._app, scope, prefix, forwarded)
        status = None

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, own = message["status"], message["headers"]
                if status == _SLASH_REDIRECT:
                    own = [(n, _without_origin(v) if n == b"location" else v) for n, v in own]
                message["headers"] = [*own, (b"x-request-id", request_id)]
            await send(message)

        try:
            await self._handler(scope, receive, send_with_id)
        except ConnectionAbortedError:
            pass
        except Exception as error:
            if status is not None:
                raise
            await (await self._problem(Request(scope), error))(scope, receive, send_with_id)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            seconds, rows = time.perf_counter() - start, scope.get(PREDICTED_ROWS, ())
            self._log.add(
                Finished(time.time(), method, route, status or _CLIENT_LEFT, seconds, name, rows)
            )

    async def _problem(self, request: Request, error: Exception) -> Response:
        if isinstance(error, UnknownNameError):
            error = await self._service.with_training_noted(error)
        return problems.for_error(request, explain(error))


def _request_id(given: bytes) -> bytes:
    return given if _REQUEST_ID.fullmatch(given) else b"%016x" % random.getrandbits(64)


def _without_origin(location: bytes) -> bytes:
    """Behind a proxy, only the client knows the scheme and the host."""
    return urlsplit(location)._replace(scheme=b"", netloc=b"").geturl()
