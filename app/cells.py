"""Values as CSV cells that are safe to open in a spreadsheet."""

import math
import re

# Also after a semicolon or line break, where a spreadsheet set to another locale starts a cell.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@\uff0b\uff0d\uff1d\uff20])|^(?=[\t\r])")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def safe_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    match value:
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return None
        case str() if not _NUMBER.fullmatch(value):
            return _FORMULA_START.sub(lambda start: f"{start[0]}'", value)
    return value
