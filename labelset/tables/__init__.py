"""Rows as users bring them, read into one `ParsedRows`.

Tables are imported late, so that a process that only predicts from JSON never loads Arrow.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from core.frame import Frame
from labelset.errors import InvalidDataError
from labelset.limits import Limits
from labelset.messages import show
from labelset.options import FileOptions
from labelset.tables.body import BodyRows, body_options, dense_frame
from labelset.tables.context import Context, Purpose
from labelset.tables.json_text import parse_json
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import Schema

if TYPE_CHECKING:
    import pyarrow

__all__ = [
    "FileOptions",
    "Purpose",
    "parse_json",
    "read_batches",
    "read_file",
    "read_rows",
    "read_table",
]


def read_file(
    path: Path,
    options: FileOptions,
    limits: Limits,
    purpose: Purpose,
    schema: Schema | None = None,
) -> ParsedRows:
    """Read a file of any supported format. Except in training, `schema` is the model's."""
    from labelset.tables.assembly import parse_table
    from labelset.tables.formats.detection import file_table

    context = Context(options, limits, purpose, schema)
    return parse_table(file_table(path, context), context)


def read_batches(
    path: Path, options: FileOptions, limits: Limits, schema: Schema
) -> Iterator[ParsedRows]:
    """A file's rows to predict, a few thousand at a time, with the values that `read_file` gives.

    CSV, JSON Lines and Parquet may have any number of rows, and need no more memory for more.
    Each kind of warning comes once, with the first batch that calls for it.
    """
    from labelset.tables.assembly import parse_table
    from labelset.tables.formats.detection import file_tables

    context, said = Context(options, limits, "predict", schema, in_batches=True), set[str]()
    for table in file_tables(path, context):
        rows = parse_table(table, context)
        kinds = {warning.partition(": '")[0]: warning for warning in context.warnings}
        rows.warnings = tuple(warning for kind, warning in kinds.items() if kind not in said)
        said.update(kinds)
        context.warnings.clear()
        yield rows


def read_table(
    table: "pyarrow.Table",
    options: FileOptions,
    limits: Limits,
    purpose: Purpose,
    schema: Schema | None = None,
) -> ParsedRows:
    """Read an Arrow table, as if it were a Parquet file."""
    from labelset.tables.assembly import parse_table
    from labelset.tables.formats.detection import memory_table

    context = Context(options, limits, purpose, schema)
    return parse_table(memory_table(table, context), context)


def read_rows(
    body: Mapping[str, Any], limits: Limits, purpose: Purpose, schema: Schema | None = None
) -> ParsedRows:
    """Read a body from `parse_json`. Except in training, `schema` is the model's."""
    if not isinstance(body, dict | Mapping):  # dict first, as it is the quicker test
        raise InvalidDataError(f"The body is {show(body)}. Send an object with features.")
    rows, context = BodyRows.of(body, limits), Context(body_options(body), limits, purpose, schema)
    if purpose == "predict" and schema and (schema.is_plain or not rows.are_sparse):
        frame = (
            Frame(rows.sparse(context)[1])
            if rows.are_sparse
            else dense_frame(rows, schema, context)
        )
        return ParsedRows(schema, frame, None, "json", tuple(context.warnings))

    from labelset.tables.assembly import assemble
    from labelset.tables.formats.json import body_table
    from labelset.tables.labels.reading import from_body

    table = body_table(rows, context)
    labels = None if purpose == "predict" else from_body(body, table, context)
    return assemble(table, labels, context)
