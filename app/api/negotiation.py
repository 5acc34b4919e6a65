"""Choosing a reply's media type by the Accept header (RFC 9110, section 12.5.1)."""

from functools import lru_cache

from fastapi import Request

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
