"""One table, a dict of columns, written in each format."""

import bz2
import csv
import gzip
import io
import json
import re
import zipfile
from functools import partial

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def rows(table):
    return list(zip(*table.values(), strict=True))


def as_csv(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([list(table), *rows(table)])
    return text.getvalue().encode()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, sheet_rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in sheet_rows:
            sheet.append(row)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def as_xlsx(table):
    return workbook(data=[list(table), *rows(table)])


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(parts):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def as_shared_xlsx(table):
    """As Excel writes it: each text once, in a part of its own."""
    parts, places = unzipped(as_xlsx(table)), {}
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet] = re.sub(
        rb'(?s)t="inlineStr"><is>(.*?)</is>',
        lambda cell: b't="s"><v>%d</v>' % places.setdefault(cell[1], len(places)),
        parts[sheet],
    )
    assert places
    parts["xl/sharedStrings.xml"] = b"<sst>%s</sst>" % b"".join(b"<si>%s</si>" % t for t in places)
    return zipped(parts)


def as_parquet(table, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(table), buffer, **options)
    return buffer.getvalue()


def as_json_lines(table):
    objects = (dict(zip(table, row, strict=True)) for row in rows(table))
    return "\n".join(map(json.dumps, objects)).encode()


def as_arff(table, sparse=False):
    def spell(cell):
        if isinstance(cell, str):
            return "'" + cell.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'"
        return "?" if cell is None else repr(cell)

    lines, omitted = ["@relation table"], []
    for name, cells in table.items():
        words = list(dict.fromkeys(cell for cell in cells if isinstance(cell, str)))
        kind = "{" + ",".join(map(spell, words)) + "}" if words else "numeric"
        lines.append(f"@attribute {spell(name)} {kind}")
        omitted.append(words[0] if words else 0)
    lines.append("@data")
    for row in rows(table):
        stored = (f"{i} {spell(cell)}" for i, cell in enumerate(row) if cell != omitted[i])
        lines.append("{" + ", ".join(stored) + "}" if sparse else ",".join(map(spell, row)))
    return "\n".join(lines).encode()


WRITERS = {
    "csv": as_csv,
    "csv quoted": partial(as_csv, quoting=csv.QUOTE_ALL),
    "csv gzip": lambda table: gzip.compress(as_csv(table), mtime=0),
    "tsv": partial(as_csv, delimiter="\t"),
    "xlsx": as_xlsx,
    "xlsx shared": as_shared_xlsx,
    "parquet": as_parquet,
    "jsonl": as_json_lines,
    "jsonl bzip2": lambda table: bz2.compress(as_json_lines(table)),
    "arff": as_arff,
    "arff sparse": partial(as_arff, sparse=True),
}
