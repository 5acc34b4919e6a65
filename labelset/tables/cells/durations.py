"""Durations and times of day, as seconds."""

import re

_SECONDS = {"weeks": 604_800, "days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
_AMOUNT = r"[0-9]{1,18}(?:\.[0-9]{1,18})?"
# As clocks, Python and pandas print them: 1:02:03, "-1 day, 23:00:00", "0 days 01:02:03".
_CLOCK = re.compile(
    r"(?:(?P<days>-?[0-9]{1,9}) days?(?:,? \+?|$)|(?P<minus>-)?)"
    r"(?:(?P<hours>[0-9]{1,9}):(?P<minutes>[0-5][0-9])(?::(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))?)?"
)
_ISO = re.compile(
    rf"(?P<minus>-)?P(?:(?P<weeks>{_AMOUNT})W)?(?:(?P<days>{_AMOUNT})D)?"
    rf"(?:T(?:(?P<hours>{_AMOUNT})H)?(?:(?P<minutes>{_AMOUNT})M)?(?:(?P<seconds>{_AMOUNT})S)?)?"
)


def parse_duration(text: str) -> float | None:
    found = _CLOCK.fullmatch(text) or _ISO.fullmatch(text)
    parts = found.groupdict() if found else {}
    amounts = [float(parts[unit]) * size for unit, size in _SECONDS.items() if parts.get(unit)]
    return (-1 if parts["minus"] else 1) * sum(amounts) if amounts else None


def format_duration(seconds: float) -> str:
    return f"{'-' if seconds < 0 else ''}PT{abs(seconds):.9f}".rstrip("0").rstrip(".") + "S"
