"""JSON Lines, with an object for each row; one array of such objects; and a request's body."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa

from labelset.errors import InvalidDataError
from labelset.messages import cell_error, count, line_error, listing, show
from labelset.tables.body import BodyRows, json_category, json_number
from labelset.tables.columns.plan import (
    ANNOTATIONS,
    TASK_DATA,
    check_named,
    declared_type,
    settle_columns,
)
from labelset.tables.context import NO_ROWS, Context, check_dense, check_width
from labelset.tables.dates import parse_duration
from labelset.tables.formats.batches import (
    SAMPLE_CELLS,
    Batch,
    build_tables,
    cell_types,
    find_decimal,
    python_batches,
    to_array,
)
from labelset.tables.formats.header import column_names
from labelset.tables.formats.source import TextFile
from labelset.tables.json_text import check_nesting, check_rows, parse_unchecked
from labelset.tables.labels.checks import DISAGREEMENT
from labelset.tables.labels.tag_cells import UnreadableError, read_structure
from labelset.tables.spelling import FLAGS, parse_number
from labelset.tables.table import Table, arrow_table, is_number

# A comment or a fence above the rows is then refused as such, and not taken for a CSV title.
_JSON = re.compile(r'(?:\s++|(?:#|//|```).*+)*+(?:\{\s*+["}]|\[\s*+[\[\]{])')
_CHOICES = ("choices", "taxonomy", "labels")
_STRING_OR_NAN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN)')
_ONE_OBJECT_A_LINE = 'Write each row on one line, as an object such as {"size": 3, "tags": ["a"]}.'


def is_json(head: str) -> bool:
    return _JSON.match(head) is not None


def read_json_lines(file: TextFile, context: Context) -> Iterator[Table]:
    keys = _survey(file, context)
    names = column_names(keys, context)
    settle_columns(names, context)

    def rows() -> Iterator[list[object]]:
        return (list(map(_flat(row, context).get, keys)) for row in _objects(file, context))

    def batches() -> Iterator[Batch]:
        return python_batches(rows(), len(keys), decimal)

    decimal = find_decimal(names, list(islice(rows(), 1 + SAMPLE_CELLS // len(keys))), context)
    return build_tables("jsonl", names, batches, context, "string", decimal)


def _survey(file: TextFile, context: Context) -> list[str]:
    """The keys of all rows, from a first pass that also checks the limits."""
    uses: Counter[str] = Counter()
    rows, disputed = 0, 0
    for rows, row in enumerate(_objects(file, context), start=1):
        if not {list, dict}.isdisjoint(map(type, row.values())):
            check_nesting([v for v in row.values() if type(v) in (list, dict)], context.limits)
            if (flat := _flat(row, context)) is not row:
                row, disputed = flat, disputed + _is_disputed(flat.get(ANNOTATIONS))
        uses.update(row.keys())
        check_width(context.limits, len(uses))
        if not context.in_batches:
            check_dense(context.limits, rows, len(uses))
    if not uses:
        raise InvalidDataError(NO_ROWS)
    if disputed and context.purpose != "predict":
        context.warn(DISAGREEMENT.format(count(disputed, "item")))
    if absent := [key for key, times in uses.items() if times < rows]:
        context.warn(f"Keys that some rows lack are read as missing there: {listing(absent)}.")
    return list(uses)


def _flat(row: dict[str, Any], context: Context) -> dict[str, Any]:
    """A task of Label Studio has its columns under `data`, and labels only if it was annotated."""
    data, annotations = row.get("data"), row.get(ANNOTATIONS)
    if not isinstance(data, dict):
        return row
    names = context.schema.names if context.schema else ()
    if not isinstance(annotations, list) and not any(n.startswith(TASK_DATA) for n in names):
        return row
    flat = {TASK_DATA + key: value for key, value in data.items()}
    flat |= {key: value for key, value in row.items() if key != "data"}
    if isinstance(annotations, list) and all(isinstance(each, dict) for each in annotations):
        done = (each for each in annotations if not each.get("was_cancelled"))
        flat[ANNOTATIONS] = list(map(_without_notes, done)) or None
    return flat


def _without_notes(annotation: dict[str, Any]) -> dict[str, Any]:
    """Only what it chose, and no comment, rating or time."""
    if not isinstance(results := annotation.get("result"), list):
        return annotation
    values = (result.get("value") for result in results if isinstance(result, dict))
    chosen = ({k: v[k]} for v in values if isinstance(v, dict) for k in _CHOICES if k in v)
    return {"result": list(chosen)}


def _is_disputed(annotations: object) -> bool:
    if not isinstance(annotations, list) or len(annotations) < 2:
        return False
    try:
        return len({frozenset(read_structure(each) or ()) for each in annotations}) > 1
    except UnreadableError:  # refused later, with its row
        return False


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


# A body has JSON's own types, so a string in it is never taken for a number.


def body_table(rows: BodyRows, context: Context) -> Table:
    table = _sparse_table(rows, context) if rows.are_sparse else _dense_table(rows, context)
    check_named(table.names, context, "the body")
    return table


def _sparse_table(rows: BodyRows, context: Context) -> Table:
    names, matrix = rows.sparse(context)
    return Table("json", list(names), pa.table({}), matrix.tocsc())


def _dense_table(rows: BodyRows, context: Context) -> Table:
    names = rows.names if rows.names is not None else _own_names(rows.rows, context)
    context.adopt_trained_roles(names)
    if context.schema:
        rows.require_features(context)
        roles = (name for name in context.options.role_columns.values() if name in names)
        names = list(dict.fromkeys([*context.schema.names, *roles]))
    if not names:
        raise InvalidDataError("There is no feature to learn from. Give each row some values.")
    context.limits.check("max_features", len(names), "features")
    check_dense(context.limits, len(rows.rows), len(names))
    columns = zip(names, zip(*rows.ordered(names), strict=True), strict=True)
    arrays = {name: _array(cells, name, context) for name, cells in columns}
    return Table("json", names, arrow_table(arrays, dict.fromkeys(names, "category")))


def _own_names(rows: list[Any], context: Context) -> list[str]:
    if not isinstance(rows[0], dict):
        width = len(rows[0]) if isinstance(rows[0], list) else 1  # such a row is refused later
        return context.schema.names if context.schema else list(map(str, range(width)))
    return list(dict.fromkeys(name for row in rows if isinstance(row, dict) for name in row))


def _array(cells: Sequence[Any], name: str, context: Context) -> pa.Array:
    limits, declared = context.limits, declared_type(name, context)
    is_key = name in (context.options.id_column, context.options.group_column)
    if is_key and declared is None and cell_types(cells).isdisjoint({list, dict}):
        return to_array(cells)
    if declared in (None, "numeric") and type(cells[0]) is not bool:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells, pa.float64())
    types = cell_types(cells)
    if declared in ("categorical", "text") and types != {str}:
        return to_array([json_category(c, row, name, limits) for row, c in enumerate(cells)])
    if types <= {int, float} and is_number((array := to_array(cells)).type):
        return array
    if declared in (None, "list", "vector") and list in types and all(map(_is_flat, cells)):
        return to_array(cells)

    strings = {cell for cell in cells if isinstance(cell, str)}
    are_flags = declared is None and all(word.lower() in FLAGS for word in strings)
    if are_flags or types & {list, dict} or (declared == "numeric" and not _are_durations(strings)):
        # Refuses whatever is no number.
        return to_array([json_number(c, row, name, limits) for row, c in enumerate(cells)])
    if declared is None and name not in context.options.role_columns.values():
        _refuse_mixture(cells, name)
        if all(parse_number(word, ".") is not None for word in strings):
            context.warn(
                f"Feature {show(name)} holds numbers in quotes, which are read as categories."
            )
    return to_array(cells)


def _is_flat(cell: Any) -> bool:
    if isinstance(cell, list):
        return cell_types(cell).isdisjoint({list, dict})
    return not isinstance(cell, dict)


def _are_durations(strings: set[str]) -> bool:
    return bool(strings) and all(parse_duration(text) is not None for text in strings)


def _refuse_mixture(cells: Sequence[Any], name: str) -> None:
    """Blame the rarer of strings and numbers, if a column holds both."""
    strings = [row for row, cell in enumerate(cells) if isinstance(cell, str)]
    others = [row for row, cell in enumerate(cells) if not isinstance(cell, str | None)]
    if others:
        row = min(strings, others, key=len)[0]
        problem = (
            "stands in a column that mixes strings with other values. Correct it, write null, "
            "or set `feature_types=categorical` for the column."
        )
        raise cell_error(row, name, cells[row], problem)
