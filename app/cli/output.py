"""Writing rows in the format that a file's ending names."""

import csv
import json
import re
from collections.abc import Sequence
from io import BytesIO, StringIO
from pathlib import Path
from typing import Literal

from app.cells import safe_cell
from app.cli.console import fail, note
from labelset.files import save
from labelset.replies import Document

Format = Literal["csv", "tsv", "json", "jsonl", "parquet"]

_FORMATS: dict[str, Format] = {
    "": "csv",
    ".txt": "csv",
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
_TAG_SEPARATORS = re.compile("[|;,]")


def format_of(output: Path, *others: Path | None) -> Format:
    """Called before any work is done. `others` are the files that it must not overwrite."""
    for other in filter(None, others):
        is_linked = output.exists() and other.exists() and output.samefile(other)
        if is_linked or output.resolve() == other.resolve():
            fail(f"Writing {output} would overwrite {other}. Choose another file.")
    if not output.parent.is_dir():
        fail(f"Cannot write {output}: there is no folder {output.parent}.")
    if output.suffix.lower() not in _FORMATS:
        fail(
            f"Cannot write {output.suffix} files. End the name in .csv, which spreadsheets open, "
            "or in .tsv, .json, .jsonl or .parquet."
        )
    return _FORMATS[output.suffix.lower()]


def write(output: Path, content: bytes, remark: str = "") -> None:
    save([content], output)
    note(f"Wrote {output}{remark}.")


def encode(rows: Sequence[Document], columns: list[str], format: Format) -> bytes:
    match format:
        case "csv" | "tsv":
            return _delimited(rows, columns, "," if format == "csv" else "\t")
        case "json":
            return json.dumps(rows, indent=2, ensure_ascii=False).encode()
        case "jsonl":
            return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows).encode()
        case "parquet":
            return _parquet(rows, columns)


def _parquet(rows: Sequence[Document], columns: list[str]) -> bytes:
    import pyarrow as pa
    from pyarrow import parquet

    file = BytesIO()
    parquet.write_table(pa.table({name: [row.get(name) for row in rows] for name in columns}), file)
    return file.getvalue()


def _delimited(rows: Sequence[Document], columns: list[str], delimiter: str) -> bytes:
    tags = {tag for row in rows for cell in row.values() if isinstance(cell, list) for tag in cell}
    can_join = not any(map(_TAG_SEPARATORS.search, tags))

    def cell(value: object) -> object:
        if isinstance(value, list):
            value = "|".join(value) if can_join else json.dumps(value, ensure_ascii=False)
        return safe_cell(value)

    text = StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(name)) for name in columns] for row in rows)
    return text.getvalue().encode()
