"""The columns of a table, each read as the feature that it is, become a frame."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate

import numpy as np
import pyarrow as pa
from scipy.sparse import csc_array, csr_array, hstack

from core.arrays import Floats, Floats32, Ints
from core.features.unicode import simplify
from core.frame import Column, Frame, Numbers
from labelset.errors import InvalidDataError
from labelset.messages import OUT_OF_RANGE, cell_error, listing, show
from labelset.tables.cells import find_category, read_cells, unseen_warning
from labelset.tables.context import THREADS, CellError, Context, check_dense, check_sparse
from labelset.tables.dates import format_duration
from labelset.tables.schema import Reading, Schema
from labelset.tables.spelling import (
    CURRENCIES,
    FLAGS,
    FLOAT32_OVERFLOW,
    MISSING,
    MISSING_NUMBER,
    category_name,
    infer_decimal,
    is_ambiguous,
    parse_number,
)
from labelset.tables.table import Table, TextColumn, is_list, is_number

_NEW_FEATURE = (
    "Correct it, leave the cell empty, or set `feature_types=categorical` for the column."
)
_KNOWN_FEATURE = "The model was trained on numbers here: correct it, or leave the cell empty."


class ColumnReader:
    """Gives the cells of `rows` only, while its errors count the rows of the whole table."""

    def __init__(self, table: Table, rows: Ints, context: Context) -> None:
        self.table = table
        self.rows = rows
        self.context = context
        self.kept = np.zeros(len(table), np.bool_)
        self.kept[rows] = True
        # Inference and then reading ask for the same columns.
        self._texts: dict[int, TextColumn] = {}
        self._parsed: dict[int, Floats] = {}

    def text(self, position: int) -> TextColumn:
        if position not in self._texts:
            self._texts[position] = self.table.text(position, self.kept)
        return self._texts[position]

    def numbers(self, position: int, advice: str | None = None) -> Floats:
        table, context = self.table, self.context
        if table.is_numeric(position):
            numbers = table.numbers(position)
            return numbers if len(self.rows) == len(table) else numbers[self.rows]
        if table.is_duration(position):
            context.warn(
                f"Column {show(table.names[position])} holds durations where the model learned "
                f"plain numbers, so they are read as counts of {table.arrays[position].type.unit}."
            )
        if position not in self._parsed:
            advice = advice or (_KNOWN_FEATURE if context.schema else _NEW_FEATURE)
            numbers = read_numbers(self.text(position), table.decimal, advice, context)
            self._parsed[position] = numbers[self.rows]
        return self._parsed[position]

    def codes(self, position: int, categories: tuple[str, ...]) -> Floats:
        return read_categories(self.text(position), categories, self.context)[self.rows]

    def typed(self, position: int, reading: Reading) -> Column:
        table, name = self.table, self.table.names[position]
        if reading.kind == "duration" and table.is_duration(position):
            return Numbers(table.numbers(position)[self.rows])
        if reading.kind == "precise" and not table.is_nested(position):
            return Numbers(self.numbers(position))
        check_dense(self.context.limits, len(self.rows), reading.size or 1)
        cells, codes = self.cells(position)
        with self.placing_errors(position):
            return read_cells(name, reading, cells, self.context, table.evidence.get(name, ()))[
                codes
            ]

    def cells(self, position: int) -> tuple[Sequence[object], Ints]:
        """The distinct texts or the nested cells, with None if missing, and each row's place."""
        if not self.table.is_nested(position):
            column = self.text(position)
            present = column.counts.keys() - missing_words(column)
            cells = [word if word in present else None for word in column.words]
            return [*cells, None], column.codes[self.rows]
        array = self.table.arrays[position]
        if is_list(array.type) and is_number(array.type.value_type):
            # Views of Arrow's memory, where lists of Python floats would take eight times as much.
            return list(array.to_numpy()[self.rows]), np.arange(len(self.rows))
        objects = self.table.objects(position) or []
        return [objects[row] for row in self.rows.tolist()], np.arange(len(self.rows))

    def strings(self, position: int) -> list[str]:
        """Each cell as text that reads back to the same value."""
        if self.table.is_duration(position):
            seconds = self.table.numbers(position)[self.rows].tolist()
            return ["" if np.isnan(cell) else format_duration(cell) for cell in seconds]
        column = self.text(position)
        cells = [*column.words, ""]
        return [cells[code] for code in column.codes[self.rows].tolist()]

    @contextmanager
    def placing_errors(self, position: int) -> Iterator[None]:
        """Turn a fault in one of `cells` into one that names its row."""
        try:
            yield
        except CellError as error:
            cells, codes = self.cells(position)
            cell, row = cells[error.index], int(np.argmax(codes == error.index))
            cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
            raise self.error(row, position, cell, error.problem) from None

    def error(self, row: int, position: int, cell: object, problem: str) -> InvalidDataError:
        """`row` is a place in `rows`."""
        in_file = self.table.first_row + int(self.rows[row])
        return cell_error(in_file, self.table.names[position], cell, problem)


