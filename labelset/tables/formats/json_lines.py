"""JSON Lines: an object for each row. One array of such objects is taken too."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from labelset.errors import InvalidDataError
from labelset.messages import line_error, listing, show
from labelset.tables.columns.plan import settle_columns
from labelset.tables.context import NO_ROWS, Context, check_dense, check_width
from labelset.tables.formats import python_values
from labelset.tables.formats.batches import Batch, build_table
from labelset.tables.formats.decimal_mark import SAMPLE_CELLS, find_decimal
from labelset.tables.formats.header import column_names
from labelset.tables.formats.text_file import TextFile
from labelset.tables.json.text import check_nesting, check_rows, parse_unchecked
from labelset.tables.table import Table

# A comment or a fence above the rows is then refused as such, and not taken for a CSV title.
_JSON = re.compile(r'(?:\s++|(?:#|//|```).*+)*+(?:\{\s*+["}]|\[\s*+[\[\]{])')
_STRING_OR_NAN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN)')
_ONE_OBJECT_A_LINE = 'Write each row on one line, as an object such as {"size": 3, "tags": ["a"]}.'


def is_json(head: str) -> bool:
    return _JSON.match(head) is not None


def read_json_lines(file: TextFile, context: Context) -> Table:
    keys = _survey(file, context)
    names = column_names(keys, context)
    settle_columns(names, context)

    def rows() -> Iterator[list[object]]:
        return (list(map(row.get, keys)) for row in _objects(file, context))

    def batches() -> Iterator[Batch]:
        return python_values.batches(rows(), len(keys), decimal)

    decimal = find_decimal(names, list(islice(rows(), 1 + SAMPLE_CELLS // len(keys))), context)
    return build_table("jsonl", names, batches, context, "string", decimal)


def _survey(file: TextFile, context: Context) -> list[str]:
    """The keys of all rows, from a first pass that also checks the limits."""
    uses: Counter[str] = Counter()
    rows = 0
    for rows, row in enumerate(_objects(file, context), start=1):
        uses.update(row.keys())
        check_width(context.limits, len(uses))
        check_dense(context.limits, rows, len(uses))
        if not {list, dict}.isdisjoint(map(type, row.values())):
            check_nesting([v for v in row.values() if type(v) in (list, dict)], context.limits)
    if not uses:
        raise InvalidDataError(NO_ROWS)
    if absent := [key for key, times in uses.items() if times < rows]:
        context.warn(f"Keys that some rows lack are read as missing there: {listing(absent)}.")
    return list(uses)


def _objects(file: TextFile, context: Context) -> Iterator[dict[str, Any]]:
    if file.head.lstrip().startswith("["):
        yield from _array_items(file, context)
        return
    for number, line in file.lines():
        if line := line.strip().removesuffix(","):
            if not (line.startswith("{") and line.endswith("}")):
                raise line_error(number, line, f"is not a whole object. {_ONE_OBJECT_A_LINE}")
            yield parse_unchecked(_without_nan(line.encode()), context.limits, number)


def _array_items(file: TextFile, context: Context) -> Iterator[dict[str, Any]]:
    text = bytearray()
    for block, _ in file.blocks():
        text += block
        context.limits.check("max_body_bytes", len(text), "or more bytes in one JSON array")
    raw = _without_nan(bytes(text))
    check_rows(raw, context.limits, depth=1)
    for row, item in enumerate(parse_unchecked(raw, context.limits), start=1):
        if not isinstance(item, dict):
            raise InvalidDataError(f"Row {row:,} is {show(item)}. {_ONE_OBJECT_A_LINE}")
        yield item


def _without_nan(raw: bytes) -> bytes:
    """Python writes a missing number as NaN, which JSON lacks."""
    if b"NaN" not in raw:
        return raw
    return _STRING_OR_NAN.sub(lambda found: b"null" if found[1] else found[0], raw)
