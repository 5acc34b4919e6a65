"""LIBSVM's multi-label format, and the Extreme Classification format that adds a line of counts."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from labelset.errors import InvalidDataError
from labelset.messages import OUT_OF_RANGE, count, line_error, listing
from labelset.tables.columns.plan import check_named
from labelset.tables.context import NO_ROWS, Context, check_sparse
from labelset.tables.formats.source import TextFile
from labelset.tables.sparse import sparse_matrix
from labelset.tables.spelling import FLOAT32_OVERFLOW
from labelset.tables.table import Table

_COUNTS = re.compile(r"\s*+([0-9]{1,18})[ \t]++([0-9]{1,18})[ \t]++([0-9]{1,18})\s*+")
_LABELS = re.compile(r"\s*+(?:[0-9]{1,18}(?![^\s,])(?:,\s*+[0-9]{1,18}(?![^\s,]))*+|\?(?!\S))?")
_PAIR = re.compile(r"[0-9]{1,18}:[^\s:]++")
_PAIRS = re.compile(rf"(?:\s*+{_PAIR.pattern})*+\s*+")
_ROUGHLY_A_ROW = re.compile(r"[-+0-9,?\s]*(?<!\S)(?:[0-9]+|qid):[-+.0-9]")


class _Counts(NamedTuple):
    rows: int
    features: int
    labels: int


def is_libsvm(head: str) -> bool:
    """Whether the first line with more than labels on it goes on with index:value."""
    lines = (line.partition("#")[0] for line in head.split("\n"))
    telling = next((line for line in lines if line.strip("0123456789,? \t")), "")
    return _ROUGHLY_A_ROW.match(telling) is not None


def read_libsvm(file: TextFile, context: Context) -> Table:
    options = context.options
    if options.label_columns and context.purpose != "predict":
        raise InvalidDataError("Each row of a LIBSVM file lists its labels. Omit `label_columns`.")
    counts = _read_counts(file, context)
    rows = _SparseRows()
    for number, line in _row_lines(file, counts):
        rows.add(number, line)
        check_sparse(context.limits, len(rows.ends), len(rows.indices))
    if not rows.ends:
        raise InvalidDataError(NO_ROWS)

    indices = np.frombuffer(rows.indices, dtype=np.int64)
    features = _numbering(np.unique(indices), counts and counts.features, "feature")
    context.limits.check("max_features", len(features), "features")
    names = list(map(str, features.tolist()))
    if context.schema and not any(map(str.isdigit, context.schema.positions)):
        raise InvalidDataError(
            "A LIBSVM file numbers its features, but those of the model are named "
            f"{listing(context.schema.positions)}. Send a file with these columns."
        )
    columns, matrix = sparse_matrix(
        names, rows.ends, np.searchsorted(features, indices), rows.values, context
    )
    check_named(list(columns), context, "the file")
    tags = None if context.purpose == "predict" else _tags(rows, counts)
    format = "xmc" if counts else "libsvm"
    return Table(format, list(columns), pa.table({}), matrix.tocsc(), tags=tags)


def _read_counts(file: TextFile, context: Context) -> _Counts | None:
    lines = (line.partition("#")[0] for line in file.head.split("\n"))
    found = _COUNTS.fullmatch(next(filter(str.strip, lines), ""))
    if found is None:
        return None
    counts = _Counts(*map(int, found.groups()))
    context.limits.check("max_rows", counts.rows, "rows")
    context.limits.check("max_features", counts.features, "features")
    context.limits.check("max_labels", counts.labels, "labels")
    return counts


def _row_lines(file: TextFile, counts: _Counts | None) -> Iterator[tuple[int, str]]:
    """A row with neither labels nor features is a lone space; under a line of counts, any blank."""
    lines = ((n, line.partition("#")[0]) for n, line in file.lines() if line.lstrip()[:1] != "#")
    if counts is None:
        yield from ((number, line) for number, line in lines if line == " " or line.strip())
        return
    next(line for _, line in lines if line.strip())
    rows = 0
    for number, line in lines:
        if rows < counts.rows:
            rows += 1
            yield number, line
        elif line.strip():
            problem = (
                f"is past the {count(counts.rows, 'row')} that the first line declares. "
                "Correct the count, or remove blank lines, which count as rows."
            )
            raise line_error(number, line, problem)
    if rows < counts.rows:
        raise InvalidDataError(
            f"The first line declares {count(counts.rows, 'row')}, but {rows:,} follow. "
            "Send the whole file, or correct the count."
        )


@dataclass
class _SparseRows:
    tags: list[list[str] | None] = field(default_factory=list)
    ends: "array[int]" = field(default_factory=lambda: array("q"))
    indices: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("f"))

    def add(self, number: int, line: str) -> None:
        labels = found[0] if (found := _LABELS.match(line)) else ""
        pairs = line[len(labels) :]
        if not _PAIRS.fullmatch(pairs):
            wrong = next(word for word in pairs.split() if not _PAIR.fullmatch(word))
            raise line_error(number, wrong, "is out of place. Write a row as 0,2 1:0.5 7:1.")
        words = pairs.replace(":", " ").split()
        indices = list(map(int, words[::2]))
        if len(set(indices)) < len(indices):
            raise line_error(number, line, "gives an index twice. Give each once.")
        tags = labels.replace(",", " ").split()
        self.tags.append(None if tags == ["?"] else [tag.lstrip("0") or "0" for tag in tags])
        self.indices.extend(indices)
        self.ends.append(len(self.indices))
        self.values.extend(_numbers(number, words[1::2]))


def _numbers(line_number: int, texts: list[str]) -> list[float]:
    numbers = []
    for text in texts:
        try:
            number = math.nan if text == "?" else float(text)
        except ValueError:
            number = math.inf
        if abs(number) >= FLOAT32_OVERFLOW:
            raise line_error(line_number, text, OUT_OF_RANGE)
        numbers.append(number)
    return numbers


def _numbering(used: NDArray[np.int64], declared: int | None, noun: str) -> NDArray[np.int64]:
    """The indices in use or, given a count, all from 0, or from 1 if only that fits."""
    if declared is None:
        return used
    first = int(len(used) > 0 and used[0] > 0 and used[-1] == declared)
    if len(used) and used[-1] >= first + declared:
        raise InvalidDataError(
            f"The first line declares {count(declared, noun)}, but a row has {noun} "
            f"{used[-1]}. Correct the count."
        )
    return np.arange(first, first + declared, dtype=np.int64)


def _tags(rows: _SparseRows, counts: _Counts | None) -> tuple[list[list[str] | None], list[str]]:
    used = np.array(sorted({int(tag) for tags in rows.tags for tag in tags or ()}), dtype=np.int64)
    if not len(used):
        return [None] * len(rows.tags), []
    order = _numbering(used, counts and counts.labels, "label")
    return rows.tags, list(map(str, order.tolist()))
