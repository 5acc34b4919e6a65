"""Which reader a file needs, told from its content."""

import re
from pathlib import Path

from labelset.errors import InvalidDataError
from labelset.tables.columns.plan import EVERY_COLUMN, without_guards
from labelset.tables.context import NO_ROWS, Context
from labelset.tables.formats.arff import mulan_labels, read_arff
from labelset.tables.formats.csv import read_csv
from labelset.tables.formats.json import is_json, read_json_lines
from labelset.tables.formats.libsvm import is_libsvm, read_libsvm
from labelset.tables.formats.parquet import read_parquet
from labelset.tables.formats.source import ZIP, Source, TextFile
from labelset.tables.formats.xlsx import read_xlsx
from labelset.tables.table import Table

_ARFF = re.compile(r"(?:\s++|%.*+)*+@(?:relation|attribute)\b", re.IGNORECASE)
_PARQUET = re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]")  # a CSV file's first column may be named PAR1
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


def file_table(path: Path, context: Context) -> Table:
    options = context.options
    if options.label_columns or context.purpose == "predict":
        context.settle(labels_xml=None)
    elif options.labels_xml is not None:
        context.settle(label_columns=mulan_labels(options.labels_xml))
    table = _read(Source(path, context.limits), context)
    if not len(table):
        raise InvalidDataError(NO_ROWS)
    if table.sparse is not None and EVERY_COLUMN in options.keep_columns:
        raise InvalidDataError("`keep_columns` cannot copy every column of sparse data. Name them.")
    return without_guards(table)


def _read(source: Source, context: Context) -> Table:
    start = source.start()
    if _PARQUET.match(start):
        return read_parquet(source, context)
    if start.startswith(ZIP):
        return read_xlsx(source, context)
    if start.startswith(_OLD_OFFICE):
        raise InvalidDataError(
            "The file is an old .xls workbook, or has a password. Save it as xlsx or CSV, unlocked."
        )

    file = TextFile(source, context)
    if not file.head.strip() and not any(block.text.strip() for block in file.blocks()):
        raise InvalidDataError("The file is empty. Send one with rows.")
    if _ARFF.match(file.head):
        return read_arff(file, context)
    if is_json(file.head):
        return read_json_lines(file, context)
    if is_libsvm(file.head):
        return read_libsvm(file, context)
    return read_csv(file, context)
