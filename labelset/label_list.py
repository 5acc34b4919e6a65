"""`label_descriptions` as people hold them: a mapping, a list of names, or a file of either."""

import codecs
import csv
import json
import re
from collections.abc import Iterable, Mapping
from io import StringIO
from pathlib import Path
from typing import Any

from labelset.errors import RequestError
from labelset.fields import FilePath
from labelset.files import is_path, open_file
from labelset.messages import show

_NAME = r"(?:label|tag|class|topic|category)(?:e?s|[ _]?name)?|names?"
_DESCRIPTION = r"descriptions?|definition|meaning"
# Whatever stands above such a line is a title.
_HEADER = re.compile(
    rf'^"?(?:{_NAME})"? *[\t;,] *"?(?:{_DESCRIPTION})\b"? *(?:[\t;,].*)?\r?$', re.I | re.M
)
_FORMS = "a JSON object of names and descriptions, a CSV of those two columns, or one name a line"


def as_descriptions(given: Any) -> dict[str, Any]:
    pairs: list[tuple[Any, Any]]
    if is_path(given):
        pairs = _read(given)
    elif isinstance(given, Mapping):
        pairs = [(str(name), text) for name, text in given.items()]
    elif hasattr(given, "keys") or hasattr(given, "columns"):  # which part holds the names?
        raise RequestError("Give `label_descriptions` as a dict or a list, not a frame or series.")
    else:
        pairs = [(name, "") for name in given] if isinstance(given, Iterable) else [(None, "")]
    if not all(isinstance(name, str) for name, _ in pairs):
        raise RequestError("`label_descriptions` maps names to descriptions, or lists names.")
    found: dict[str, Any] = {}
    for name, text in pairs:
        if found.setdefault(name, text or "") != (text or ""):
            raise RequestError(f"`label_descriptions` describes {show(name)} twice. Keep one.")
    if not found:
        raise RequestError("`label_descriptions` names no label. Name some, or leave it out.")
    return found


def _read(path: FilePath) -> list[tuple[str, Any]]:
    with open_file(path) as file:
        content = file.read()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeError:
        raise RequestError(f"{path} is not UTF-8 text. Save it so, as {_FORMS}.") from None
    suffix = Path(path).suffix.lower()
    try:
        if suffix == ".json" or (suffix not in (".csv", ".tsv") and text.lstrip()[:1] == "{"):
            listed = json.loads(text)
            return list(as_descriptions(None if isinstance(listed, str) else listed).items())
        return _lines(text, is_table=suffix in (".csv", ".tsv"))
    except (ValueError, csv.Error, RecursionError) as error:
        raise RequestError(f"{path} cannot be read ({error}). Write it as {_FORMS}.") from None


def _lines(text: str, is_table: bool) -> list[tuple[str, str]]:
    """Outside a CSV file a comma is part of a name, and only a tab starts a description."""
    text = re.sub(r"\Asep=.\r?\n|^```.*", "", text, flags=re.MULTILINE)
    header = _HEADER.search(text)
    text = text[header.start() :] if header else text
    first = text.strip().partition("\n")[0]
    marks = [mark for mark in ("\t;," if is_table or header else "\t") if mark in text]
    reader = csv.reader(
        StringIO(text, newline=""),
        delimiter=min(marks, key=lambda mark: (mark not in first, first.find(mark)), default="\t"),
        quoting=csv.QUOTE_MINIMAL if is_table or header else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows = [[cell.strip() for cell in row] for row in reader if any(map(str.strip, row))]
    titles = [cell.casefold() for cell in rows[0]] if rows else []
    named, described = (
        next((place for place, title in enumerate(titles) if re.fullmatch(words, title)), None)
        for words in (_NAME, _DESCRIPTION)
    )
    has_header = described is not None or (named == 0 and (is_table or len(titles) > 1))
    has_header &= all(len(title.split()) <= 2 for title in titles)
    width, name_at, text_at = 2, 0, 1
    if has_header:
        rows, width = rows[1:], max(len(titles), 2)
        name_at = int(described == 0) if named is None else named
        text_at = int(name_at == 0) if described is None else described

    pairs = []
    for row in rows:
        cells = [*row, *[""] * width]
        if any(cells[width:]):
            raise ValueError(f"{show(row[0])} has too many cells; put a description in quotes")
        if not cells[name_at]:
            raise ValueError(f"{show(max(row, key=len))} has no name")
        pairs.append((cells[name_at], cells[text_at]))
    return pairs
