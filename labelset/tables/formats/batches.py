"""Batches of rows become the typed columns of a table."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from types import NoneType

import pyarrow as pa
import pyarrow.compute as pc

from labelset.messages import cell_error
from labelset.tables.cells import date_readings
from labelset.tables.columns.plan import declared_type, treatments
from labelset.tables.context import Context, check_dense
from labelset.tables.spelling import MISSING_NUMBER, as_text, infer_decimal, is_ambiguous
from labelset.tables.table import (
    JSON,
    Table,
    TextKind,
    arrow_table,
    is_nested,
    is_number,
    json_array,
    python_cells,
)

Batch = Sequence[pa.Array]
"""The columns of some consecutive rows."""

TABLE_ROWS = 8_192
CODE = r"^ *(?:0[0-9]|-?[0-9]{16})"

_MISSING = pa.array(sorted(MISSING_NUMBER))


def build_tables(
    format: str,
    names: Sequence[str],
    batches: Callable[[], Iterable[Batch]],
    context: Context,
    kind: TextKind,
    decimal: str | None = None,
    as_written: Callable[[], Iterable[Batch]] | None = None,
) -> Iterator[Table]:
    """One table, or `in_batches` a table for every few rows, with the same types and values.

    Strings that all spell numbers become numbers, a batch at a time to spare memory. If a column
    proves to be text only later, its first spellings are read again: from `as_written`, if
    `batches` gives some as numbers. In batches, the first pass keeps only what it learns.
    """
    plan = treatments(names, context)
    types: dict[int, set[pa.DataType]] = {p: set() for p, use in enumerate(plan) if use != "skip"}
    texts, late = {position for position in types if plan[position] == "text"}, set[int]()
    evidence: dict[int, dict[object, str]] = defaultdict(dict)

    def typed() -> Iterator[Batch]:
        for index, batch in enumerate(map(list, batches())):
            for p in types.keys() - texts:
                if context.schema or not spells_codes(batch[p]):
                    batch[p] = _spelled_numbers(batch[p], decimal, with_nulls=plan[p] != "label")
                if not is_number(batch[p].type):
                    texts.add(p)
                    late.update([p] if index else ())
                    types[p].clear()
            yield [c if p in types else pa.nulls(len(c)) for p, c in enumerate(batch)]

    def respelled(chunks: Iterable[Batch]) -> Iterator[Batch]:
        if not late:
            return iter(chunks)
        return (
            [written[p] if p in late else column for p, column in enumerate(batch)]
            for batch, written in zip(chunks, (as_written or batches)(), strict=True)
        )

    def gather_evidence(batch: Batch) -> None:
        for p in texts:
            evidence[p] |= _evidence(batch[p], names[p], context)

    held, rows, size = [], 0, 0
    for batch in typed():
        for position, found in types.items():
            found.add(batch[position].type)
        if context.in_batches:
            gather_evidence(batch)
            continue
        held.append(batch)
        rows += len(batch[0])
        size += sum(batch[position].get_total_buffer_size() for position in texts)
        check_dense(context.limits, rows, len(names))
        context.limits.check("max_memory_bytes", size, "bytes of texts and lists")
    for batch in respelled(typed()) if context.in_batches and late else ():
        gather_evidence(batch)

    finished = respelled(typed() if context.in_batches else held)
    kinds, first_row = dict.fromkeys(names, kind), 0
    cells = {names[position]: list(found.values()) for position, found in evidence.items()}
    for group in ([part] for part in _slices(finished)) if context.in_batches else [list(finished)]:
        columns = {
            name: join_chunks([batch[p] for batch in group], decimal, types.get(p, ()))
            for p, name in enumerate(names)
        }
        arrow = arrow_table(columns, kinds)
        yield Table(format, names, arrow, decimal=decimal, first_row=first_row, evidence=cells)
        first_row += len(arrow)


def _slices(batches: Iterable[Batch]) -> Iterator[Batch]:
    for batch in batches:
        for start in range(0, len(batch[0]), TABLE_ROWS):
            yield [column[start : start + TABLE_ROWS] for column in batch]


def _evidence(column: pa.Array, name: str, context: Context) -> dict[object, str]:
    """A cell for each way in which the column's cells bear on how the others are read."""
    feature = context.schema and context.schema.feature(name)
    if not (feature and is_string(column.type)):
        return {}
    words = pc.utf8_trim_whitespace(column).drop_null().unique()
    if feature.type == "numeric":
        return {infer_decimal([word]): word for word in words.to_pylist()}
    if feature.type == "date" and feature.reading and not feature.reading.date_order:
        meanings = ((word, date_readings(word)) for word in words.to_pylist())
        return {(*found, len({*found.values()}), w.count(".") > 1): w for w, found in meanings}
    return {"+": "+"} if pc.index(words, "+").as_py() >= 0 else {}


def join_chunks(
    chunks: Collection[pa.Array], decimal: str | None = None, others: Iterable[pa.DataType] = ()
) -> pa.ChunkedArray:
    """One column, of the narrowest type that holds every chunk, and the types `others`."""
    kinds = {*others, *(chunk.type for chunk in chunks)} - {pa.null()}
    kind = _common_type(kinds) if len(kinds) > 1 else next(iter(kinds), pa.null())
    if is_string(kind):
        return pa.chunked_array(_as_strings(chunk, decimal) for chunk in chunks)
    if kind == JSON:
        return pa.chunked_array([json_array(python_cells(chunk)) for chunk in chunks])
    if kind == pa.float64() and len(kinds) > 1:
        for exact in (kind, pa.int64(), pa.uint64()):  # a float would round a long id
            with suppress(pa.ArrowInvalid):
                return pa.chunked_array([chunk.cast(exact) for chunk in chunks], exact)
    return pa.chunked_array(
        [c if c.type == kind else c.cast(kind, safe=False) for c in chunks], kind
    )


