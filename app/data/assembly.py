"""The last step of every reader: a table and its labels become a dataset."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from app.data.context import Context
from app.data.dataset import Dataset, Schema
from app.data.diagnostics import training_warnings
from app.data.features import feature_matrix, infer_features, match_features
from app.data.labels.base import Labels, align
from app.data.table import Table
from app.errors import InvalidDataError
from app.messages import count, listing
from core.frame import Frame

NO_ROWS = "The data has no rows. Send at least one."


def assemble(
    table: Table, labels: Labels | None, context: Context, label_columns: Collection[str] = ()
) -> Dataset:
    if not len(table):
        raise InvalidDataError(NO_ROWS)
    kept = np.ones(len(table), dtype=np.bool_) if labels is None else _known_rows(labels, context)

    if context.schema is None:
        selection = infer_features(table, label_columns, kept, context)
        label_names = labels.names if labels else ()
    else:
        selection = match_features(table, context.schema, kept, context)
        labels = labels and align(labels, context.schema, context)
        label_names = labels.names if labels else context.schema.labels

    schema = Schema(tuple(selection.features), label_names)
    identifiers = {name: _copy(table, name, kept) for name in context.options.keep_columns}
    values = feature_matrix(table, selection, kept, context)
    on = labels.on.compress(kept, axis=0) if labels else None
    if context.purpose == "train" and on is not None:
        context.warnings.extend(training_warnings(schema, values, on))
    return Dataset(
        schema,
        Frame(values),
        on,
        table.format,
        warnings=tuple(context.warnings),
        columns_left_out=tuple(selection.left_out),
        rows_left_out=int(np.count_nonzero(~kept)),
        identifiers=identifiers,
    )


def assemble_matched(
    values: NDArray[np.float32] | csr_array, schema: Schema, labels: Labels | None, context: Context
) -> Dataset:
    """The same for JSON rows that already stand in the columns of the model."""
    if labels is None:
        return Dataset(schema, Frame(values), None, "json", tuple(context.warnings))
    kept = np.flatnonzero(_known_rows(labels, context))
    labels = align(labels, schema, context)
    return Dataset(
        Schema(schema.features, labels.names),
        Frame(values[kept]),
        labels.on[kept],
        "json",
        warnings=tuple(context.warnings),
        rows_left_out=len(labels.on) - len(kept),
    )


def _known_rows(labels: Labels, context: Context) -> NDArray[np.bool_]:
    if not labels.known.any():
        raise InvalidDataError(
            "No row has all of its labels known. Such data can be predicted; "
            f"to {context.purpose}, fill in the labels."
        )
    if not labels.names and context.schema is None:
        raise InvalidDataError("No row has any label, so there is nothing to learn. Add labels.")
    if unknown := (np.flatnonzero(~labels.known) + 1).tolist():
        context.warn(
            f"Left out {count(len(unknown), 'row')} with an unknown label: row {listing(unknown)}."
        )
    return labels.known


def _copy(table: Table, name: str, kept: NDArray[np.bool_]) -> list[str]:
    column = table.text(table.positions[name])
    words = [*column.words, ""]
    return [words[code] for code in column.codes[kept].tolist()]
