"""ARFF, dense or sparse, with the label conventions of MEKA and Mulan."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, vstack

from app.data.assembly import NO_ROWS
from app.data.columns import plain_numbers
from app.data.context import Context, check_dense, check_sparse, check_words
from app.data.dataset import Dataset
from app.data.formats.arff_header import Attribute, meka_labels, read_header, without_comments
from app.data.formats.arff_rows import Cells, cut_rows
from app.data.formats.text_file import TextFile
from app.data.header import treatments
from app.data.spelling import FLOAT32_OVERFLOW, parse_number, unquote
from app.data.table import Table, TextKind, Vocabulary
from app.data.tabular import check_columns, to_dataset
from app.errors import InvalidDataError
from app.messages import OUT_OF_RANGE, cell_error, listing


def read_arff(file: TextFile, context: Context) -> Dataset:
    lines = without_comments(file.lines())
    relation, attributes = read_header(lines, context)
    names = [attribute.name for attribute in attributes]
    labels = context.options.label_columns or _own_labels(relation, attributes, context)
    # ARFF has one decimal mark, whatever the request says.
    context = context.with_options(replace(context.options, label_columns=labels, decimal="."))
    check_columns(names, context)

    first = next(lines, None)
    if first is None:
        raise InvalidDataError(NO_ROWS)
    values = _Values(attributes, context)
    blocks = map(values.read, cut_rows(chain([first], lines), len(names)))
    stack = _stack_sparse if first[1].startswith("{") else _stack_dense
    cells = stack(blocks, len(names), context)
    return to_dataset(Table("arff", names, cells, values.vocabularies(), "."), context)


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


def _stack_sparse(blocks: Iterable[csr_array], width: int, context: Context) -> csc_array:
    gathered, rows, stored = [], 0, 0
    for block in blocks:
        block.eliminate_zeros()
        rows, stored = rows + block.shape[0], stored + block.nnz
        check_sparse(context.limits, rows, stored)
        gathered.append(block)
    return csc_array(vstack(gathered, format="csr"))


def _stack_dense(blocks: Iterable[csr_array], width: int, context: Context) -> NDArray[np.float32]:
    buffer, rows = bytearray(), 0
    for block in blocks:
        rows += block.shape[0]
        check_dense(context.limits, rows, width)
        buffer += block.toarray().tobytes()
    return np.frombuffer(buffer, dtype=np.float32).reshape(rows, width)


class _Values:
    """Turns cells into numbers. A text becomes its place among the values of its attribute.

    A cell that a sparse row omits is thus 0 in every column: the number, or the first value.
    """

    def __init__(self, attributes: Sequence[Attribute], context: Context) -> None:
        self._attributes = attributes
        self._context = context
        self._rows = self._words = self._letters = 0
        plan = treatments([attribute.name for attribute in attributes], context)
        self._places: dict[int, dict[str, int]] = {}
        for column, (attribute, treatment) in enumerate(zip(attributes, plan, strict=True)):
            if treatment != "skip" and (attribute.kind != "numeric" or treatment == "text"):
                values = attribute.values or ("0" if attribute.kind == "numeric" else "",)
                self._places[column] = {value: place for place, value in enumerate(values)}
        self._is_text = np.isin(np.arange(len(plan)), list(self._places))
        self._is_number = ~self._is_text & (np.array(plan) != "skip")

    def read(self, cells: Cells) -> csr_array:
        columns = np.concatenate(cells.row_columns)
        texts = pc.utf8_trim_whitespace(pa.array(cells.texts, pa.large_string()))
        values = np.zeros(len(columns), dtype=np.float32)

        chosen = np.flatnonzero(self._is_number[columns])
        plain = texts.take(chosen)
        numbers = plain_numbers(pc.if_else(pc.equal(plain, "?"), None, plain))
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
        values[chosen] = np.array(meanings, dtype=np.float32)[pair_of]

        self._rows += len(cells.row_ends)
        starts = np.array([0, *cells.row_ends], dtype=np.int32)
        return csr_array((values, columns, starts), shape=(len(starts) - 1, len(self._attributes)))

    def vocabularies(self) -> dict[int, Vocabulary]:
        return {
            column: Vocabulary(list(places), _text_kind(self._attributes[column]))
            for column, places in self._places.items()
            if self._attributes[column].values != ("0", "1")  # these places are the numbers
        }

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
            self._words, self._letters = self._words + 1, self._letters + len(word)
            check_words(self._context.limits, self._words, self._letters)
        return places.setdefault(word, len(places))


def _text_kind(attribute: Attribute) -> TextKind:
    if attribute.kind == "numeric":
        return "loose"
    return "flag" if attribute.is_flag else "category"
