"""Adding rows to a dataset, or correcting their labels. The first rows make the dataset."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import compress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from app.errors import IdempotencyKeyReusedError
from app.services.datasets import Addition, DatasetDescription, dataset_store
from app.services.datasets.rows import latest_rows, stored_rows
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.datasets import FORMAT, DatasetStore, Manifest, Part
from labelset.errors import InvalidDataError, LimitExceededError, RequestError
from labelset.limits import Limits
from labelset.messages import count, listing, show
from labelset.names import DatasetRevision
from labelset.options import FeatureType, FileOptions
from labelset.sources import InlineRows, SentRows
from labelset.tables.context import KnownDataset
from labelset.tables.schema import LABELS, SPARSE_FEATURES, UNKNOWN_LABELS
from labelset.tables.stored import (
    StoredRows,
    check_types,
    column_types,
    join_tables,
    label_names,
    read_table,
    vector_sizes,
)


def add_rows(workspace: Workspace, name: str, sent: SentRows, key: str | None) -> Addition:
    store, settings = dataset_store(workspace), workspace.settings
    key, request = key and hashlib.sha256(key.encode()).hexdigest(), key and sent.digest()
    manifest = store.find(name) or Manifest.new()
    if key and (earlier := _revision_with(manifest, key, request)):
        return _addition(name, earlier, manifest, [])
    part = Part(added_at=datetime.now(UTC), bytes=0, key=key, request=request)
    if manifest.format < FORMAT:
        _upgrade(store, name, manifest, part)

    rows = _read(sent, manifest, part, settings)
    table, warnings = _with_own_columns(rows, manifest, part), list(rows.warnings)
    if not isinstance(sent, InlineRows):
        table = _with_restored_ids(table, store, name, manifest, warnings)
    _check_declared_types(table, store, name, manifest, part, settings)
    _settle_types(table, rows, manifest, part)
    known = set(manifest.labels())
    part.new_labels = [label for label in label_names(table) if label not in known]

    ids = _ids(table, manifest)
    new_ids = list(compress(ids, ~store.holds(name, manifest, ids)))
    n_blank = table[manifest.id_column].null_count if manifest.id_column else len(table)
    if part.is_correction:
        _check_correction(new_ids, n_blank)
    manifest.has_fragile_ids |= any(map(_is_fragile, new_ids))
    _count(part, table, len(new_ids) + n_blank, manifest)
    warnings += _changes(manifest, part, len(table), rows)
    with workspace.store.scratch_file() as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)
        part.bytes = file.stat().st_size
        _check_limits(manifest, part, settings)
        store.append(name, manifest, part, file, new_ids)
    return _addition(name, len(manifest.parts), manifest, warnings)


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


def _upgrade(store: DatasetStore, name: str, manifest: Manifest, part: Part) -> None:
    """Learn from the rows, once, what format 1 did not record."""
    table = stored_rows(store, name, manifest)
    untyped = [n for n, t in manifest.columns.items() if not t and n not in manifest.not_features]
    found = column_types(table.select(untyped))
    part.columns = {column: kind for column, kind in found.items() if kind}
    manifest.blank = [column for column in untyped if column not in found]
    manifest.has_fragile_ids = any(map(_is_fragile, _ids(table, manifest)))
    manifest.parts[-1].total_memory = table.nbytes
    manifest.format = FORMAT


def _changes(manifest: Manifest, part: Part, n_rows: int, rows: StoredRows) -> Iterator[str]:
    if not manifest.parts:
        return
    if part.new_labels:
        yield f"New labels, which are off in the earlier rows: {listing(part.new_labels)}."
    if part.is_correction:
        return
    if rows.stated_labels is not None and (
        unstated := [label for label in manifest.labels() if label not in rows.stated_labels]
    ):
        yield f"Labels without a column are off in these rows: {listing(unstated)}."
    if replaced := manifest.parts[-1].total_rows + n_rows - part.total_rows:
        yield f"Replaced {count(replaced, 'row')} with the same id."


# Columns


def _read(sent: SentRows, manifest: Manifest, part: Part, limits: Limits) -> StoredRows:
    """The rows, read by what the dataset knows. The first rows define its columns."""
    options = _with_roles(sent.options, manifest)
    content = _named(sent, manifest) if isinstance(sent, InlineRows) else sent.path
    known = KnownDataset(
        columns=manifest.types() | part.columns,
        blank=frozenset(manifest.blank),
        date_orders=manifest.date_orders,
        labels=tuple(manifest.labels()),
        label_columns=tuple(manifest.label_columns),
    )
    rows = read_table(content, options, limits, known)
    if not manifest.parts:
        names = rows.table.column_names
        if options.id_column and options.id_column not in names:
            raise InvalidDataError("A sparse feature cannot be a dataset's `id_column`.")
        manifest.roles, manifest.ignored = options.role_columns, list(options.ignore_columns)
        manifest.label_columns = list(rows.label_columns)
        manifest.is_sparse = SPARSE_FEATURES in names
        manifest.blank = [n for n in names if n not in (LABELS, UNKNOWN_LABELS, SPARSE_FEATURES)]
        manifest.columns = dict.fromkeys(manifest.blank)
    part.feature_types = dict(options.feature_types)
    return rows


def _with_roles(options: FileOptions, manifest: Manifest) -> FileOptions:
    for option, column in options.role_columns.items() if manifest.parts else ():
        if (own := manifest.roles.get(option)) != column:
            raise RequestError(
                f"The dataset's `{option}` is {show(own) if own else 'not set'}, and only its "
                f"first rows can set it. Leave `{option}` out."
            )
    roles: dict[str, Any] = manifest.roles
    return replace(options, **roles)


def _named(sent: InlineRows, manifest: Manifest) -> dict[str, Any]:
    """Arrays without names are in the dataset's order."""
    match sent.fields:
        case {"features": [list(first), *_]} if len(first) == len(manifest.columns):
            return {"feature_names": list(manifest.columns), **sent.fields}
    return dict(sent.fields)


