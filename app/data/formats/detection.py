"""Which reader a file needs, told from its content."""

import re
from dataclasses import replace
from pathlib import Path

from app.data.context import Context
from app.data.dataset import Dataset
from app.data.formats import mulan
from app.data.formats.arff import read_arff
from app.data.formats.csv_file import read_csv
from app.data.formats.json_lines import is_json, read_json_lines
from app.data.formats.json_values import check_feature_types
from app.data.formats.libsvm import is_libsvm, read_libsvm
from app.data.formats.parquet import read_parquet
from app.data.formats.text_file import TextFile
from app.data.formats.xlsx import read_xlsx
from app.errors import InvalidDataError
from app.messages import show

_ARFF = re.compile(r"(?:\s++|%.*+)*+@(?:relation|attribute)\b", re.IGNORECASE)
_PARQUET = re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]")  # a CSV file's first column may be named PAR1
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


def read_any(path: Path, context: Context) -> Dataset:
    context = _with_settled_options(context)
    with path.open("rb") as stream:
        start = stream.read(8)
    if _PARQUET.match(start):
        return read_parquet(path, context)
    if start.startswith(_ZIP):
        return read_xlsx(path, context)
    if start.startswith(_OLD_OFFICE):
        raise InvalidDataError(
            "The file is an old .xls workbook, or has a password. Save it as xlsx or CSV, unlocked."
        )

    file = TextFile(path, context)
    if not file.head.strip():
        raise InvalidDataError("The file is empty. Send one with rows.")
    if _ARFF.match(file.head):
        return read_arff(file, context)
    if is_json(file.head):
        return read_json_lines(file, context)
    if is_libsvm(file.head):
        return read_libsvm(file, context)
    return read_csv(file, context)


def _with_settled_options(context: Context) -> Context:
    options = context.options
    if options.decimal not in (None, "", ".", ","):
        raise InvalidDataError(f'decimal cannot be {show(options.decimal)}. Use "." or ",".')
    check_feature_types(options.feature_types)
    if options.label_columns or context.purpose == "predict":
        options = replace(options, labels_xml=None)
    elif options.labels_xml is not None:
        options = replace(options, label_columns=mulan.label_names(options.labels_xml))
    return context.with_options(options)
