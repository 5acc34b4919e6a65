"""Who may do what: keys where there are any, and otherwise a guard against other websites."""

import base64
import hashlib
import ipaddress
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal
from urllib.parse import urlsplit

from fastapi import Request
from fastapi.security import HTTPBearer
from pydantic import SecretStr

from app.api.routing import is_browsing
from app.errors import ForbiddenError, UnauthorizedError
from app.settings import Settings

Right = Literal["predict", "manage"]


class Access:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Looking up digests takes a time that tells nothing of the keys.
        self._managers = _digests(settings.api_keys)
        self._users = self._managers | _digests(settings.predict_keys)

    def require(self, request: Request, right: Right) -> None:
        if not self._users:
            self._refuse_other_sites(request)
            return
        digest = hashlib.sha256(_key(request)).digest()
        if digest not in self._users:
            raise UnauthorizedError("Send a valid key, as the header Authorization: Bearer KEY.")
        if right == "manage" and digest not in self._managers:
            # After a 403, a browser would go on sending the same password, and never ask again.
            refusal = UnauthorizedError if is_browsing(request) else ForbiddenError
            raise refusal("This key may only predict. Use one from LABELSET_API_KEYS.")

    def _refuse_other_sites(self, request: Request) -> None:
        """With no key to withhold, any page that the user visits could act through the browser."""
        headers = dict(request.scope["headers"])
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        if origin is None and self._settings.allow_anonymous:
            return
        # A site can point its own name at this machine, and so pass for the same origin.
        if not self._is_known(host):
            raise ForbiddenError(
                "Without keys, the service answers only to its address or localhost. Set "
                "LABELSET_API_KEYS, or add this host name to LABELSET_ALLOWED_HOSTS."
            )
        if _only_reads(request):
            return
        site = headers.get(b"sec-fetch-site")
        if site in (b"cross-site", b"same-site") or (origin and not self._is_own(origin, headers)):
            raise ForbiddenError(
                "A page on another origin may not use a service that has no keys. Behind a proxy, "
                "add the public host name to LABELSET_ALLOWED_HOSTS."
            )

    def _is_own(self, origin: bytes, headers: dict[bytes, bytes]) -> bool:
        """A proxy may have rewritten Host. No other origin can set the headers that stand in."""
        host = origin.partition(b"://")[2]
        forwarded = headers.get(b"x-forwarded-host", b"").partition(b",")[0].strip()
        return self._is_known(host) and (
            host in (headers.get(b"host"), forwarded)
            or host.decode("latin-1") in self._settings.allowed_hosts
            or headers.get(b"sec-fetch-site") == b"same-origin"
        )

    def _is_known(self, host: bytes) -> bool:
        name, is_address = _host_name(host)
        allowed = self._settings.allowed_hosts
        return is_address or name in ("localhost", *allowed) or host.decode("latin-1") in allowed


class _Requirement(HTTPBearer):
    """The dependency that checks a route's key. Its base class gives /docs its Authorize button."""

    def __init__(self, right: Right) -> None:
        super().__init__(scheme_name="key")
        self._right: Right = right

    async def __call__(self, request: Request) -> None:  # type: ignore[override]
        request.app.state.access.require(request, self._right)


may_predict, may_manage = _Requirement("predict"), _Requirement("manage")


def is_from_our_page(request: Request) -> bool:
    """A page on another origin can add a header only with our consent (CORS), which is never given.

    Sec-Fetch-Site still tells such a page apart if a proxy gives that consent.
    """
    headers = request.headers
    return "labelset-page" in headers and headers.get("sec-fetch-site") in (None, "same-origin")


def _only_reads(request: Request) -> bool:
    """Rows that are fetched for a `reviewer` are then held back from others."""
    return request.method in ("GET", "HEAD") and "reviewer" not in request.query_params


def _digests(keys: Iterable[SecretStr]) -> frozenset[bytes]:
    return frozenset(hashlib.sha256(key.get_secret_value().encode()).digest() for key in keys)


def _key(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    # A browser repeats Basic credentials for any site, so alone they must not change anything.
    if scheme.lower() == "basic" and (_only_reads(request) or is_from_our_page(request)):
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return b""


@lru_cache(maxsize=64)
def _host_name(header: bytes) -> tuple[str, bool]:
    """The name in a Host header, and whether it is an IP address."""
    name = ""
    try:
        name = urlsplit(f"//{header.decode()}").hostname or ""
        ipaddress.ip_address(name)
    except ValueError:
        return name, False
    return name, True
