"""A revision's rows, for a job or as a file."""

import csv
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from app.cells import safe_cell
from app.services.datasets import dataset_store
from app.serving.workspace import Workspace
from app.store.datasets import Manifest, damaged_part
from labelset.names import DatasetRevision
from labelset.tables import FileOptions, Purpose
from labelset.tables.dataset import Dataset, Schema
from labelset.tables.stored import join_tables, to_dataset

_ROWS_PER_BATCH = 4_096


def read_dataset(
    workspace: Workspace,
    reference: str,
    given: FileOptions,
    purpose: Purpose,
    schema: Schema | None,
) -> tuple[DatasetRevision, Dataset]:
    """The request's options take precedence over the dataset's own."""
    revision, manifest = dataset_store(workspace).resolve(reference)
    roles: dict[str, Any] = manifest.roles | given.role_columns
    displaced = [name for name in manifest.not_features if name not in roles.values()]
    ignored = (*given.ignore_columns, *displaced)
    types = {name: kind for name, kind in manifest.feature_types.items() if name not in ignored}
    types |= given.feature_types
    options = replace(given, ignore_columns=ignored, feature_types=types, **roles)
    table = _table(workspace, revision, manifest)
    return revision, to_dataset(table, options, workspace.settings, purpose, schema)


def export_dataset(
    workspace: Workspace, reference: str, path: Path, as_csv: bool
) -> DatasetRevision:
    revision, manifest = dataset_store(workspace).resolve(reference)
    table = _table(workspace, revision, manifest)
    if as_csv:
        _write_csv(table, path)
    else:
        pq.write_table(table, path)
    return revision


def _table(workspace: Workspace, dataset: DatasetRevision, manifest: Manifest) -> pa.Table:
    store, parts = dataset_store(workspace), manifest.parts[: dataset.revision]
    workspace.settings.check("max_rows", parts[-1].total_rows, "rows")
    workspace.settings.check("max_memory_bytes", sum(p.memory for p in parts), "bytes of rows")
    tables = []
    for number in range(1, dataset.revision + 1):
        with store.reading(dataset.name, manifest, number) as path:
            try:
                tables.append(pq.ParquetFile(path, page_checksum_verification=True).read())
            except (pa.ArrowInvalid, OSError):
                raise damaged_part(dataset.name, number) from None
    table, id_column = join_tables(tables), manifest.roles.get("id_column")
    return table.filter(_are_latest(table[id_column])) if id_column else table


def _are_latest(ids: pa.ChunkedArray) -> pa.Array:
    """For each row, whether no later one has its id. A row without an id is never replaced."""
    codes = ids.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    are_latest = codes < 0
    are_latest[len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1]] = True
    return pa.array(are_latest)


def _write_csv(table: pa.Table, path: Path) -> None:
    def cell(value: object) -> object:
        is_nested = isinstance(value, list | dict)
        return json.dumps(value, ensure_ascii=False, default=str) if is_nested else safe_cell(value)

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(safe_cell, table.column_names))
        for batch in table.to_batches(_ROWS_PER_BATCH):
            writer.writerows(
                map(cell, r.values()) for r in batch.to_pylist(maps_as_pydicts="lossy")
            )