def _with_own_columns(rows: StoredRows, manifest: Manifest, part: Part) -> pa.Table:
    """Without the columns that the first rows left out, and with all the others or just the id."""
    table = rows.table
    present = [name for name in table.column_names if name not in (LABELS, UNKNOWN_LABELS)]
    own = [*manifest.columns, *[SPARSE_FEATURES] * manifest.is_sparse]
    spare = [name for name in present if name not in own]
    if rows.are_predicted and (both := [name for name in spare if name in manifest.label_columns]):
        raise InvalidDataError(
            f"The file has both predicted labels and the dataset's {listing(both)}. "
            "Say which to take, with `label_columns`."
        )
    extra = [name for name in spare if name not in (*manifest.ignored, *manifest.label_columns)]
    missing = [name for name in own if name not in present]
    if missing and [name for name in own if name in present] == [manifest.id_column]:
        part.is_correction, part.stated_labels, missing = True, rows.stated_labels, []
    if extra or missing:
        message = "The columns differ from the dataset's."
        if missing:
            message += f" These rows lack {listing(missing)}."
        if missing and manifest.id_column:
            message += (
                " A row replaces the stored one whole, so send all of its values; or to change "
                f"only its labels, send just those and {show(manifest.id_column)}."
            )
        if extra:
            message += f" It has no {listing(extra)}; leave them out with `ignore_columns`."
        raise InvalidDataError(message)
    return table.drop_columns(spare)


def _check_declared_types(
    table: pa.Table, store: DatasetStore, name: str, manifest: Manifest, part: Part, limits: Limits
) -> None:
    """A type that is declared late must also fit the stored rows that stay."""
    declared = manifest.declared_types()
    changed = {n: kind for n, kind in part.feature_types.items() if declared.get(n) != kind}
    if not changed or not manifest.parts:
        return
    tables = [stored_rows(store, name, manifest), *[table] * (not part.is_correction)]
    try:
        check_types(join_tables(latest_rows(tables, manifest.id_column)), changed, limits)
    except InvalidDataError as error:
        raise InvalidDataError(f"`feature_types` does not fit the stored rows. {error}") from None


def _settle_types(table: pa.Table, rows: StoredRows, manifest: Manifest, part: Part) -> None:
    """A column's first values decide what later ones must be."""
    before = manifest.types()
    found: Mapping[str, FeatureType | None] = {**rows.types, **part.feature_types}
    for column, kind in found.items():
        if column in before and column not in manifest.not_features and kind != before[column]:
            part.columns[column] = kind
    manifest.blank = [column for column in manifest.blank if column not in found]
    manifest.date_orders |= rows.date_orders
    for column, size in vector_sizes(table, before | part.columns).items():
        if size != (own := manifest.vector_sizes.setdefault(column, size)):
            raise InvalidDataError(
                f"The vectors in column {show(column)} have {size:,} numbers, "
                f"and the dataset's {own:,}."
            )


# Ids

_WHOLE_NUMBER = re.compile(r"0*([0-9]+?)(?:[.,]0+)?")
_SPREADSHEET_DIGITS = 15
_KEEP_IDS = "Start again from the original file: as .xlsx, or with that column imported as text."


def _ids(table: pa.Table, manifest: Manifest) -> list[str]:
    """Each once, and without blank ones."""
    column = manifest.id_column
    return list(table[column].drop_null().unique().to_pylist()) if column else []


