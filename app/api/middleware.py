"""What happens round every request: its id, its errors, its access log line and its metrics."""

import random
import re
import time
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import logs
from app.api import problems
from app.api.request_log import PREDICTED_ROWS, Finished, RequestLog
from app.api.routing import apply_prefix
from app.api.runtime import Service
from app.errors import UnknownNameError
from app.failures import explain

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
