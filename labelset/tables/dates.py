"""Dates and durations, however they are spelled, as seconds. A time without a zone is UTC."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from labelset.options import DATE_ORDERS
from labelset.tables.context import CellError

ANY_ORDER = ""

Readings = Mapping[str, float]
"""What a cell means under each order of day, month and year that it allows, or under ANY_ORDER."""

# English, German, French and Spanish.
_MONTH_NAMES = (
    "january januar jänner janvier enero",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, start=1)
    for name in names.split()
    for length in (3, 4, None)
    if name[:length] != "jui"
}
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONE_HOURS |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8}
_ZONE_HOURS |= {"pdt": -7, "bst": 1, "jst": 9}

_SERIAL_OF_1970 = 25_569
_LONGEST = 64
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-|[0-9]{8}T")
_TIME = re.compile(
    r"(?:t|\b)(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-6][0-9](?:\.[0-9]+)?))?"
    rf" ?(?:(?P<half>[ap])\.?m\b\.?)? ?(?P<zone>(?:{'|'.join(_ZONE_HOURS)})\b)?"
    r"(?: ?(?P<offset>[-+][0-9]{1,2}):?(?P<offset_minutes>[0-9]{2})?\b)?"
)
_FILLERS = re.compile(
    r"\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|of|at|de)\b"
    r"|(?<=[0-9])(?:st|nd|rd|th|er)\b"
)
_YEAR_FIRST = re.compile(
    r"([0-9]{4})(?:[-/]|\. ?|[年년] ?)([0-9]{1,2})"
    r"(?:(?:[-/]|\. ?|[月월] ?)([0-9]{1,2})[日일]?|[月월])?"
)
_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/]|\. ?)([0-9]{1,2})\2([0-9]{4}|[0-9]{2})")
_WORDS = re.compile(r"[0-9]{1,4}|[^\W\d_]+")


def readings(text: str) -> Readings:
    """Empty if the text is no date."""
    if len(text) > _LONGEST:
        return {}
    if _ISO.match(text):
        try:
            moment = datetime.fromisoformat(text)
            return {ANY_ORDER: moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()}
        except ValueError:
            pass
    text, seconds = " ".join(text.lower().split()), 0.0
    if time := _TIME.search(text):
        if int(time["hour"]) > 24:
            return {}
        text, seconds = text.replace(time[0], " "), _seconds_of_day(time)
    days = _days(_FILLERS.sub("", text).strip(" ,."))
    starts = {order: _midnight(*day) for order, day in days.items()}
    return {order: start + seconds for order, start in starts.items() if start is not None}


def is_serial(number: float) -> bool:
    """Whether it may be a spreadsheet's count of days, for a date from 1927 to 2099."""
    return 10_000 <= number < 73_051


