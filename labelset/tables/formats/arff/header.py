"""The declarations of an ARFF file, and the labels that its relation name points to."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from labelset.errors import InvalidDataError
from labelset.messages import line_error, listing
from labelset.tables.context import Context, check_width
from labelset.tables.spelling import FLAGS, QUOTED, unquote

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


def split_cells(text: str) -> list[str]:
    """Split at the commas outside quotes, leaving quotes and spaces on the cells."""
    return _CELL.findall(" " + text) if "'" in text or '"' in text else text.split(",")


def split_words(text: str) -> list[str]:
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
    advice = "Name the labels with label_columns, or send the Mulan XML as labels_xml."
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
        cells = split_cells(parts[2])
        cells = split_words(parts[2]) if len(cells) == 1 else cells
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