def _spelled_numbers(column: pa.Array, decimal: str | None, *, with_nulls: bool) -> pa.Array:
    """Strings as numbers, if all are written plainly; otherwise the column as it is."""
    if not is_string(column.type):
        return column
    strings = column
    if decimal == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return column
        strings = pc.replace_substring(column, ",", ".")
    strings = pc.utf8_trim_whitespace(strings)
    is_null = pc.is_in(pc.ascii_lower(strings), _MISSING) if with_nulls else pc.equal(strings, "")
    try:
        return pc.if_else(is_null, None, strings).cast(pa.float64())
    except pa.ArrowInvalid:
        return column


def cell_text(cell: object, decimal: str | None) -> str | None:
    """A typed value among texts. A number is so spelled that it cannot be misread."""
    if not isinstance(cell, float):
        return None if cell is None else as_text(cell)
    text = as_text(cell).replace(".", decimal or ".")
    return text + "0" if is_ambiguous(text) else text


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def spells_codes(column: pa.Array) -> bool:
    """Whether a number would lose something: the zeros of 007, or the end of a long id."""
    return is_string(column.type) and pc.any(pc.match_substring_regex(column, CODE)).as_py()


def _common_type(kinds: Collection[pa.DataType]) -> pa.DataType:
    if all(map(is_number, kinds)):
        return pa.float64()
    schemas = [pa.schema({"column": kind}) for kind in kinds]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return JSON if any(map(is_nested, kinds)) else pa.large_string()


def _as_strings(chunk: pa.Array, decimal: str | None) -> pa.Array:
    if pa.types.is_floating(chunk.type):
        return pa.array([cell_text(x, decimal) for x in chunk.to_pylist()], pa.large_string())
    return chunk.cast(pa.large_string())


# Cells that arrive as Python values, from a workbook or JSON

BATCH_CELLS = 1 << 18
FEWEST_BATCH_ROWS = 100
MOST_BATCH_ROWS = 2_000
"""A cell may be a long vector."""

_NUMBERS = {int, float}


def python_batches(
    rows: Iterable[Sequence[object]], width: int, decimal: str | None
) -> Iterator[Batch]:
    remaining = iter(rows)
    size = min(max(FEWEST_BATCH_ROWS, BATCH_CELLS // max(1, width)), MOST_BATCH_ROWS)
    while batch := list(islice(remaining, size)):
        yield [to_array(cells, decimal) for cells in zip(*batch, strict=True)]


def to_array(cells: Sequence[object], decimal: str | None = None) -> pa.Array:
    types = cell_types(cells)
    lists = (cell for cell in cells if isinstance(cell, list))
    values = cell_types(chain.from_iterable(lists)) if types == {list} else types
    if values <= _NUMBERS or values in ({bool}, {str}):
        with suppress(OverflowError, pa.ArrowInvalid):  # as text, long integers keep their digits
            return pa.array(cells)
    if types & {list, dict}:
        return json_array(cells)
    return pa.array([cell_text(cell, decimal) for cell in cells], pa.large_string())


def cell_types(cells: Iterable[object]) -> set[type]:
    return set(map(type, cells)) - {NoneType}


# The decimal mark of a file as a whole, told from its first rows

SAMPLE_CELLS = 5_000


def find_decimal(
    names: Sequence[str],
    rows: Sequence[Sequence[object]],
    context: Context,
    *,
    doubt_points: bool = False,
) -> str | None:
    """With `doubt_points`, as between semicolons, 1.234 alone is not taken for a fraction."""
    options = context.options
    if options.decimal:
        return options.decimal
    not_numbers = {*options.label_columns, *options.ignore_columns}
    unstated = None if context.schema else "numeric"
    sample = rows[: 1 + SAMPLE_CELLS // len(names)]
    columns = {
        name: [cell.strip() if isinstance(cell, str) else "" for cell in cells]
        for name, cells in zip(names, zip_longest(*sample), strict=False)
        if name not in not_numbers and (declared_type(name, context) or unstated) == "numeric"
    }
    decimal = infer_decimal({cell for cells in columns.values() for cell in cells})
    if decimal is None and doubt_points:
        for name, cells in columns.items():
            unclear = [row for row, cell in enumerate(cells) if "." in cell and is_ambiguous(cell)]
            if unclear and not infer_decimal(cells):
                problem = 'may hold decimals or thousands. Set `decimal` to "." or ",".'
                raise cell_error(unclear[0], name, cells[unclear[0]], problem)
    return decimal


def shows_decimal_commas(table: Table, sample: Sequence[Sequence[str]], context: Context) -> bool:
    """Whether rows further down settle on a comma what the first rows left open."""
    witnesses = [""] * len(table.names)
    for position, column in table.arrays.items():
        if is_string(column.type):
            numbers = column.filter(pc.match_substring_regex(column, r"^\W*[0-9.]*,[0-9]+\W*$"))
            texts = numbers.unique()[:SAMPLE_CELLS].to_pylist()
            texts += (t for t in table.evidence.get(table.names[position], ()) if "," in t)
            witnesses[position] = next((t for t in texts if not is_ambiguous(t.strip())), "")
    return any(witnesses) and find_decimal(table.names, [witnesses, *sample], context) == ","
