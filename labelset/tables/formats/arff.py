"""ARFF, dense or sparse, with the label conventions of MEKA and Mulan."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import Literal
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, vstack

from core.arrays import Floats
from labelset.errors import InvalidDataError
from labelset.messages import OUT_OF_RANGE, cause, cell_error, count, line_error, listing
from labelset.tables.columns.plan import declared_type, settle_columns, treatments
from labelset.tables.context import NO_ROWS, Context, check_dense, check_sparse, check_width
from labelset.tables.formats.source import TextFile
from labelset.tables.spelling import FLAGS, FLOAT32_OVERFLOW, QUOTED, parse_number, unquote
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
    values = ValueReader(attributes, context)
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


# The header, and the labels that its relation name points to

# A quote mark inside a bare word, as in o'clock, opens nothing.
_BEFORE_COMMENT = re.compile(rf"""(?:[^%"']++|(?<![^\s,{{]){QUOTED}|(?<=[^\s,{{])["'])*+""")
_CELL = re.compile(rf"""(?:^|,)((?:[^,"']++|(?<![^\s,]){QUOTED}|["'])*+)""")
_WORD = re.compile(rf"{QUOTED}|[^\s,]+")
_DECLARATION = re.compile(r"@([a-z]+)\s*(.*)", re.IGNORECASE)
_ATTRIBUTE = re.compile(rf"({QUOTED}|[^\s{{]++)\s*+(?:\{{(.*)\}}|([a-zA-Z]+)\b(.*))")
_LABEL_COUNT = re.compile(r"(?<![^\s:])-C\s*(-?[0-9]{1,9})(?![0-9])")
_FILTER_HISTORY = re.compile(r"[wm]eka\.filters\.")

Kind = Literal["numeric", "nominal", "string", "date"]
_KINDS: dict[str, Kind] = {
    "numeric": "numeric",
    "real": "numeric",
    "integer": "numeric",
    "string": "string",
    "date": "date",
}


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: Kind
    values: tuple[str, ...] = ()
    pattern: str = ""
    """Of a date, as Java writes it."""

    @property
    def is_flag(self) -> bool:
        return self.kind == "nominal" and all(
            value in ("0", "1") or value.lower() in FLAGS for value in self.values
        )


def without_comments(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    for number, line in lines:
        if "%" in line or "'" in line or '"' in line:
            found = _BEFORE_COMMENT.match(line)
            end = found.end() if found else 0
            if line[end : end + 1] not in ("", "%"):
                raise line_error(number, line[end:], "opens a quote that is never closed.")
            line = line[:end]
        if line := line.strip():
            yield number, line


def _split_cells(text: str) -> list[str]:
    """Split at the commas outside quotes, leaving quotes and spaces on the cells."""
    return _CELL.findall(" " + text) if "'" in text or '"' in text else text.split(",")


def _split_words(text: str) -> list[str]:
    """Split at spaces as well as at commas, as Weka does."""
    return _WORD.findall(text)


def read_header(lines: Iterator[tuple[int, str]], context: Context) -> tuple[str, list[Attribute]]:
    """The relation's name and its attributes. Consumes the lines up to @data."""
    relation = ""
    attributes: list[Attribute] = []
    for number, line in lines:
        declaration = _DECLARATION.fullmatch(line)
        match (declaration[1].lower(), declaration[2]) if declaration else None:
            case "relation", name:
                relation = unquote(name)
            case "attribute", text:
                attributes.append(_attribute(number, text))
                check_width(context.limits, len(attributes))
            case "data", "" if attributes:
                break
            case _:
                problem = "is out of place. Write @relation, each @attribute, then @data."
                raise line_error(number, line, problem)
    else:
        raise InvalidDataError("The ARFF file has no @data line. Add it above the rows.")
    times = Counter(attribute.name for attribute in attributes)
    if repeated := [name for name in times if times[name] > 1]:
        raise InvalidDataError(f"Several attributes are named {listing(repeated)}. Rename them.")
    return relation, attributes


def meka_labels(relation: str, attributes: Sequence[Attribute]) -> tuple[str, ...]:
    """The first n attributes for `-C n`, the last n for `-C -n`."""
    own_name, *history = _FILTER_HISTORY.split(relation, maxsplit=1)
    advice = "Name the labels with `label_columns`, or send the Mulan XML as `labels_xml`."
    option = _LABEL_COUNT.search(own_name)
    if option is None:
        raise InvalidDataError(
            f"The ARFF file does not say which columns are labels. {advice} Or put MEKA's "
            "'-C n' in the relation name: the first n columns, or the last for '-C -n'."
        )
    size = abs(int(option[1]))
    if not 0 < size < len(attributes):
        raise InvalidDataError(
            f"The relation name says -C {option[1]}, but there are {len(attributes):,} "
            f"attributes. {advice}"
        )
    first, last = attributes[:size], attributes[-size:]
    chosen, other_end = (last, first) if option[1].startswith("-") else (first, last)
    # Filters move columns and leave -C as it was.
    if history and all(attribute.is_flag for attribute in other_end):
        raise InvalidDataError(
            f"The relation name says -C {option[1]}, but Weka's filters have changed the file "
            f"since, and the labels may be its first or its last {size:,} columns. {advice}"
        )
    return tuple(attribute.name for attribute in chosen)


def _attribute(number: int, text: str) -> Attribute:
    parts = _ATTRIBUTE.fullmatch(text)
    if parts and parts[2] is not None:
        cells = _split_cells(parts[2])
        cells = _split_words(parts[2]) if len(cells) == 1 else cells
        values = (unquote(cell.strip()) for cell in cells if cell.strip())
        if distinct := tuple(dict.fromkeys(values)):
            return Attribute(unquote(parts[1]), "nominal", distinct)
    elif parts and parts[3].lower() in _KINDS:
        return Attribute(unquote(parts[1]), _KINDS[parts[3].lower()], (), unquote(parts[4].strip()))
    problem = (
        "is not an attribute that can be read. Write a name, in quotes if it has spaces, then "
        "numeric, string, date or {a,b}."
    )
    raise line_error(number, text, problem)


# Mulan's XML list of the columns that are labels

_MULAN_EXAMPLE = '<labels><label name="beach"/></labels>'


def mulan_labels(xml: bytes) -> tuple[str, ...]:
    """Every label, however deeply it is nested."""
    try:
        root = fromstring(xml.lstrip(), forbid_dtd=True)
    except DefusedXmlException:
        raise InvalidDataError("`labels_xml` has a DOCTYPE. Remove it.") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InvalidDataError(
            f"`labels_xml` is not valid XML ({cause(error)}). Write it as {_MULAN_EXAMPLE}."
        ) from None
    names = [e.get("name", "").strip() for e in root.iter() if e.tag.rpartition("}")[2] == "label"]
    if not names or not all(names):
        raise InvalidDataError(f"`labels_xml` must give each label a name, as in {_MULAN_EXAMPLE}.")
    return tuple(dict.fromkeys(names))


# Rows, cut into cells

BATCH_CELLS = 1 << 18

_WEIGHT = re.compile(r"(?<=[,\s}])\{([^{}'\"]*+)\}$")
_INDEX = re.compile(r"[0-9]{1,9}")
_ENTRY = re.compile(r"\s*+([0-9]{1,9})\s++(\S.*)")
_PLAIN_ENTRIES = re.compile(r"""(?:\s*+[0-9]{1,9}\s++[^\s,"']++\s*+(?:,|$))*+""")


@dataclass
class RawRows:
    """The cells that some rows spell out, in reading order and still in their quotes."""

    texts: list[str] = field(default_factory=list)
    row_ends: list[int] = field(default_factory=list)
    row_columns: list[NDArray[np.int32]] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)


def cut_rows(lines: Iterable[tuple[int, str]], width: int) -> Iterator[RawRows]:
    every_column = np.arange(width, dtype=np.int32)
    cells = RawRows()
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
            cells = RawRows()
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
    texts = _split_cells(line)
    if len(texts) == width + 1 and not texts[-1]:
        texts.pop()
    elif len(texts) < width and all(map(str.strip, texts)):
        texts = _split_words(line)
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
    elif len(words := _split_words(inside)) % 2 or not all(map(_INDEX.fullmatch, words[::2])):
        words = []
        for cell in _split_cells(inside):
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


# Cells become numbers, and then the columns of their attributes

_JAVA_FIELD = re.compile(r"'([^']*)'|([a-zA-Z])\2*")
_DIRECTIVES = {"yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j"}
_DIRECTIVES |= {"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "EEEE": "%A"}
_DIRECTIVES |= {"E": "%a", "Z": "%z", "X": "%z"}


class ValueReader:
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

    def read(self, cells: RawRows) -> csr_array:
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
