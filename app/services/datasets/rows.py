"""A revision's rows: in the store, for a job, or as a file."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from app.services.datasets import dataset_store
from app.services.datasets.ledger import Ledger, open_ledger, read_part
from app.serving.workspace import Workspace
from app.store.datasets import DatasetStore
from app.store.manifest import FORMAT, Manifest, StoredPart
from labelset.errors import InvalidDataError, RequestError
from labelset.messages import count
from labelset.names import DatasetRevision
from labelset.options import FileOptions
from labelset.tables import Purpose
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import LABELS, UNKNOWN_LABELS, Schema
from labelset.tables.stored import column_types, join_tables, to_dataset
from labelset.tables.table import python_cells
from labelset.writers import Format, write_table

SPREADSHEET_DIGITS = 15

_MOST_UNANSWERED = 0.1
_IN_HAND = 10
"""Random rows that reviewers may simply not have reached yet."""
_ROWS_PER_BATCH = 4_096


def read_dataset(
    workspace: Workspace,
    reference: str,
    given: FileOptions,
    purpose: Purpose,
    schema: Schema | None,
) -> tuple[DatasetRevision, ParsedRows]:
    """The request's options take precedence over the dataset's own."""
    store, settings = dataset_store(workspace), workspace.settings
    dataset, manifest = store.resolve(reference)
    last = manifest.parts_of(dataset.revision)[-1]
    settings.check("max_rows", last.total_rows, "rows")
    settings.check("max_memory_bytes", last.total_memory, "bytes of rows")

    roles: dict[str, Any] = manifest.roles | given.role_columns
    displaced = [name for name in manifest.not_features if name not in roles.values()]
    ignored = (*given.ignore_columns, *displaced)
    declared = manifest.declared_types(dataset.revision)
    types = {name: kind for name, kind in declared.items() if name not in ignored}
    types |= given.feature_types
    described = manifest.descriptions(dataset.revision) | dict(given.label_descriptions)
    options = replace(
        given, ignore_columns=ignored, feature_types=types, label_descriptions=described, **roles
    )
    table, fair, warnings = stored_rows(store, dataset.name, manifest, dataset.revision), None, []
    if not len(table):
        raise InvalidDataError(f"All rows of {dataset} have been erased. Add others.")
    if purpose != "predict" and table[LABELS].null_count:
        with open_ledger(store, dataset.name, manifest, dataset.revision) as ledger:
            unfair, warnings = ledger.unfair(), list(fairness_warnings(ledger))
            fair = np.array([bool(row) and id not in unfair for id, row in ledger.rows.items()])
        if (n_fair := int(fair.sum())) < (labelled := len(table) - table[LABELS].null_count):
            warnings.append(
                f"Scores and guarantees rest on {n_fair:,} of the {count(labelled, 'labelled row')}"
                ", as the others were not picked at random."
            )
        if purpose == "evaluate" and not n_fair:
            raise InvalidDataError(
                f"{dataset} has no labelled row that was picked at random, so it cannot measure a "
                f"model. Label the rows that `GET /datasets/{dataset.name}/next` gives."
            )
        if purpose == "evaluate":
            table, fair = table.filter(fair), None
    rows = to_dataset(table, options, settings, purpose, schema, manifest.types(dataset.revision))
    if fair is not None and not (own := fair[rows.source_rows]).all():
        rows.fair = own
    return dataset, replace(rows, warnings=(*rows.warnings, *warnings))


def fairness_warnings(ledger: Ledger) -> Iterator[str]:
    drawn = [id for id, rank in ledger.pool.items() if rank <= ledger.drawn]
    unanswered = [id for id in drawn if ledger.rows[id] is None]
    skipped = sum((id, None) in ledger.skipped for id in unanswered)
    if max(skipped, len(unanswered) - _IN_HAND) > _MOST_UNANSWERED * len(drawn):
        yield (
            f"{len(unanswered):,} of the {count(len(drawn), 'random row')} have no answer. If they "
            "were passed over for being hard, scores and guarantees are too high."
        )


def export_dataset(
    workspace: Workspace, reference: str, path: Path, format: Format
) -> DatasetRevision:
    """No limit applies, so that users can always get their rows out."""
    store = dataset_store(workspace)
    dataset, manifest = store.resolve(reference)
    table = stored_rows(store, dataset.name, manifest, dataset.revision)
    if format == "parquet":
        pq.write_table(table, path)  # with its own types, which rows of Python values would lose
    else:
        with path.open("wb") as file:
            write_table(file, format, _batches(table), labels=())
    return dataset


def plain_cell(value: object) -> object:
    """For CSV or a workbook."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value if isinstance(value, str | int | float | None) else str(value)


