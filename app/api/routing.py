"""Additions to FastAPI's routing: path prefixes, allowed methods, Accept, and a cheaper route."""

import re
from collections.abc import Iterator
from functools import lru_cache

from fastapi import FastAPI, Request
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from labelset.errors import RequestError
from labelset.messages import listing

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_PREFIX = re.compile(rb"(/[\w~-][\w.~-]*)+/?")


def route_path(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope["root_path"])


def apply_prefix(app: FastAPI, scope: Scope, configured: str, forwarded: bytes | None) -> None:
    """Make `root_path` the prefix and `path` the whole, whether or not the proxy stripped it."""
    if not configured and forwarded and _PREFIX.fullmatch(forwarded):
        configured = forwarded.decode()
    if not (prefix := configured.rstrip("/")):
        return
    # Under a prefix that is also a route, such as /models, a path can only be taken as stripped.
    is_ambiguous = allowed_methods(app, f"/{prefix.split('/')[1]}")
    if is_ambiguous or not f"{scope['path']}/".startswith(f"{prefix}/"):
        scope["path"] = prefix + scope["path"]
    scope["root_path"] = prefix


@lru_cache(maxsize=64)
def allowed_methods(app: FastAPI, path: str) -> tuple[str, ...]:
    """Those of all the routes on a path. Starlette would name only the first route's."""

    def allows(method: str) -> bool:
        scope = {"type": "http", "method": method, "path": path, "headers": []}
        return any(route.matches(scope)[0] is Match.FULL for route in app.routes)

    return tuple(m for m in _METHODS if allows("GET" if m == "HEAD" else m))


async def refuse_unknown_parameters(request: Request) -> None:
    """Ignoring one could widen a change: DELETE /datasets/d?id=1 would delete every row."""
    if request.method == "GET" or not request.query_params:
        return
    known = list(_query_parameters(request.scope["route"].dependant))
    if unknown := [name for name in request.query_params if name not in known]:
        takes = f"only {listing(known)}" if known else "none"
        raise RequestError(
            f"Unknown query parameters: {listing(unknown)}. This route takes {takes}. "
            "Nothing was changed."
        )


def _query_parameters(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for dependency in dependant.dependencies:
        yield from _query_parameters(dependency)


class PlainRoute:
    """Serves one declared route ahead of FastAPI, whose layers cost as much as a small model.

    The route's endpoint and its dependencies, such as the key check, must take the request alone.
    """

    def __init__(self, app: FastAPI, declared: APIRoute) -> None:
        self._app, self._route, self._methods = app, declared, declared.methods or ()
        self._checks = [each.dependency for each in declared.dependencies if each.dependency]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._route
        if scope.get("method") not in self._methods or route_path(scope) != route.path:
            await self._app(scope, receive, send)
            return
        scope["app"], scope["route"] = self._app, route
        request = Request(scope, receive)
        for check in self._checks:
            await check(request)
        response = await route.endpoint(request)
        await response(scope, receive, send)


# What Java's HttpURLConnection sends unless told otherwise. It is no browser.
_JAVA_ACCEPTS = "text/html, image/gif, image/jpeg"


def preferred(request: Request, *offered: str) -> str:
    """The media type that the client likes best. The first is the default."""
    accept = [value for name, value in request.scope["headers"] if name == b"accept"]
    return _preferred(b",".join(accept), offered)


def is_browsing(request: Request) -> bool:
    """Whether a browser is opening a page."""
    if request.method != "GET" or request.headers.get("accept", "").startswith(_JAVA_ACCEPTS):
        return False
    offered = "application/problem+json", "application/json", "text/html"
    return preferred(request, *offered) == "text/html"


@lru_cache(maxsize=64)
def _preferred(accept: bytes, offered: tuple[str, ...]) -> str:
    ranges: dict[str, tuple[float, int]] = {}
    for position, item in enumerate(accept.decode("latin-1").lower().split(",")):
        media_range, *parameters = (part.strip() for part in item.split(";"))
        ranges.setdefault(media_range, (_quality(parameters), position))

    def rank(media_type: str) -> tuple[float, int, int]:
        """By quality, then the more specific range, then the earlier one."""
        for vagueness, name in enumerate((media_type, f"{media_type.split('/')[0]}/*", "*/*")):
            if name in ranges:
                quality, position = ranges[name]
                return quality, -vagueness, -position
        return 0, 0, 0

    best = max(offered, key=rank)
    return best if rank(best)[0] > 0 else offered[0]


def _quality(parameters: list[str]) -> float:
    given = next((text[2:] for text in parameters if text.startswith("q=")), "1")
    try:
        return float(given)
    except ValueError:
        return 1.0
