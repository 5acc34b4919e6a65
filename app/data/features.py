"""From the columns of a table to the matrix of features."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, hstack

from app.data import text_columns
from app.data.context import Context, check_sparse
from app.data.dataset import Feature, LeftOut, Schema
from app.data.table import Table, TextColumn
from app.errors import InvalidDataError
from app.messages import count, listing, suggestion
from core.arrays import row_blocks

_CACHED_CELLS = 1 << 16

Meanings = dict[str, float]


@dataclass
class Selection:
    """The columns that become features, and what the words of the text columns stand for."""

    features: list[Feature] = field(default_factory=list)
    meanings: dict[str, Meanings] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)


def infer_features(
    table: Table, label_columns: Collection[str], kept: NDArray[np.bool_], context: Context
) -> Selection:
    selection = Selection()
    ignored = set(context.options.ignore_columns)
    for position, name in enumerate(table.names):
        if name in label_columns:
            continue
        if name in ignored:
            selection.left_out.append(LeftOut(name, "it is named in ignore_columns"))
        elif position in table.vocabularies or context.required_type(name) == "categorical":
            _infer_from_text(table.text(position, kept), table.decimal, selection, context)
        else:
            selection.features.append(Feature(name))

    for reason in dict.fromkeys(column.reason for column in selection.left_out):
        names = [c.column for c in selection.left_out if c.reason == reason]
        if not ignored.issuperset(names):
            context.warn(f"Left out, as {reason}: {listing(names)}.")
    if not selection.features:
        unused = [column.column for column in selection.left_out]
        raise InvalidDataError(
            "There is no feature to learn from. Add a column besides the labels."
            + (f" Left out: {listing(unused)}; feature_types keeps a column." if unused else "")
        )
    context.limits.check("max_features", len(selection.features), "features")
    return selection


def _infer_from_text(
    column: TextColumn, decimal: str | None, selection: Selection, context: Context
) -> None:
    name = column.name
    if name.startswith(text_columns.UNNAMED) and not any(column.counts):
        return  # the margin of a spreadsheet
    required = context.required_type(name)
    numeric = required == "numeric" if required else text_columns.looks_numeric(column)
    if column.kind == "nested":
        selection.left_out.append(LeftOut(name, "its cells are not single numbers or texts"))
    elif not required and text_columns.is_identifier(column, numeric=numeric):
        selection.left_out.append(LeftOut(name, "it is an identifier, new in nearly every row"))
    elif numeric:
        advice = "Correct it, leave the cell empty, or make the column categorical (feature_types)."
        selection.features.append(Feature(name))
        selection.meanings[name] = text_columns.read_numbers(
            column, context.options.decimal, decimal, advice
        )
    else:
        categories = text_columns.find_categories(column)
        selection.features.append(Feature(name, categories))
        selection.meanings[name], _ = text_columns.read_categories(column, categories)


def match_features(
    table: Table, schema: Schema, kept: NDArray[np.bool_], context: Context
) -> Selection:
    selection = Selection(list(schema.features))
    unseen = {}
    for feature in schema.features:
        name, position = feature.name, table.positions[feature.name]
        if feature.categories is not None:
            selection.meanings[name], unseen[name] = text_columns.read_categories(
                table.text(position, kept), feature.categories
            )
        elif position in table.vocabularies:
            advice = "The model was trained on numbers here: correct it, or leave the cell empty."
            selection.meanings[name] = text_columns.read_numbers(
                table.text(position, kept), context.options.decimal, table.decimal, advice
            )
    context.warnings.extend(text_columns.unseen_warnings(unseen))
    return selection


def require_features(schema: Schema, names: Sequence[str], source: str) -> None:
    present = set(names)
    if missing := [name for name in schema.positions if name not in present]:
        others = (name for name in names if name not in schema.positions)
        raise InvalidDataError(
            f"{source} lacks {count(len(missing), 'feature')} of the model: {listing(missing)}. "
            f"Features are matched by name.{suggestion(missing[0], others)}"
        )


def feature_matrix(
    table: Table, selection: Selection, kept: NDArray[np.bool_], context: Context
) -> NDArray[np.float32] | csr_array:
    """Spoils the table: a dense matrix takes over its memory."""
    columns = [table.positions[feature.name] for feature in selection.features]
    translations = (
        (place, table.text(columns[place]).translate(selection.meanings[feature.name]))
        for place, feature in enumerate(selection.features)
        if feature.name in selection.meanings
    )
    if isinstance(table.cells, np.ndarray):
        cells = np.require(table.cells, requirements=("C_CONTIGUOUS", "WRITEABLE"))
        for place, numbers in translations:
            cells[:, columns[place]] = numbers
        return _pack(cells, kept, columns)

    # An omitted cell may translate to anything, so such columns are rebuilt and appended.
    blocks, stored = [table.cells], table.cells.nnz
    for place, numbers in translations:
        columns[place] = len(table.names) + len(blocks) - 1
        blocks.append(csc_array(numbers[:, np.newaxis]))
        stored += blocks[-1].nnz
        check_sparse(context.limits, len(table), stored)
    matrix = csr_array(hstack(blocks, format="csc")[:, columns])[np.flatnonzero(kept)]
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def _pack(
    cells: NDArray[np.float32], kept: NDArray[np.bool_], columns: list[int]
) -> NDArray[np.float32]:
    """Move the chosen cells to the front. No row lands on one that is still to be read."""
    n_rows, width = np.count_nonzero(kept), len(columns)
    packed, done = cells.reshape(-1)[: n_rows * width].reshape(n_rows, width), 0
    are_adjacent = columns == list(range(columns[0], columns[0] + width))
    chosen = slice(columns[0], columns[0] + width) if are_adjacent else np.array(columns)
    for rows in row_blocks(cells, _CACHED_CELLS):
        block = cells[rows, chosen] if kept[rows].all() else cells[rows, chosen][kept[rows]]
        packed[done : done + len(block)] = block
        done += len(block)
    return packed