def _batches(table: pa.Table) -> Iterator[list[dict[str, object]]]:
    for start in range(0, len(table), _ROWS_PER_BATCH):
        columns = map(python_cells, table[start : start + _ROWS_PER_BATCH].columns)
        rows = zip(*columns, strict=True)
        batch = [dict(zip(table.column_names, map(plain_cell, row), strict=True)) for row in rows]
        yield [row | {LABELS: row[LABELS] or "?"} for row in batch]


def stored_rows(
    store: DatasetStore, name: str, manifest: Manifest, revision: int | None = None
) -> pa.Table:
    """Each id's latest row, with its labels as of the revision. null is an unlabelled row."""
    table, parts = (
        stored_parts(store, name, manifest, revision=revision),
        manifest.parts_of(revision),
    )
    if sum(part.bytes > 0 and not part.unknown_before for part in parts) == (
        revision or manifest.latest.revision
    ):
        return table  # rows were only ever added
    with open_ledger(store, name, manifest, revision) as ledger:
        rows = list(ledger.rows.values())
    kind = pa.large_list(pa.large_string())
    table = table.drop_columns(list({LABELS, UNKNOWN_LABELS} & {*table.column_names}))
    table = table.append_column(LABELS, pa.array([row and row.on for row in rows], kind))
    if any(unknown := [row.unknown if row else () for row in rows]):
        table = table.append_column(UNKNOWN_LABELS, pa.array(unknown, kind))
    return table


def stored_parts(
    store: DatasetStore,
    name: str,
    manifest: Manifest,
    columns: list[str] | None = None,
    revision: int | None = None,
) -> pa.Table:
    """Each id's latest row, as it was added."""
    parts, tables = manifest.parts_of(revision), list[pa.Table]()
    n_held = 0
    for part in (part for part in parts if part.bytes):
        tables.append(read_part(store, name, manifest, part, columns))
        n_held += len(tables[-1])
        if n_held > 2 * parts[-1].total_rows:  # so that replaced rows do not pile up in memory
            tables = latest_rows(tables, manifest.id_column)
            n_held = sum(map(len, tables))
    return join_tables(latest_rows(tables, manifest.id_column))


def latest_rows(tables: Sequence[pa.Table], id_column: str | None) -> list[pa.Table]:
    """The tables without the rows whose id comes again later. A blank id is never replaced."""
    if id_column is None or not any(map(len, tables)):
        return list(tables)
    ids = pa.concat_arrays([chunk for table in tables for chunk in table[id_column].chunks])
    codes = ids.dictionary_encode().indices.fill_null(-1).to_numpy()
    are_latest = codes < 0
    are_latest[len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1]] = True
    masks = np.split(are_latest, np.cumsum(list(map(len, tables)))[:-1])
    return [t if m.all() else t.filter(m) for t, m in zip(tables, masks, strict=True)]


def write_part(rows: pa.Table, file: Path) -> int:
    """Returns the file's size."""
    pq.write_table(rows, file, compression="zstd", write_page_checksum=True)
    return file.stat().st_size


def stored_ids(table: pa.Table, manifest: Manifest) -> list[str]:
    """Each once, and without blank ones."""
    column = manifest.id_column
    return list(table[column].drop_null().unique().to_pylist()) if column else []


def is_fragile(id: str) -> bool:
    """Whether it has a leading zero, or more digits than a spreadsheet keeps."""
    is_padded = id.startswith("0") and len(id) > 1
    return id.isdigit() and (is_padded or len(id.rstrip("0")) > SPREADSHEET_DIGITS)


def id_column_of(name: str, manifest: Manifest, purpose: str) -> str:
    if manifest.id_column is None:
        raise RequestError(
            f"To {purpose} a dataset needs ids, and {name!r} has no `id_column`. Export it, and "
            "add its rows to a new dataset with one."
        )
    return manifest.id_column


def upgrade(store: DatasetStore, name: str, manifest: Manifest, part: StoredPart) -> None:
    """Learn from the rows, once, what format 1 did not record. It holds from this part on."""
    if manifest.format == FORMAT:
        return
    table = stored_parts(store, name, manifest)
    untyped = [n for n, t in manifest.columns.items() if not t and n not in manifest.not_features]
    found = column_types(table.select(untyped))
    part.columns = {column: kind for column, kind in found.items() if kind}
    manifest.blank = [column for column in untyped if column not in found]
    manifest.has_fragile_ids = any(map(is_fragile, stored_ids(table, manifest)))
    manifest.parts[-1].total_memory = part.total_memory = table.nbytes
    manifest.format = FORMAT
