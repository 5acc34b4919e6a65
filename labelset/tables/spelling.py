"""How people write numbers, truth values, categories and missing values."""

import re
from collections.abc import Iterable

from core.features.unicode import normalize

FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

MISSING = frozenset(
    {"", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "\\n"}
    | {"na", "n/a", "n.a.", "<na>", "#n/a", "nan", "null"}
)
# Among words these may well be categories; among numbers they can only be missing values.
MISSING_NUMBER = MISSING | {".", "none", "nil", "missing", "unknown"}

# The least number that rounds to infinity as a float32.
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103

QUOTED = r"""(?:"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')"""
_QUOTED = re.compile(QUOTED)
_ESCAPE = re.compile(r"\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|.)")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUPERS = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
CURRENCIES = "$€£¥₹"
_ORNAMENTS = re.compile(f"[{_SPACES}]?[{CURRENCIES}][{_SPACES}]?")
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
_PLAIN = re.compile(r"-?[0-9]++(?:\.[0-9]*+)?")
# Soft hyphen, zero-width space, direction marks, word joiner and byte-order mark.
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
_LOOKALIKES = str.maketrans(_SPACES, " " * len(_SPACES), _INVISIBLE)
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")


def _number_pattern(decimal: str, grouper: str) -> re.Pattern[str]:
    grouped = f"[1-9][0-9]{{0,2}}(?:[{grouper}{_GROUPERS}][0-9]{{3}})+"
    return re.compile(
        rf"(?P<sign>[-+]?)(?=[{decimal}]?[0-9])(?P<whole>{grouped}|[0-9]*)"
        rf"(?:[{decimal}](?P<fraction>[0-9]*))?(?P<exponent>[eE][-+]?[0-9]+)?"
        rf"[{_SPACES}]?(?P<percent>%?)"
    )


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def parse_number(text: str, decimal: str) -> float | None:
    """Read a number as a spreadsheet may display it: 1,234.5, $12, 40%, (3)."""
    if decimal == "." and _PLAIN.fullmatch(text):
        return float(text)
    text = _ORNAMENTS.sub("", text, count=1).replace("\N{MINUS SIGN}", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    parts = _NUMBER[decimal].fullmatch(text)
    if parts is None:
        return float(text) if _INFINITY.fullmatch(text) else None
    whole = "".join(filter(str.isdigit, parts["whole"]))
    number = float(f"{parts['sign']}{whole}.{parts['fraction'] or 0}{parts['exponent'] or ''}")
    return number / 100 if parts["percent"] else number


def may_need_float64(low: float, high: float) -> bool:
    """Whether this range is so large, or so narrow, that single precision is in doubt."""
    size = max(-low, high)
    return size >= 2**24 or size >= 1_000 * (high - low)


def is_ambiguous(text: str) -> bool:
    """Whether a text, such as 1,234, is a different number under each decimal mark."""
    readings = {parse_number(text, mark) for mark in ".,"}
    return None not in readings and len(readings) == 2


def infer_decimal(texts: Iterable[str]) -> str | None:
    """The decimal mark, if some of the texts need it and none needs the other."""
    needed: set[str] = set()
    for text in texts:
        if "," in text or ("." in text and "." not in needed) or text.count(".") > 1:
            marks = [mark for mark in ".," if parse_number(text, mark) is not None]
            if len(marks) == 1:
                needed.update(marks)
    return needed.pop() if len(needed) == 1 else None


def unquote(text: str) -> str:
    """Undo either quote mark and the backslash escapes inside it."""
    if not _QUOTED.fullmatch(text):
        return text
    return _ESCAPE.sub(
        lambda m: chr(int(m[1][1:], 16)) if len(m[1]) > 1 else _ESCAPED.get(m[1], m[1]), text[1:-1]
    )


def as_text(value: object) -> str:
    """A typed value as it would stand in a CSV file."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)


def normal_form(name: str) -> str:
    """One spelling for names that look the same: composed accents, and single plain spaces."""
    return " ".join(_composed(name).split())


def category_name(text: str) -> str:
    """One name for a category that formats spell differently: 3 and 3.0, true and TRUE."""
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text in ("True", "TRUE", "False", "FALSE") else _composed(text)


def _composed(text: str) -> str:
    return text if text.isascii() else normalize("NFC", text.translate(_LOOKALIKES))