def _check_correction(unknown_ids: Sequence[str], n_blank: int) -> None:
    rule = "Rows with only an id and labels correct stored rows"
    if unknown_ids:
        raise InvalidDataError(
            f"{rule}, and the dataset has none with the id {listing(unknown_ids)}. "
            "To add a row, send all of its columns."
        )
    if n_blank:
        raise InvalidDataError(f"{rule}, and the id is blank in {count(n_blank, 'row')}.")


def _with_restored_ids(
    table: pa.Table, store: DatasetStore, name: str, manifest: Manifest, warnings: list[str]
) -> pa.Table:
    """A spreadsheet takes ids for numbers. Lost zeros are put back, and lost digits refused."""
    ids = _ids(table, manifest)
    unknown = list(compress(ids, ~store.holds(name, manifest, ids)))
    rounded: list[str] = []
    restored: dict[str, str] = {}
    numbers = list(filter(_WHOLE_NUMBER.fullmatch, unknown))
    # One id that kept its zeros or its digits shows that the file's ids were treated as text.
    if not any(map(_is_fragile, ids)) and any(
        manifest.has_fragile_ids or not id.isdigit() for id in numbers if manifest.parts
    ):
        assert manifest.id_column is not None
        originals: dict[str, list[str]] = {}
        for id in _ids(stored_rows(store, name, manifest, [manifest.id_column]), manifest):
            originals.setdefault(_as_rounded(id), []).append(id)
        for id in numbers:
            match originals.get(_as_rounded(id), []):
                case [original] if _digits(original) == _digits(id):
                    restored[id] = original
                case candidates if any(map(_is_fragile, candidates)):
                    rounded.append(id)
    if len(rounded) == 1 and rounded[0].isdigit() and len(rounded[0]) == _SPREADSHEET_DIGITS + 1:
        # A single last digit may be 0 by chance.
        warnings.append(f"The new id {show(rounded[0])} may be a stored one that was rounded.")
    elif rounded:
        raise InvalidDataError(
            f"Ids such as {listing(rounded)} have lost digits, as when a spreadsheet takes them "
            f"for numbers, so their rows cannot be told apart. {_KEEP_IDS}"
        )
    if not restored:
        return table
    sent, original = next(iter(restored.items()))
    warnings.append(
        f"Matched {count(len(restored), 'id')} that a spreadsheet seems to have changed, by "
        f"leading zeros or a decimal point: {show(sent)} is taken for {show(original)}."
    )
    place = table.schema.get_field_index(manifest.id_column)
    cells = [restored.get(id, id) for id in table[place].to_pylist()]
    return table.set_column(place, table.field(place), pa.array(cells, table.field(place).type))


def _digits(id: str) -> str:
    number = _WHOLE_NUMBER.fullmatch(id)
    return number[1] if number else id


def _as_rounded(id: str) -> str:
    """Equal for an id and what a spreadsheet makes of it, which may round the last digit up."""
    digits = _digits(id)
    is_long = digits.isdigit() and len(digits) > _SPREADSHEET_DIGITS
    return digits[: _SPREADSHEET_DIGITS - 1].ljust(len(digits), "0") if is_long else digits


def _is_fragile(id: str) -> bool:
    """Whether it has a leading zero, or more digits than a spreadsheet keeps."""
    is_padded = id.startswith("0") and len(id) > 1
    return id.isdigit() and (is_padded or len(id.rstrip("0")) > _SPREADSHEET_DIGITS)


# Limits


def _count(part: Part, table: pa.Table, n_new: int, manifest: Manifest) -> None:
    """The totals of the new revision. A replaced row is taken to have been of average size."""
    if not manifest.parts:
        part.total_rows, part.total_memory = n_new, table.nbytes
        return
    last = manifest.parts[-1]
    part.total_rows, part.total_memory = last.total_rows + n_new, last.total_memory
    if not part.is_correction:
        replaced = min(len(table) - n_new, last.total_rows)
        part.total_memory += table.nbytes - last.total_memory * replaced // last.total_rows


def _check_limits(manifest: Manifest, part: Part, settings: Settings) -> None:
    """What training would refuse is not let in. A dataset past a limit can still be corrected."""
    parts = [*manifest.parts, part]
    if (size := sum(each.bytes for each in parts)) > settings.max_dataset_bytes:
        raise LimitExceededError(
            f"With these rows the dataset would take {size:,} bytes, past the limit of "
            f"{settings.max_dataset_bytes:,}. Raise LABELSET_MAX_DATASET_BYTES on the server, or "
            "export it into a new one, which drops the rows that have been replaced."
        )
    settings.check("max_labels", sum(len(each.new_labels) for each in parts), "labels")
    last = manifest.parts[-1] if manifest.parts else None
    if not last or part.total_rows > last.total_rows:
        settings.check("max_rows", part.total_rows, "rows in the dataset")
    if not last or part.total_memory > last.total_memory:
        settings.check("max_memory_bytes", part.total_memory, "bytes of rows in the dataset")
