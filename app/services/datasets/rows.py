"""Adding rows to a dataset, and reading a revision's rows for a job or as a file."""

import csv
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from app.cells import safe_cell
from app.errors import IdempotencyKeyReusedError
from app.services.datasets import Addition, DatasetDescription, dataset_store
from app.services.sources import InlineRows, SentRows
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.datasets import Manifest, Part, damaged_part
from labelset.errors import InvalidDataError, LimitExceededError, RequestError
from labelset.messages import count, listing, show
from labelset.names import DatasetRevision
from labelset.tables import FileOptions, Purpose
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import Schema
from labelset.tables.stored import (
    column_types,
    join_tables,
    label_names,
    read_table,
    to_dataset,
    vector_sizes,
)
from labelset.tables.table import LABELS, SPARSE_FEATURES, UNKNOWN_LABELS

_ROWS_PER_BATCH = 4_096


def add_rows(workspace: Workspace, name: str, sent: SentRows, key: str | None) -> Addition:
    """The lock covers the reading too, since the dataset says how its columns are to be read."""
    store, settings = dataset_store(workspace), workspace.settings
    key, request = key and hashlib.sha256(key.encode()).hexdigest(), key and sent.digest()
    with store.lock(name), workspace.store.scratch_file() as file:
        manifest = store.find(name) or Manifest()
        if key and (earlier := _revision_with(manifest, key, request)):
            return _addition(name, earlier, manifest, [])
        table, warnings = _read(sent, manifest, settings)
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)
        known = {label for part in manifest.parts for label in part.new_labels}
        part = Part(
            added_at=datetime.now(UTC),
            bytes=file.stat().st_size,
            memory=table.nbytes,
            new_labels=[label for label in label_names(table) if label not in known],
            key=key,
            request=request,
        )
        _check_room([*manifest.parts, part], settings)
        id_column = manifest.roles.get("id_column")
        ids = table[id_column].to_pylist() if id_column else [None] * len(table)
        store.append(name, manifest, part, file, ids)

    if len(manifest.parts) > 1:
        warnings += _changes(manifest, len(table), sent.options.label_columns)
    return _addition(name, len(manifest.parts), manifest, warnings)


def _changes(manifest: Manifest, added: int, label_columns: Sequence[str]) -> Iterator[str]:
    before, part = manifest.parts[-2:]
    if part.new_labels:
        yield f"New labels, which are off in the earlier rows: {listing(part.new_labels)}."
    if len(label_columns) > 1 and len(manifest.label_columns) > 1:
        labels = set(manifest.parts[0].new_labels) - set(label_columns)
        if unstated := [column for column in manifest.label_columns if column in labels]:
            yield f"Labels without a column are off in these rows: {listing(unstated)}."
    if replaced := before.total_rows + added - part.total_rows:
        yield f"Replaced {count(replaced, 'row')} with the same id."


def _addition(name: str, revision: int, manifest: Manifest, warnings: list[str]) -> Addition:
    description = DatasetDescription.of(DatasetRevision(name, revision), manifest)
    return Addition(**dict(description), warnings=warnings)


def _revision_with(manifest: Manifest, key: str, request: str | None) -> int | None:
    for revision, part in enumerate(manifest.parts, start=1):
        if part.key == key and part.request != request:
            raise IdempotencyKeyReusedError(
                f"Revision {revision} was added with this Idempotency-Key but another request. "
                "Use a new key for a new request."
            )
        if part.key == key:
            return revision
    return None


