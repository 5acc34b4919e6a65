"""The columns of a table, each read as the feature that it is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from core.arrays import Floats, Ints
from core.frame import Column, Numbers
from labelset.messages import cell_error, show
from labelset.tables.cells.durations import format_duration
from labelset.tables.cells.errors import CellError
from labelset.tables.cells.typed import read_cells
from labelset.tables.columns import words
from labelset.tables.context import Context, check_dense
from labelset.tables.dataset import Reading
from labelset.tables.table import Table, TextColumn, is_list, is_number

_NEW_FEATURE = "Correct it, leave the cell empty, or make the column categorical (feature_types)."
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
            numbers = words.read_numbers(self.text(position), table.decimal, advice, context)
            self._parsed[position] = numbers[self.rows]
        return self._parsed[position]

    def codes(self, position: int, categories: tuple[str, ...]) -> Floats:
        return words.read_categories(self.text(position), categories, self.context)[self.rows]

    def typed(self, position: int, reading: Reading) -> Column:
        table = self.table
        if reading.kind == "duration" and table.is_duration(position):
            return Numbers(table.numbers(position)[self.rows])
        if reading.kind == "precise" and not table.is_nested(position):
            return Numbers(self.numbers(position))
        check_dense(self.context.limits, len(self.rows), reading.size or 1)
        cells, codes = self.cells(position)
        with self.placing_errors(position):
            return read_cells(table.names[position], reading, cells, self.context)[codes]

    def cells(self, position: int) -> tuple[Sequence[object], Ints]:
        """The distinct texts or the nested cells, with None for gaps, and each row's place."""
        if not self.table.is_nested(position):
            column = self.text(position)
            present = column.counts.keys() - words.gaps(column)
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
            cell, row = cells[error.index], self.rows[np.argmax(codes == error.index)]
            cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
            raise cell_error(int(row), self.table.names[position], cell, error.problem) from None