def from_number(number: float) -> Readings:
    """A year, a spreadsheet's serial, 20210924, or seconds to nanoseconds since 1970, by size."""
    start: float | None = None
    if 1e8 <= abs(number) < 1e20:
        start = next(number / unit for unit in (1, 1e3, 1e6, 1e9) if abs(number) / unit < 1e11)
    elif number in range(1000, 3000):
        start = _midnight(int(number), 1, 1)
    elif is_serial(number):
        start = round((number - _SERIAL_OF_1970) * 86_400)
    elif 1e7 <= number < 3e7 and number % 1 == 0:
        start = _midnight(int(number) // 10_000, int(number) // 100 % 100, int(number) % 100)
    return {} if start is None else {ANY_ORDER: start}


def infer_order(texts: Iterable[object], meanings: Iterable[Readings]) -> str | None:
    """The one order that all the cells allow. None if none of them depends on it."""
    possible, doubt, dotted = set(DATE_ORDERS), None, True
    for index, (text, options) in enumerate(zip(texts, meanings, strict=True)):
        if not options or ANY_ORDER in options:
            continue
        possible &= options.keys()
        dotted = dotted and str(text).count(".") > 1
        if not possible:
            problem = "orders day and month unlike the rows above. Write all as 2021-09-24."
            raise CellError(index, problem)
        if doubt is None and len(set(options.values())) > 1:
            doubt = index
    if len(possible) == 1:
        return possible.pop()
    if doubt is None:
        return None
    if dotted and "DMY" in possible:  # no country writes the month first between points
        return "DMY"
    choices = " or ".join(f'"{order}"' for order in DATE_ORDERS if order in possible)
    raise CellError(doubt, f"may have its day or its month first. Set `date_order` to {choices}.")


def _days(text: str) -> dict[str, tuple[int, int, int]]:
    """The year, month and day under each order."""
    if found := _YEAR_FIRST.fullmatch(text):
        is_decimal = not found[3] and "." in text
        return {} if is_decimal else {ANY_ORDER: (int(found[1]), int(found[2]), int(found[3] or 1))}
    if found := _YEAR_LAST.fullmatch(text):
        first, mark, second, last = found.groups()
        if len(last) == 2 and "." in mark and len(first + second) < 4:
            return {}  # a version, such as 1.2.10
        days = {
            "DMY": (_year(last), int(second), int(first)),
            "MDY": (_year(last), int(first), int(second)),
        }
        if len(first) == len(last):
            days["YMD"] = _year(first), int(second), int(last)
        return days
    words = _WORDS.findall(text)
    numbers = [word for word in words if word.isascii() and word.isdigit()]
    match [_MONTHS.get(word) for word in words if word not in numbers], numbers:
        case [int(month)], [year] if len(year) == 4:
            return {ANY_ORDER: (int(year), month, 1)}
        case [int(month)], [year, day] if len(year) == 4:
            return {ANY_ORDER: (int(year), month, int(day))}
        case [int(month)], [day, year] if len(year) in (2, 4):
            return {ANY_ORDER: (_year(year), month, int(day))}
    return {}


def _year(digits: str) -> int:
    """Two digits stand for 1969 to 2068, as in POSIX."""
    year = int(digits)
    return year if len(digits) == 4 else year + (1900 if year >= 69 else 2000)


def _midnight(year: int, month: int, day: int) -> float | None:
    try:
        return datetime(year, month, day, tzinfo=UTC).timestamp()
    except ValueError:
        return None


def _seconds_of_day(time: re.Match[str]) -> float:
    hour = int(time["hour"])
    if time["half"]:
        hour = hour % 12 + 12 * (time["half"] == "p")
    ahead: float = _ZONE_HOURS[time["zone"] or "z"]
    if offset := time["offset"]:
        ahead = int(offset) + int(offset[0] + (time["offset_minutes"] or "0")) / 60
    return (hour - ahead) * 3600 + int(time["minute"]) * 60 + float(time["second"] or 0)


# Durations and times of day

_SECONDS = {"weeks": 604_800, "days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
_AMOUNT = r"[0-9]{1,18}(?:\.[0-9]{1,18})?"
# As clocks, Python and pandas print them: 1:02:03, "-1 day, 23:00:00", "0 days 01:02:03".
_CLOCK = re.compile(
    r"(?:(?P<days>-?[0-9]{1,9}) days?(?:,? \+?|$)|(?P<minus>-)?)"
    r"(?:(?P<hours>[0-9]{1,9}):(?P<minutes>[0-5][0-9])(?::(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))?)?"
)
_ISO_DURATION = re.compile(
    rf"(?P<minus>-)?P(?:(?P<weeks>{_AMOUNT})W)?(?:(?P<days>{_AMOUNT})D)?"
    rf"(?:T(?:(?P<hours>{_AMOUNT})H)?(?:(?P<minutes>{_AMOUNT})M)?(?:(?P<seconds>{_AMOUNT})S)?)?"
)


def parse_duration(text: str) -> float | None:
    found = _CLOCK.fullmatch(text) or _ISO_DURATION.fullmatch(text)
    parts = found.groupdict() if found else {}
    amounts = [float(parts[unit]) * size for unit, size in _SECONDS.items() if parts.get(unit)]
    return (-1 if parts["minus"] else 1) * sum(amounts) if amounts else None


def format_duration(seconds: float) -> str:
    return f"{'-' if seconds < 0 else ''}PT{abs(seconds):.9f}".rstrip("0").rstrip(".") + "S"