# Text as numbers or as categories. Each distinct word is judged once.

_LONGEST_MISSING = max(map(len, MISSING))


def missing_words(column: TextColumn) -> set[str]:
    """The words that stand for a missing cell."""
    if not column.is_loose:
        return set()
    found = {w for w in column.counts if len(w) <= _LONGEST_MISSING and w.lower() in MISSING}
    return found - {"-"} if "+" in column.counts or "+" in column.evidence else found


def distinct_share(column: TextColumn) -> float:
    """Distinct words for each row that has one."""
    missing = missing_words(column)
    rows = sum(column.counts.values()) - sum(column.counts[word] for word in missing)
    return (len(column.counts) - len(missing)) / max(1, rows)


def read_numbers(column: TextColumn, usual: str | None, advice: str, context: Context) -> Floats:
    """Each row's number, by the decimal mark that is given, evident or `usual` in the file."""
    present = [word for word in column.counts if word.lower() not in MISSING_NUMBER]
    decimal = context.options.decimal or infer_decimal([*present, *column.evidence]) or usual
    if decimal is None and (unclear := [w for w in present if "," in w and is_ambiguous(w)]):
        raise column.error(unclear, 'may hold decimals or thousands. Set `decimal` to "," or ".".')

    parsed = {word: parse_number(word, decimal or ".") for word in present}
    numbers = {word: number for word, number in parsed.items() if number is not None}
    if set(numbers.values()) <= {0, 1}:
        numbers |= {word: FLAGS[word.lower()] for word in present if word.lower() in FLAGS}
    if stray := [word for word in present if word not in numbers]:
        raise column.error(stray, f"is not a number. {advice}")
    if huge := [word for word, number in numbers.items() if abs(number) >= FLOAT32_OVERFLOW]:
        raise column.error(huge, OUT_OF_RANGE)
    letters = "".join(present)
    if len(signs := [sign for sign in CURRENCIES if sign in letters]) > 1:
        context.warn(
            f"Column {show(column.name)} mixes currencies ({listing(signs)}), whose amounts are "
            "read as if they were one. Convert them, or give the currency a column of its own."
        )
    return column.translate(numbers)


def find_categories(column: TextColumn, context: Context) -> tuple[str, ...]:
    """NA may be North America, or Namibia, so it is missing only if nothing says it is text."""
    missing = missing_words(column)
    doubtful = sorted(word for word in missing if word.lower() == "na")
    if column.kind == "string" or column.name in context.options.feature_types:
        missing = missing.difference(doubtful)
    elif doubtful:
        context.warn(
            f"{show(doubtful[0])} in column {show(column.name)} is read as missing. If it is a "
            "category, set `feature_types=categorical` for the column."
        )
    categories = sorted({category_name(word) for word in column.counts if word not in missing})

    spellings = defaultdict(list)
    for category in categories:
        spellings[simplify(category).casefold()].append(category)
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        context.warn(
            f"Column {show(column.name)} has categories that differ only in letter case or form, "
            f"such as {listing(alike)}. They are kept apart; if they are one, spell them alike."
        )
    return tuple(categories)


