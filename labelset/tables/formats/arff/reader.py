"""An ARFF file becomes a table."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa
from scipy.sparse import csc_array, csr_array, vstack

from core.arrays import Floats
from labelset.errors import InvalidDataError
from labelset.tables.columns.plan import settle_columns
from labelset.tables.context import NO_ROWS, Context, check_dense, check_sparse
from labelset.tables.formats.arff.header import (
    Attribute,
    meka_labels,
    read_header,
    without_comments,
)
from labelset.tables.formats.arff.rows import cut_rows
from labelset.tables.formats.arff.values import Values
from labelset.tables.formats.text_file import TextFile
from labelset.tables.table import ROW_WEIGHT, Table, TextKind, arrow_table


def read_arff(file: TextFile, context: Context) -> Table:
    lines = without_comments(file.lines())
    relation, attributes = read_header(lines, context)
    names = [attribute.name for attribute in attributes]
    labels = context.options.label_columns or _own_labels(relation, attributes, context)
    # ARFF has one decimal mark, whatever the request says.
    context.settle(label_columns=labels, decimal=".")
    settle_columns(names, context)

    first = next(lines, None)
    if first is None:
        raise InvalidDataError(NO_ROWS)
    values = Values(attributes, context)
    blocks = map(values.read, cut_rows(chain([first], lines), len(names)))
    if first[1].startswith("{"):
        sparse = _stack_sparse(blocks, context)
        check_dense(context.limits, sparse.shape[0], len(values.text_columns))
        numbers = {p: [sparse[:, [p]].toarray().ravel()] for p in sorted(values.text_columns)}
    else:
        sparse, numbers = None, _stack_dense(blocks, context)

    columns, kinds = {}, dict[str, TextKind]()
    for position, chunks in numbers.items():
        name = names[position]
        if position in values.text_columns:
            columns[name], kinds[name] = values.texts(position, np.concatenate(chunks))
        else:
            columns[name] = pa.chunked_array(chunks)
    if any(weight != 1 for weight in values.weights):
        names, columns[ROW_WEIGHT] = [*names, ROW_WEIGHT], pa.array(values.weights)
    return Table("arff", names, arrow_table(columns, kinds), sparse, decimal=".")


def _own_labels(relation: str, attributes: list[Attribute], context: Context) -> tuple[str, ...]:
    if context.purpose == "predict":
        return ()
    if context.schema is None:
        return meka_labels(relation, attributes)
    try:
        labels = meka_labels(relation, attributes)
    except InvalidDataError:
        return ()  # the model's own labels are then looked for by name
    return labels if set(labels) >= set(context.schema.labels) else ()


def _stack_sparse(blocks: Iterable[csr_array], context: Context) -> csc_array:
    gathered, rows, stored = [], 0, 0
    for block in blocks:
        block.eliminate_zeros()
        rows, stored = rows + block.shape[0], stored + block.nnz
        check_sparse(context.limits, rows, stored)
        gathered.append(block)
    return csc_array(vstack(gathered, format="csr"))


def _stack_dense(blocks: Iterable[csr_array], context: Context) -> dict[int, list[Floats]]:
    """The chunks of each column."""
    gathered, rows = [], 0
    for block in blocks:
        rows += block.shape[0]
        check_dense(context.limits, rows, block.shape[1])
        gathered.append(block.toarray(order="F").T)
    return dict(enumerate(map(list, zip(*gathered, strict=True))))
