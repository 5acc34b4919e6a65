"""Templates as pages that run only their own scripts, and show any name as text."""

import base64
import hashlib
import math
import re
from datetime import UTC, datetime
from decimal import ROUND_FLOOR, Decimal
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from app.metric_names import METRIC_NAMES, verdict

if TYPE_CHECKING:
    from jinja2 import Environment

MOST_LISTED = 300
"""Of any one list, so that a page stays quick with thousands of labels."""

# Control characters, lone surrogates, and the marks that reorder the text after them.
_UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


class HtmlPage(NamedTuple):
    html: str
    policy: str
    """Its Content-Security-Policy. The page repeats it, so that a saved copy keeps it."""

    @property
    def headers(self) -> dict[str, str]:
        return {
            "Content-Security-Policy": f"{self.policy}; frame-ancestors 'none'",
            "Cache-Control": "no-store",
        }


def render(template: str, scripts: tuple[str, ...] = (), **facts: object) -> HtmlPage:
    """Without `scripts`, the page runs nothing and fetches nothing, so a saved copy works."""
    policy = (
        f"default-src 'none'; style-src {_hash(_joined('style.css'))}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    script = _joined(*scripts)
    if script:
        policy += f"; script-src {_hash(script)}; connect-src 'self'"
    return HtmlPage(
        _environment().get_template(template).render(facts, policy=policy, script=script), policy
    )


def explorer() -> str:
    """Swagger UI: its scripts, too, come from the service itself."""
    return _environment().get_template("explorer.html").render()


@cache
def _joined(*names: str) -> str:
    from markupsafe import Markup

    return Markup("\n".join(_environment().get_template(name).render() for name in names))


def _hash(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


@cache
def _environment() -> "Environment":
    # Imported late, so that a service that shows no page starts without it.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("app.pages"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": percent,
        "threshold": threshold,
        "counted": _counted,
        "moment": _moment,
    }
    environment.globals |= {
        "metric_names": METRIC_NAMES,
        "verdict": verdict,
        "most_listed": MOST_LISTED,
    }
    return environment


def percent(share: float, digits: int = 0) -> str:
    """Never rounded to all or nothing, which would say more than is true."""
    step = 10.0 ** -(digits + 2)
    if 0 < share < step:
        return f"<{step:.{digits}%}"
    if 1 - step < share < 1:
        return f">{1 - step:.{digits}%}"
    return f"{share:.{digits}%}"


def threshold(confidence: float) -> str:
    """Rounded down, with enough digits to tell it from 1, which would accept nothing."""
    digits = min(max(3, 1 - math.floor(math.log10(max(1 - confidence, 1e-16)))), 16)
    below_one = Decimal(repr(min(confidence, math.nextafter(1, 0))))
    return str(below_one.quantize(Decimal(10) ** -digits, ROUND_FLOOR))


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _visible(value: object) -> object:
    """Markup is a subclass of str, and is left alone."""
    if type(value) is not str:
        return value
    return _UNSEEN.sub(lambda unseen: ascii(unseen[0])[1:-1], value)
