"""A revision's rows, for a job or as a file."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.services.datasets import dataset_store
from app.serving.workspace import Workspace
from app.store.datasets import DatasetStore, Manifest, damaged_part
from labelset.names import DatasetRevision
from labelset.options import FileOptions
from labelset.tables import Purpose
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import LABELS, UNKNOWN_LABELS, Schema
from labelset.tables.stored import join_tables, to_dataset
from labelset.tables.table import python_cells
from labelset.writers import Format, write_table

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
    last = manifest.parts[dataset.revision - 1]
    settings.check("max_rows", last.total_rows, "rows")
    settings.check("max_memory_bytes", last.total_memory, "bytes of rows")

    roles: dict[str, Any] = manifest.roles | given.role_columns
    displaced = [name for name in manifest.not_features if name not in roles.values()]
    ignored = (*given.ignore_columns, *displaced)
    declared = manifest.declared_types(dataset.revision)
    types = {name: kind for name, kind in declared.items() if name not in ignored}
    types |= given.feature_types
    options = replace(given, ignore_columns=ignored, feature_types=types, **roles)
    table = stored_rows(store, dataset.name, manifest, revision=dataset.revision)
    known = manifest.types(dataset.revision)
    return dataset, to_dataset(table, options, settings, purpose, schema, known)


def export_dataset(
    workspace: Workspace, reference: str, path: Path, format: Format
) -> DatasetRevision:
    """No limit applies, so that users can always get their rows out."""
    store = dataset_store(workspace)
    dataset, manifest = store.resolve(reference)
    table = stored_rows(store, dataset.name, manifest, revision=dataset.revision)
    if format == "parquet":
        pq.write_table(table, path)  # with its own types, which rows of Python values would lose
    else:
        with path.open("wb") as file:
            write_table(file, format, _batches(table), labels=())
    return dataset


def _batches(table: pa.Table) -> Iterator[list[dict[str, object]]]:
    def cell(value: object) -> object:
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False, default=str)
        return value if isinstance(value, str | int | float | None) else str(value)

    for start in range(0, len(table), _ROWS_PER_BATCH):
        columns = map(python_cells, table[start : start + _ROWS_PER_BATCH].columns)
        rows = zip(*columns, strict=True)
        yield [dict(zip(table.column_names, map(cell, row), strict=True)) for row in rows]


class _Correction(NamedTuple):
    revision: int
    on: list[str]
    unknown: list[str]
    stated: list[str] | None


def stored_rows(
    store: DatasetStore,
    name: str,
    manifest: Manifest,
    columns: list[str] | None = None,
    revision: int | None = None,
) -> pa.Table:
    """Each id's latest row, with its corrections. By default, all columns of the last revision."""
    parts, id_column = manifest.parts[:revision], manifest.id_column
    tables: dict[int, pa.Table] = {}
    corrections: dict[str, list[_Correction]] = {}
    n_held = 0
    for number, part in enumerate(parts, start=1):
        if part.is_correction and columns and LABELS not in columns:
            continue
        with store.reading(name, manifest, number) as path:
            try:
                table = pq.ParquetFile(path, page_checksum_verification=True).read(columns)
            except (pa.ArrowInvalid, OSError):
                raise damaged_part(name, number) from None
        if part.is_correction:
            for row in table.to_pylist():
                labels = row[LABELS], row.get(UNKNOWN_LABELS, []), part.stated_labels
                corrections.setdefault(row[id_column], []).append(_Correction(number, *labels))
            continue
        tables[number], n_held = table, n_held + len(table)
        if n_held > 2 * parts[-1].total_rows:  # so that replaced rows do not pile up in memory
            tables = dict(zip(tables, latest_rows([*tables.values()], id_column), strict=True))
            n_held = sum(map(len, tables.values()))
    latest = latest_rows([*tables.values()], id_column)
    table = join_tables(latest)
    if not corrections:
        return table
    added_in = np.repeat(list(tables), list(map(len, latest)))
    return _corrected(table, table[id_column], added_in.tolist(), corrections)


def latest_rows(tables: Sequence[pa.Table], id_column: str | None) -> list[pa.Table]:
    """The tables without the rows whose id comes again later. A blank id is never replaced."""
    if id_column is None:
        return list(tables)
    ids = pa.concat_arrays([chunk for table in tables for chunk in table[id_column].chunks])
    codes = ids.dictionary_encode().indices.fill_null(-1).to_numpy()
    are_latest = codes < 0
    are_latest[len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1]] = True
    masks = np.split(are_latest, np.cumsum(list(map(len, tables)))[:-1])
    return [t if m.all() else t.filter(m) for t, m in zip(tables, masks, strict=True)]


def _corrected(
    table: pa.Table,
    ids: pa.ChunkedArray,
    added_in: Sequence[int],
    corrections: dict[str, list[_Correction]],
) -> pa.Table:
    """`added_in` is the revision of each row, which outdates the corrections before it."""
    places = np.flatnonzero(pc.is_in(ids, pa.array(list(corrections), ids.type)))
    present = [name for name in (LABELS, UNKNOWN_LABELS) if name in table.column_names]
    rows = table.select(present).take(places).to_pylist()
    for place, id, row in zip(places.tolist(), ids.take(places).to_pylist(), rows, strict=True):
        for revision, on, unknown, stated in corrections[id]:
            if revision > added_in[place]:
                for column, labels in ((LABELS, on), (UNKNOWN_LABELS, unknown)):
                    kept = [n for n in row.get(column) or () if stated and n not in stated]
                    row[column] = kept + labels
    order = np.arange(len(table))
    order[places] = len(table) + np.arange(len(places))
    for column in (LABELS, UNKNOWN_LABELS):
        new = pa.chunked_array([[row.get(column) for row in rows]], table[LABELS].type)
        if column in present:
            cells = pa.chunked_array([*table[column].chunks, *new.chunks]).take(order)
            table = table.set_column(table.schema.get_field_index(column), column, cells)
        elif any(row.get(column) for row in rows):
            cells = pa.chunked_array([pa.nulls(len(table), new.type), *new.chunks]).take(order)
            table = table.append_column(column, cells)
    return table