def read_categories(column: TextColumn, categories: tuple[str, ...], context: Context) -> Floats:
    """Each row's place among the categories; NaN where it has none."""
    found = {word: find_category(word, categories) for word in column.counts}
    missing = missing_words(column)
    if unseen := [word for word, place in found.items() if place is None and word not in missing]:
        context.warn(unseen_warning(column.name, unseen))
    return column.translate({word: place for word, place in found.items() if place is not None})


# The frame

BATCH_CELLS = 1 << 18


def build_frame(reader: ColumnReader, schema: Schema) -> Frame:
    table = reader.table
    positions = [table.positions[name] for name in schema.positions]
    typed = {place: reader.typed(positions[place], how) for place, how in schema.typed.items()}
    for place, column in typed.items():
        if isinstance(column, Numbers):
            check_range(reader, positions[place], column.values)

    # Plain numbers are copied in bulk, the rest column by column.
    def is_plain(position: int) -> bool:
        if table.sparse is not None:
            return position not in table.arrays
        kind = table.arrays[position].type
        return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))

    special = {*schema.categorical, *typed}
    plain = {place: p for place, p in enumerate(positions) if place not in special and is_plain(p)}

    def others() -> Iterator[tuple[int, Floats]]:
        for place, position in enumerate(positions):
            if place in typed:
                yield place, np.zeros(len(reader.rows))
            elif (categories := schema.features[place].categories) is not None:
                yield place, reader.codes(position, categories)
            elif place not in plain:
                yield place, reader.numbers(position)

    if table.sparse is not None:
        return Frame(_sparse(reader, table.sparse, positions, others()), typed)
    return Frame(_dense(reader, plain, len(positions), others()), typed)


def _dense(
    reader: ColumnReader, plain: Mapping[int, int], width: int, others: Iterable[tuple[int, Floats]]
) -> Floats32:
    check_dense(reader.context.limits, len(reader.rows), width)
    values = np.empty((len(reader.rows), width), np.float32)
    places, numbers = list(plain), reader.table.arrow.select(list(plain.values()))
    are_adjacent = bool(places) and places[-1] - places[0] == len(places) - 1
    chosen = slice(places[0], places[-1] + 1) if are_adjacent else np.array(places, np.intp)

    def copy(batch: pa.RecordBatch, read: int) -> None:
        kept, written = reader.kept[read : read + len(batch)], reader.rows.searchsorted(read)
        block = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        with np.errstate(over="ignore"):
            block = (block if kept.all() else block[kept]).astype(np.float32, copy=False)
        if (is_infinite := np.isinf(block)).any():
            position = plain[places[is_infinite.any(axis=0).argmax()]]
            check_range(reader, position, reader.numbers(position))
        values[written : written + len(block), chosen] = block

    batches = numbers.to_batches(max(256, BATCH_CELLS // width)) if plain else []
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(copy, batches, accumulate(map(len, batches), initial=0)))
    for place, column in others:
        values[:, place] = column
    return values


def _sparse(
    reader: ColumnReader,
    cells: csc_array,
    positions: list[int],
    others: Iterable[tuple[int, Floats]],
) -> csr_array:
    """An omitted cell of text may translate to anything, so such columns are appended anew."""
    blocks = [cells if len(reader.rows) == cells.shape[0] else cells[reader.rows]]
    stored, columns = cells.nnz, list(positions)
    for place, numbers in others:
        columns[place] = cells.shape[1] + len(blocks) - 1
        blocks.append(csc_array(numbers.astype(np.float32)[:, np.newaxis]))
        stored += blocks[-1].nnz
        check_sparse(reader.context.limits, len(reader.rows), stored)
    matrix = csr_array(hstack(blocks, format="csc")[:, columns]).astype(np.float32, copy=False)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def check_range(reader: ColumnReader, position: int, numbers: Floats) -> None:
    if (huge := np.abs(numbers) >= FLOAT32_OVERFLOW).any():
        row = int(huge.argmax())
        raise reader.error(row, position, float(numbers[row]), OUT_OF_RANGE)
