"""What happens round every request: its id, its errors, its log line and its metrics."""

import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping

from fastapi import Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import logs
from app.api import problems
from app.api.access_log import Entry, Ledger
from app.api.runtime import Service
from app.errors import UnknownNameError
from app.failures import explain

Endpoint = Callable[[Request], Awaitable[Response]]

_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_CLIENT_LEFT = 499


class Gateway:
    def __init__(
        self, app: ASGIApp, service: Service, ledger: Ledger, shortcuts: Mapping[str, Endpoint]
    ) -> None:
        """A POST to one of the `shortcuts` skips FastAPI, which costs as much as a small model."""
        self._app, self._service, self._ledger, self._shortcuts = app, service, ledger, shortcuts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status, request_id = time.perf_counter(), None, _request_id(scope)
        logs.request_id.set(request_id.decode())

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        shortcut = self._shortcuts.get(scope["path"]) if scope["method"] == "POST" else None
        try:
            if shortcut is None:
                await self._app(scope, receive, send_marked)
            else:
                scope["app"] = self._app
                response = await shortcut(Request(scope, receive))
                await response(scope, receive, send_marked)
        except ConnectionAbortedError:
            pass
        except Exception as error:
            if status is not None:
                raise
            await (await self._problem(Request(scope), error))(scope, receive, send_marked)
        route = scope["path"] if shortcut else getattr(scope.get("route"), "path", "other")
        outcome = status or _CLIENT_LEFT, time.perf_counter() - start
        self._ledger.add(Entry(scope["method"], route, *outcome, request_id.decode(), time.time()))

    async def _problem(self, request: Request, error: Exception) -> Response:
        if isinstance(error, UnknownNameError):
            error = await self._service.with_training_noted(error)
        return problems.for_error(request, explain(error))


def _request_id(scope: Scope) -> bytes:
    for name, value in scope["headers"]:
        if name == b"x-request-id" and _REQUEST_ID.fullmatch(value):
            return bytes(value)
    return b"%016x" % random.getrandbits(64)
