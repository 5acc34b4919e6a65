"""The rows of an ARFF file, cut into cells."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from labelset.messages import count, line_error
from labelset.tables.formats.arff.header import split_cells, split_words
from labelset.tables.spelling import parse_number

BATCH_CELLS = 1 << 18

_WEIGHT = re.compile(r"(?<=[,\s}])\{([^{}'\"]*+)\}$")
_INDEX = re.compile(r"[0-9]{1,9}")
_ENTRY = re.compile(r"\s*+([0-9]{1,9})\s++(\S.*)")
_PLAIN_ENTRIES = re.compile(r"""(?:\s*+[0-9]{1,9}\s++[^\s,"']++\s*+(?:,|$))*+""")


@dataclass
class Cells:
    """The cells that some rows spell out, in reading order and still in their quotes."""

    texts: list[str] = field(default_factory=list)
    row_ends: list[int] = field(default_factory=list)
    row_columns: list[NDArray[np.int32]] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)


def cut_rows(lines: Iterable[tuple[int, str]], width: int) -> Iterator[Cells]:
    every_column = np.arange(width, dtype=np.int32)
    cells = Cells()
    for number, line in lines:
        line, weight = _split_weight(number, line) if line.endswith("}") else (line, 1.0)
        if line.startswith("{"):
            columns, texts = _sparse_row(number, line, width)
        else:
            columns, texts = every_column, _dense_row(number, line, width)
        cells.texts += texts
        cells.weights.append(weight)
        cells.row_ends.append(len(cells.texts))
        cells.row_columns.append(columns)
        if len(cells.texts) + len(cells.row_ends) >= BATCH_CELLS:
            yield cells
            cells = Cells()
    if cells.row_ends:
        yield cells


def _split_weight(number: int, line: str) -> tuple[str, float]:
    found = _WEIGHT.match(line, max(0, line.rfind("{")))
    if found is None:
        return line, 1.0
    weight = parse_number(found[1].strip(), ".")
    if weight is None or not 0 <= weight < np.inf:
        raise line_error(number, found[0], "is not a row weight. Write a number of at least 0.")
    return line[: found.start()].rstrip().removesuffix(",").rstrip(), weight


def _dense_row(number: int, line: str, width: int) -> list[str]:
    texts = split_cells(line)
    if len(texts) == width + 1 and not texts[-1]:
        texts.pop()
    elif len(texts) < width and all(map(str.strip, texts)):
        texts = split_words(line)
    if len(texts) != width:
        problem = (
            f"has {count(len(texts), 'value')} instead of {width:,}. "
            "Give one for each attribute, with ? where it is unknown."
        )
        raise line_error(number, line, problem)
    return texts


def _sparse_row(number: int, line: str, width: int) -> tuple[NDArray[np.int32], list[str]]:
    if not line.endswith("}"):
        raise line_error(number, line, "lacks its closing brace. Write a row on one line.")
    if _PLAIN_ENTRIES.fullmatch(inside := line[1:-1].strip()):
        words = inside.replace(",", " ").split()
    elif len(words := split_words(inside)) % 2 or not all(map(_INDEX.fullmatch, words[::2])):
        words = []
        for cell in split_cells(inside):
            if not (entry := _ENTRY.fullmatch(cell)):
                raise line_error(number, cell, "is not an index and a value, as in {3 1, 7 0.5}.")
            words += entry.groups()

    columns = list(map(int, words[::2]))
    if columns and max(columns) >= width:
        problem = f"is past the last attribute, {width - 1:,}. Indices count from 0."
        raise line_error(number, str(max(columns)), problem)
    if len(set(columns)) < len(columns):
        raise line_error(number, line, "gives an index twice. Give each once.")
    return np.array(columns, dtype=np.int32), words[1::2]
