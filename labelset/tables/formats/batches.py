"""Batches of Arrow arrays become the typed columns of a table."""

from collections.abc import Callable, Collection, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from labelset.tables.columns.plan import treatments
from labelset.tables.context import Context, check_dense
from labelset.tables.spelling import MISSING_NUMBER, as_text, is_ambiguous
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

_GAPS = pa.array(sorted(MISSING_NUMBER))


def build_table(
    format: str,
    names: Sequence[str],
    batches: Callable[[], Iterable[Batch]],
    context: Context,
    kind: TextKind,
    decimal: str | None = None,
    as_written: Callable[[], Iterable[Batch]] | None = None,
) -> Table:
    """Strings that all spell numbers become numbers, a batch at a time to spare memory.

    If a column proves to be text only later, its first spellings are read again: from
    `as_written`, if `batches` gives some as numbers.
    """
    plan = treatments(names, context)
    chunks: dict[int, list[pa.Array]] = {p: [] for p, use in enumerate(plan) if use != "skip"}
    texts = {position for position in chunks if plan[position] == "text"}
    late, rows, size = [], 0, 0
    for batch in batches():
        check_dense(context.limits, rows + len(batch[0]), len(names))
        for position, held in chunks.items():
            column = batch[position]
            if position not in texts and not (context.is_part and _has_leading_zeros(column)):
                column = _spelled_numbers(column, decimal, with_gaps=plan[position] != "label")
            if position not in texts and not is_number(column.type):
                texts.add(position)
                late += [position] if rows else []
            held.append(column)
            size += column.get_total_buffer_size() if position in texts else 0
        context.limits.check("max_memory_bytes", size, "bytes of texts and lists")
        rows += len(batch[0])

    for index, batch in enumerate((as_written or batches)() if late else ()):
        for position in late:
            chunks[position][index] = batch[position]
    columns = {
        name: join_chunks(chunks[position], decimal) if position in chunks else pa.nulls(rows)
        for position, name in enumerate(names)
    }
    return Table(format, names, arrow_table(columns, dict.fromkeys(names, kind)), decimal=decimal)


def join_chunks(chunks: Collection[pa.Array], decimal: str | None = None) -> pa.ChunkedArray:
    """One column, of the narrowest type that holds every chunk."""
    kinds = {chunk.type for chunk in chunks} - {pa.null()}
    kind = _common_type(kinds) if len(kinds) > 1 else next(iter(kinds), pa.null())
    if is_string(kind):
        return pa.chunked_array(_as_strings(chunk, decimal) for chunk in chunks)
    if kind == JSON:
        return pa.chunked_array([json_array(python_cells(chunk)) for chunk in chunks])
    return pa.chunked_array(
        [c if c.type == kind else c.cast(kind, safe=False) for c in chunks], kind
    )


def _spelled_numbers(column: pa.Array, decimal: str | None, *, with_gaps: bool) -> pa.Array:
    """Strings as numbers, if all are written plainly; otherwise the column as it is."""
    if not is_string(column.type):
        return column
    strings = column
    if decimal == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return column
        strings = pc.replace_substring(column, ",", ".")
    strings = pc.utf8_trim_whitespace(strings)
    is_gap = pc.is_in(pc.ascii_lower(strings), _GAPS) if with_gaps else pc.equal(strings, "")
    try:
        return pc.if_else(is_gap, None, strings).cast(pa.float64())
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


def _has_leading_zeros(column: pa.Array) -> bool:
    return is_string(column.type) and pc.any(pc.match_substring_regex(column, r"^ *0\d")).as_py()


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
