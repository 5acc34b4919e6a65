"""Additions to FastAPI's routing: path prefixes, allowed methods, and a cheaper kind of route."""

import re
from functools import lru_cache

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.routing import Match, Route
from starlette.types import Scope

_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")
_PREFIX = re.compile(rb"(/[\w~-][\w.~-]*)+/?")


def route_path(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope["root_path"])


def apply_prefix(scope: Scope, configured: str, forwarded: bytes | None) -> None:
    """Make `root_path` the prefix and `path` the whole, whether or not the proxy stripped it."""
    if not configured and forwarded and _PREFIX.fullmatch(forwarded):
        configured = forwarded.decode()
    if not (prefix := configured.rstrip("/")):
        return
    # Under a prefix that is also a route, such as /models, a path can only be taken as stripped.
    is_ambiguous = allowed_methods(scope["app"], f"/{prefix.split('/')[1]}")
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
