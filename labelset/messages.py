"""Users' values inside messages: short, and safe to serialise."""

from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from typing import Any

from labelset.errors import InvalidDataError

LONGEST_VALUE = 60
MOST_NAMED = 5

OUT_OF_RANGE = "is not a finite number within ±3.4e38. Rescale it, or mark it as missing."


def show(value: object) -> str:
    match value:
        case str():
            # repr escapes control characters and lone surrogates.
            return repr(clip(value))
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case int() if value.bit_length() > 128:
            return "a very large integer"
        case int() | float():
            return repr(value)
        case list():
            return "an array"
        case _:
            return "an object"


def clip(text: str, length: int = LONGEST_VALUE) -> str:
    return text if len(text) <= length else text[:length] + "…"


def cause(error: BaseException) -> str:
    """A library's own account of a failure, which may quote the input."""
    return ascii(clip(str(error).partition("\n")[0], 120))[1:-1]


def listing(values: Collection[object], spell: Callable[[Any], str] = show) -> str:
    """Name the first few and count the rest."""
    named = ", ".join(map(spell, islice(values, MOST_NAMED)))
    return named + and_more(len(values))


def and_more(total: int) -> str:
    return f" and {total - MOST_NAMED:,} more" if total > MOST_NAMED else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(name: str, candidates: Iterable[str]) -> str:
    folded = {clip(other).casefold(): other for other in islice(candidates, 5_000)}
    close = get_close_matches(clip(name).casefold(), folded, n=1, cutoff=0.8)
    return f" Did you mean {show(folded[close[0]])}?" if close else ""


def cell_error(row: int, column: str, value: object, problem: str) -> InvalidDataError:
    """`row` counts from 0 here and from 1 in the message."""
    return InvalidDataError(f"Row {row + 1}, column {show(column)}: {show(value)} {problem}")


def line_error(number: int, text: str, problem: str) -> InvalidDataError:
    return InvalidDataError(f"Line {number:,}: {show(text)} {problem}")
