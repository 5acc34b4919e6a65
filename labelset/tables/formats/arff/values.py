"""The cells of ARFF rows become numbers, and then the columns of their attributes."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from core.arrays import Floats
from labelset.messages import OUT_OF_RANGE, cell_error, listing
from labelset.tables.columns.plan import declared_type, treatments
from labelset.tables.context import Context
from labelset.tables.formats.arff.header import Attribute
from labelset.tables.formats.arff.rows import Cells
from labelset.tables.spelling import FLOAT32_OVERFLOW, parse_number, unquote
from labelset.tables.table import TextKind

_JAVA_FIELD = re.compile(r"'([^']*)'|([a-zA-Z])\2*")
_DIRECTIVES = {"yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j"}
_DIRECTIVES |= {"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "EEEE": "%A"}
_DIRECTIVES |= {"E": "%a", "Z": "%z", "X": "%z"}


class Values:
    """Turns cells into numbers. A text becomes its place among the values of its attribute.

    A cell that a sparse row omits is thus 0 in every column: the number, or the first value.
    """

    def __init__(self, attributes: Sequence[Attribute], context: Context) -> None:
        self._attributes = attributes
        self._context = context
        self._rows = self._letters = 0
        self.weights: list[float] = []
        plan = treatments([attribute.name for attribute in attributes], context)
        self._places: dict[int, dict[str, int]] = {}
        for column, (attribute, treatment) in enumerate(zip(attributes, plan, strict=True)):
            if treatment != "skip" and (attribute.kind != "numeric" or treatment == "text"):
                values = attribute.values or ("0" if attribute.kind == "numeric" else "",)
                self._places[column] = {value: place for place, value in enumerate(values)}
        self._is_text = np.isin(np.arange(len(plan)), list(self._places))
        self._is_number = ~self._is_text & (np.array(plan) != "skip")
        # The places of 0 and 1 are the numbers themselves.
        self.text_columns = {c for c in self._places if attributes[c].values != ("0", "1")}

    def read(self, cells: Cells) -> csr_array:
        columns = np.concatenate(cells.row_columns)
        texts = pc.utf8_trim_whitespace(pa.array(cells.texts, pa.large_string()))
        values = np.zeros(len(columns))

        chosen = np.flatnonzero(self._is_number[columns])
        numbers = _plain_numbers(texts.take(chosen))
        if numbers is None:
            chosen = np.flatnonzero(self._is_number[columns] | self._is_text[columns])
        else:
            values[chosen] = numbers
            chosen = np.flatnonzero(self._is_text[columns])

        # The rest are judged once for each pair of a text and a column, in reading order.
        codes = texts.take(chosen).dictionary_encode().indices.to_numpy().astype(np.int64)
        pairs = pa.array(codes * len(self._attributes) + columns[chosen]).dictionary_encode()
        pair_of = pairs.indices.to_numpy()
        firsts = chosen[np.flatnonzero(np.diff(np.maximum.accumulate(pair_of), prepend=-1))]
        rows = self._rows + np.searchsorted(cells.row_ends, firsts, side="right")
        places = zip(firsts.tolist(), rows.tolist(), columns[firsts].tolist(), strict=True)
        meanings = [self._value(cells.texts[i].strip(), row, column) for i, row, column in places]
        values[chosen] = np.array(meanings)[pair_of]

        self._rows += len(cells.row_ends)
        self.weights += cells.weights
        starts = np.array([0, *cells.row_ends], dtype=np.int32)
        return csr_array((values, columns, starts), shape=(len(starts) - 1, len(self._attributes)))

    def texts(self, column: int, places: Floats) -> tuple[pa.Array, TextKind]:
        attribute, words = self._attributes[column], list(self._places[column])
        # A model that took the dates for categories needs them as they are written.
        if (
            attribute.kind == "date"
            and declared_type(attribute.name, self._context) != "categorical"
        ):
            words = [_iso_date(word, attribute.pattern) for word in words]
        codes = pa.array(places, from_pandas=True).cast(pa.int32())
        array = pa.DictionaryArray.from_arrays(codes, pa.array(words, pa.large_string()))
        if attribute.kind == "numeric":
            return array, "loose"
        return array, "flag" if attribute.is_flag else "category"

    def _value(self, text: str, row: int, column: int) -> float:
        if text == "?":
            return np.nan
        attribute, places, word = self._attributes[column], self._places.get(column), unquote(text)
        if attribute.kind == "numeric":
            number = np.nan if word.lower() == "nan" else parse_number(word, ".")
            if number is None:
                problem = "is not a number. Correct it, or write ? if it is unknown."
                raise cell_error(row, attribute.name, word, problem)
            if abs(number) >= FLOAT32_OVERFLOW:
                raise cell_error(row, attribute.name, word, OUT_OF_RANGE)
        if places is None:
            return number or 0.0
        if word not in places:
            if attribute.kind == "nominal":
                problem = f"is not among the declared values, {listing(places)}. Declare it."
                raise cell_error(row, attribute.name, word, problem)
            self._letters += 200 + len(word)  # what Python spends on a string in a dictionary
            self._context.limits.check("max_memory_bytes", self._letters, "bytes of texts")
        return places.setdefault(word, len(places))


def _plain_numbers(texts: pa.Array) -> Floats | None:
    """None unless each is ?, or is written plainly and fits single precision."""
    try:
        floats = pc.if_else(pc.equal(texts, "?"), None, texts).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    numbers: Floats = floats.to_numpy(zero_copy_only=False)
    return None if (np.abs(numbers) >= FLOAT32_OVERFLOW).any() else numbers


def _iso_date(text: str, java_pattern: str) -> str:
    """Text that does not fit the pattern is left for the reader of any date to judge."""

    def directive(field: re.Match[str]) -> str:
        return _DIRECTIVES.get(field[0], _DIRECTIVES.get(field[2], field[1] or ""))

    try:
        moment = datetime.strptime(text, _JAVA_FIELD.sub(directive, java_pattern))
    except (ValueError, re.error):
        return text
    return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat() if text else text
