"""Which reader a file needs, told from its content."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

import pyarrow as pa

from labelset.errors import InvalidDataError
from labelset.limits import MIB, Limits
from labelset.messages import cause
from labelset.tables.columns.plan import EVERY_COLUMN, without_guards
from labelset.tables.context import NO_ROWS, Context
from labelset.tables.formats.arff import mulan_labels, read_arff
from labelset.tables.formats.csv import read_csv
from labelset.tables.formats.json import is_json, read_json_lines
from labelset.tables.formats.libsvm import is_libsvm, read_libsvm
from labelset.tables.formats.parquet import read_arrow, read_parquet
from labelset.tables.formats.source import ZIP, Source, TextFile
from labelset.tables.formats.xlsx import read_xlsx
from labelset.tables.table import Table

_ARFF = re.compile(r"(?:\s++|%.*+)*+@(?:relation|attribute)\b", re.IGNORECASE)
_PARQUET = re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]")  # a CSV file's first column may be named PAR1
# The first line has a label and a word that is none, with only a space between them.
_FASTTEXT = re.compile(
    r"\s*+(?:(?:__label__[^\s,;]++ ++)++(?!__label__)\S|.*?[^,;\s] __label__\S++$)", re.MULTILINE
)
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


def file_table(path: Path, context: Context) -> Table:
    (table,) = file_tables(path, context)
    return table


def file_tables(path: Path, context: Context) -> Iterator[Table]:
    """One table, unless the context asks for batches and the format can give them."""
    with _rereadable(path, context.limits) as file:
        yield from _checked(partial(_read, Source(file, context.limits), context), context)


def memory_table(arrow: pa.Table, context: Context) -> Table:
    try:
        (table,) = _checked(partial(read_arrow, arrow.schema, arrow.to_batches, context), context)
    except pa.ArrowException as error:
        raise InvalidDataError(f"The table cannot be read ({cause(error)}).") from None
    return table


def _checked(read: Callable[[], Iterable[Table]], context: Context) -> Iterator[Table]:
    options, rows = context.options, 0
    if options.label_columns or context.purpose == "predict":
        context.settle(labels_xml=None)
    elif options.labels_xml is not None:
        context.settle(label_columns=mulan_labels(options.labels_xml))
    for table in filter(len, read()):
        if table.sparse is not None and EVERY_COLUMN in options.keep_columns:
            raise InvalidDataError(
                "`keep_columns` cannot copy every column of sparse data. Name them."
            )
        rows += len(table)
        yield without_guards(table)
    if not rows:
        raise InvalidDataError(NO_ROWS)


@contextmanager
def _rereadable(path: Path, limits: Limits) -> Iterator[Path]:
    """A pipe can be read only once, so it is copied to a file."""
    if path.is_file():
        yield path
        return
    with path.open("rb") as pipe, NamedTemporaryFile() as copy:
        while chunk := pipe.read(MIB):
            copy.write(chunk)
            limits.check("max_decompressed_bytes", copy.tell(), "or more bytes")
        copy.flush()
        yield Path(copy.name)


def _read(source: Source, context: Context) -> Iterable[Table]:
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
        return [read_arff(file, context)]
    if is_json(file.head):
        return read_json_lines(file, context)
    if _FASTTEXT.match(file.head) and context.options.header:
        raise InvalidDataError(
            "The file is in fastText's format, with __label__ before each tag. Convert it to CSV "
            "with the columns text and tags, write tags as a|b, and name them in `label_columns`."
        )
    if is_libsvm(file.head):
        return [read_libsvm(file, context)]
    return read_csv(file, context)
