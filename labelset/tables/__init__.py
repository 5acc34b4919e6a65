"""Rows as users bring them, read into one `ParsedRows`.

Tables are imported late, so that a process that only predicts from JSON never loads Arrow.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from core.frame import Frame
from labelset.errors import InvalidDataError
from labelset.limits import Limits
from labelset.messages import show
from labelset.tables.body import BodyRows, body_options, dense_frame
from labelset.tables.context import Context, FileOptions, Purpose
from labelset.tables.json_text import parse_json
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import Schema

__all__ = ["FileOptions", "Purpose", "parse_json", "read_file", "read_rows"]


def read_file(
    path: Path,
    options: FileOptions,
    limits: Limits,
    purpose: Purpose,
    schema: Schema | None = None,
) -> ParsedRows:
    """Read a file of any supported format. Except in training, `schema` is the model's."""
    from labelset.tables.assembly import assemble, table_labels
    from labelset.tables.formats.detection import file_table

    context = Context(options, limits, purpose, schema)
    table = file_table(path, context)
    return assemble(table, None if purpose == "predict" else table_labels(table, context), context)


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
