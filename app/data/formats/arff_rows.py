"""The rows of an ARFF file, cut into cells."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from app.data.formats.arff_header import split_cells
from app.data.spelling import QUOTED, parse_number
from app.messages import count, line_error

BATCH_CELLS = 1 << 18

_WEIGHT = re.compile(r"(?<=[,\s}])\{([^{}'\"]*+)\}$")
_ENTRY = re.compile(r"\s*+([0-9]{1,9})\s++(\S.*)")
_PLAIN_ENTRIES = re.compile(r"""(?:\s*+[0-9]{1,9}\s++[^\s,"']++\s*+(?:,|$))*+""")
_WORD = re.compile(rf"{QUOTED}|\S+")


@dataclass
class Cells:
    """The cells that some rows spell out, in reading order and still in their quotes."""

    texts: list[str] = field(default_factory=list)
    row_ends: list[int] = field(default_factory=list)
    row_columns: list[NDArray[np.int32]] = field(default_factory=list)


def cut_rows(lines: Iterable[tuple[int, str]], width: int) -> Iterator[Cells]:
    every_column = np.arange(width, dtype=np.int32)
    cells = Cells()
    for number, line in lines:
        line = _without_weight(number, line) if line.endswith("}") else line
        if line.startswith("{"):
            columns, texts = _sparse_row(number, line, width)
        else:
            columns, texts = every_column, _dense_row(number, line, width)
        cells.texts += texts
        cells.row_ends.append(len(cells.texts))
        cells.row_columns.append(columns)
        if len(cells.texts) + len(cells.row_ends) >= BATCH_CELLS:
            yield cells
            cells = Cells()
    if cells.row_ends:
        yield cells


def _without_weight(number: int, line: str) -> str:
    weight = _WEIGHT.match(line, max(0, line.rfind("{")))
    if weight is None:
        return line
    if parse_number(weight[1].strip(), ".") != 1:
        problem = "is a row weight, which models here cannot use. Remove it, or repeat the row."
        raise line_error(number, weight[0], problem)
    return line[: weight.start()].rstrip().removesuffix(",").rstrip()


def _dense_row(number: int, line: str, width: int) -> list[str]:
    texts = split_cells(line)
    if len(texts) == width + 1 and not texts[-1]:
        texts.pop()
    elif len(texts) == 1 < width:
        texts = _WORD.findall(line)  # Weka also separates values by tabs or spaces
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
    else:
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
