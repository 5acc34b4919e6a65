"""Additions to FastAPI's routing: path prefixes, allowed methods, and a cheaper kind of route."""

import re

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.routing import Match, Route
from starlette.types import Scope

_METHODS = ("GET", "POST", "PUT", "DELETE")
_PREFIX = re.compile(rb"(/[\w~-][\w.~-]*)+/?")


def route_path(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope["root_path"])


def apply_prefix(scope: Scope, configured: str, forwarded: bytes | None) -> None:
    """Make `root_path` the prefix and `path` the whole, whether or not the proxy stripped it."""
    is_forwarded = not configured and forwarded and _PREFIX.fullmatch(forwarded)
    prefix = (forwarded.decode() if forwarded and is_forwarded else configured).rstrip("/")
    if not prefix:
        return
    # Under the prefix /models, the path /models/x could be whole or stripped: a route decides.
    is_whole = f"{scope['path']}/".startswith(f"{prefix}/") and not allowed_methods(scope)
    if not is_whole:
        scope["path"] = prefix + scope["path"]
    scope["root_path"] = prefix


def allowed_methods(scope: Scope) -> list[str]:
    """Those of all the routes on this path. Starlette would name only the first route's."""
    request = {key: scope[key] for key in ("type", "path", "root_path", "headers")}
    allowed = [
        method
        for method in _METHODS
        if any(
            route.matches({**request, "method": method})[0] is Match.FULL
            for route in scope["app"].routes
        )
    ]
    return ["GET", "HEAD", *allowed[1:]] if "GET" in allowed else allowed


def plain_route(declared: APIRoute) -> Route:
    """The same route without FastAPI's parameter solving, which costs as much as a small model.

    Its endpoint and its dependencies must take the request alone.
    """
    checks = [depends.dependency for depends in declared.dependencies if depends.dependency]

    async def endpoint(request: Request) -> Response:
        request.scope["route"] = declared
        for check in checks:
            await check(request)
        response: Response = await declared.endpoint(request)
        return response

    return Route(declared.path, endpoint, methods=declared.methods, include_in_schema=False)