def _read(sent: SentRows, manifest: Manifest, settings: Settings) -> tuple[pa.Table, list[str]]:
    """The rows with the dataset's columns. The manifest takes in what they add to those."""
    options = _with_roles(sent.options, manifest)
    types = {name: kind for name, kind in manifest.columns.items() if kind}
    content = _named(sent, manifest) if isinstance(sent, InlineRows) else sent.path
    table, warnings = read_table(content, options, settings, types | dict(options.feature_types))
    if manifest.parts:
        table = _matched(table, manifest, has_named_labels=bool(options.label_columns))
    else:
        _define(manifest, table, options)
    manifest.feature_types |= options.feature_types
    manifest.columns |= {n: t for n, t in options.feature_types.items() if n in manifest.columns}
    manifest.columns |= dict.fromkeys(manifest.not_features)
    for name, size in vector_sizes(table, manifest.columns).items():
        if size != (own := manifest.vector_sizes.setdefault(name, size)):
            raise InvalidDataError(
                f"The vectors in column {show(name)} have {size:,} numbers, "
                f"and the dataset's {own:,}."
            )
    return table, list(warnings)


def _define(manifest: Manifest, first: pa.Table, options: FileOptions) -> None:
    if options.id_column and options.id_column not in first.column_names:
        raise InvalidDataError("A sparse feature cannot be a dataset's id_column. Leave that out.")
    manifest.roles, manifest.ignored = options.role_columns, list(options.ignore_columns)
    manifest.label_columns = list(options.label_columns)
    manifest.is_sparse = SPARSE_FEATURES in first.column_names
    manifest.columns = {
        name: None if first[name].null_count == len(first) else kind
        for name, kind in column_types(first, options).items()
    }


def _with_roles(options: FileOptions, manifest: Manifest) -> FileOptions:
    for option, column in options.role_columns.items() if manifest.parts else ():
        if (own := manifest.roles.get(option)) != column:
            raise RequestError(
                f"The dataset's {option} is {show(own) if own else 'not set'}, and only its first "
                f"rows can set it. Leave {option} out."
            )
    roles: dict[str, Any] = manifest.roles
    return replace(options, **roles)


def _named(sent: InlineRows, manifest: Manifest) -> dict[str, Any]:
    """Arrays without names are in the dataset's order."""
    match sent.fields:
        case {"features": [list(first), *_]} if len(first) == len(manifest.columns):
            return {"feature_names": list(manifest.columns), **sent.fields}
    return dict(sent.fields)


def _matched(table: pa.Table, manifest: Manifest, has_named_labels: bool) -> pa.Table:
    """Without the columns that the first rows left out, and with exactly the others."""
    present = [name for name in table.column_names if name not in (LABELS, UNKNOWN_LABELS)]
    spare = [name for name in present if name not in manifest.columns and name != SPARSE_FEATURES]
    if not has_named_labels and (own := [n for n in spare if n in manifest.label_columns]):
        raise InvalidDataError(
            f"The file has both predicted labels and the dataset's {listing(own)}. "
            "Say which to take, with label_columns."
        )
    extra = [name for name in spare if name not in (*manifest.ignored, *manifest.label_columns)]
    missing = [name for name in manifest.columns if name not in table.column_names]
    if (SPARSE_FEATURES in present) != manifest.is_sparse:
        (missing if manifest.is_sparse else extra).append(SPARSE_FEATURES)
    if extra or missing:
        raise InvalidDataError(
            "The columns differ from the dataset's."
            + (f" These rows lack {listing(missing)}; add them, if only blank." if missing else "")
            + (f" It has no {listing(extra)}; leave them out with ignore_columns." if extra else "")
        )
    return table.drop_columns(spare)


def _check_room(parts: list[Part], settings: Settings) -> None:
    if (size := sum(part.bytes for part in parts)) > settings.max_dataset_bytes:
        raise LimitExceededError(
            f"With these rows the dataset would take {size:,} bytes, past the limit of "
            f"{settings.max_dataset_bytes:,}. Raise LABELSET_MAX_DATASET_BYTES on the server, or "
            "export it into a new one, which drops the rows that have been replaced."
        )
    settings.check("max_labels", sum(len(part.new_labels) for part in parts), "labels")


def read_dataset(
    workspace: Workspace,
    reference: str,
    given: FileOptions,
    purpose: Purpose,
    schema: Schema | None,
) -> tuple[DatasetRevision, ParsedRows]:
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
