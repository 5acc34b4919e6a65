"""Adding rows to a dataset, or correcting their labels. The first rows make the dataset."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import pyarrow as pa

from app.errors import IdempotencyKeyReusedError
from app.services.datasets import Addition, dataset_store
from app.services.datasets.labels import declare
from app.services.datasets.ledger import (
    Ledger,
    Step,
    changes_more_than_rows,
    open_ledger,
    row_labels,
)
from app.services.datasets.rows import (
    SPREADSHEET_DIGITS,
    is_fragile,
    latest_rows,
    stored_ids,
    stored_parts,
    upgrade,
    write_part,
)
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.datasets import DatasetStore
from app.store.manifest import Change, Correction, Manifest, RowLabels, StoredPart, labels_after
from labelset.errors import InvalidDataError, LimitExceededError, RequestError
from labelset.limits import Limits
from labelset.messages import count, listing, show, suggestion
from labelset.options import FeatureType, FileOptions
from labelset.sources import InlineRows, SentRows
from labelset.tables.context import KnownDataset
from labelset.tables.formats.batches import is_string
from labelset.tables.schema import LABELS, SPARSE_FEATURES, UNKNOWN_LABELS
from labelset.tables.stored import (
    StoredRows,
    check_types,
    join_tables,
    label_names,
    read_table,
    vector_sizes,
)


def add_rows(workspace: Workspace, name: str, sent: SentRows, key: str | None) -> Addition:
    store, settings = dataset_store(workspace), workspace.settings
    key, request = key and hashlib.sha256(key.encode()).hexdigest(), key and sent.digest()
    manifest = store.find(name) or Manifest.new()
    if key and (earlier := _change_with(key, request, store, name, manifest)):
        return Addition.of(name, manifest, earlier, warnings=[])
    part = manifest.next_part()
    part.key, part.request = key, request
    upgrade(store, name, manifest, part)
    declare(part, sent.options.label_descriptions, manifest.labels(), "`label_descriptions`")

    rows = _read(sent, manifest, part, settings)
    table, is_correction = _with_own_columns(rows, manifest)
    warnings = list(rows.warnings)
    if not isinstance(sent, InlineRows):
        table = _with_restored_ids(table, store, name, manifest, warnings)
    table = table if is_correction else _with_numbers(table, store, name, manifest)
    _check_declared_types(None if is_correction else table, store, name, manifest, part, settings)
    _settle_types(table, rows, manifest, part)
    _list_new_labels(table, manifest, part, warnings)

    ids = stored_ids(table, manifest)
    new_ids = list(compress(ids, ~store.holds(name, manifest, ids)))
    n_blank = table[manifest.id_column].null_count if manifest.id_column else len(table)
    if is_correction:
        _check_correction(new_ids, n_blank)
    else:
        warnings += _row_warnings(table, rows, manifest)
    manifest.has_fragile_ids |= any(map(is_fragile, new_ids))
    correction = None
    if len(new_ids) < len(ids):  # only then do the earlier rows' labels matter
        with open_ledger(store, name, manifest) as ledger:
            table = _without_unlabelled(table, ledger, is_correction, warnings)
            if is_correction:
                labels = _corrected(table, rows.stated_labels, ledger, manifest)
                correction = Correction(**dict(part), labels=labels)
            ledger.apply(Step(part, None if is_correction else table, correction))
            ledger.settle(part, correction, manifest)
    else:
        part.total_rows += len(table)
        part.total_unlabelled += table[LABELS].null_count

    with workspace.store.scratch_file() as file:
        if correction is None:
            _count_memory(part, table, manifest, warnings)
            part.bytes = write_part(table, file)
        _check_limits(manifest, part, settings)
        if correction is None:
            part.file = store.put(name, manifest, part.revision, file, "parquet")
    store.append(
        name, manifest, part if changes_more_than_rows(part) else None, correction, new_ids
    )
    return Addition.of(name, manifest, manifest.latest, warnings=warnings)


def _change_with(
    key: str, request: str | None, store: DatasetStore, name: str, manifest: Manifest
) -> Change | None:
    changes: list[Change] = [*manifest.parts, *store.corrections(name, manifest)]
    earlier = next((change for change in changes if change.key == key), None)
    if earlier and earlier.request != request:
        raise IdempotencyKeyReusedError(
            f"Revision {earlier.revision} was added with this Idempotency-Key but another request. "
            "Use a new key for a new request."
        )
    return earlier


# Labels


def _list_new_labels(
    table: pa.Table, manifest: Manifest, part: StoredPart, warnings: list[str]
) -> None:
    known = labels_after(part, manifest.labels())
    found = [label for label in label_names(table) if label not in known]
    if manifest.is_locked() and (new := part.new_labels + found):
        raise InvalidDataError(
            f"The dataset's labels are locked, and do not include {listing(new)}."
            f"{suggestion(new[0], manifest.labels())} Correct the rows, or add to its labels first."
        )
    if part.unknown_before:
        warnings.append(f"New labels, unknown in the earlier rows: {listing(part.unknown_before)}.")
    if found and known:
        warnings.append(f"New labels, which are off in the earlier rows: {listing(found)}.")
    part.new_labels += found


def _row_warnings(table: pa.Table, rows: StoredRows, manifest: Manifest) -> Iterator[str]:
    if rows.stated_labels is not None and (
        unstated := [label for label in manifest.labels() if label not in rows.stated_labels]
    ):
        yield f"Labels without a column are off in these rows: {listing(unstated)}."
    unlabelled = table.filter(table[LABELS].is_null())
    if n_blank := len(unlabelled) - len(stored_ids(unlabelled, manifest)):
        yield f"With no id, {count(n_blank, 'unlabelled row')} cannot be offered for labelling."


def _without_unlabelled(
    table: pa.Table, ledger: Ledger, is_correction: bool, warnings: list[str]
) -> pa.Table:
    """Sending a file of unlabelled rows again must not undo the answers given since."""
    rows = zip(
        table[ledger.id_column].to_pylist(), table[LABELS].is_null().to_pylist(), strict=True
    )
    kept = [not is_null or not (is_correction or ledger.rows.get(id)) for id, is_null in rows]
    if is_correction and not any(kept):
        raise InvalidDataError(
            "These rows have only ids. Give their labels, or all of the columns."
        )
    if left_out := kept.count(False):
        warnings.append(f"Left {count(left_out, 'stored row')} as before, as no label was given.")
    return table.filter(kept)


def _corrected(
    table: pa.Table, stated: Collection[str] | None, ledger: Ledger, manifest: Manifest
) -> dict[str, RowLabels | None]:
    """Tags replace all of a row's labels, while 0/1 columns change only those that they name."""
    found = dict(zip(table[ledger.id_column].to_pylist(), row_labels(table), strict=True))
    unlabelled, stated = RowLabels((), tuple(manifest.labels())), stated and set(stated)
    for id, given in found.items():
        if stated and given:
            kept = ([n for n in own if n not in stated] for own in ledger.rows[id] or unlabelled)
            found[id] = RowLabels(*((*old, *new) for old, new in zip(kept, given, strict=True)))
    return found


# Columns


def _read(sent: SentRows, manifest: Manifest, part: StoredPart, limits: Limits) -> StoredRows:
    """The rows, read by what the dataset knows. The first rows define its columns."""
    options = _with_roles(sent.options, manifest)
    content = _named(sent, manifest) if isinstance(sent, InlineRows) else sent.path
    labels = labels_after(part, manifest.labels())
    known = KnownDataset(
        columns=manifest.types() | part.columns,
        blank=frozenset(manifest.blank),
        is_sparse=manifest.is_sparse,
        date_orders=manifest.date_orders,
        labels=tuple(labels),
        label_columns=tuple(manifest.label_columns),
        # By every label that it has had, as some may have been renamed or removed since.
        has_indicators=any(
            n in manifest.label_columns for p in manifest.parts for n in p.new_labels
        ),
        takes_unlabelled=manifest.latest.total_unlabelled > 0
        or any(text is not None for text in labels.values()),
    )
    rows = read_table(content, options, limits, known)
    if not manifest.parts:
        if rows.table[LABELS].null_count and not options.id_column:
            rows, options = _with_id_column(rows, options, manifest)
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


def _with_id_column(
    rows: StoredRows, options: FileOptions, manifest: Manifest
) -> tuple[StoredRows, FileOptions]:
    """Answers need ids. They are the rows' own `id`, if that tells them apart, or else numbers."""
    table, column = rows.table, "id"
    own = table[column] if column in table.column_names else pa.nulls(len(table))
    is_plain = pa.types.is_integer(own.type) or is_string(own.type)
    ids = own.cast(pa.large_string()) if is_plain else pa.nulls(len(table))
    if len({id.strip() for id in ids.to_pylist() if id} - {""}) == len(table):
        ids = pa.array([id.strip() for id in ids.to_pylist()], pa.large_string())
        table = table.set_column(table.column_names.index(column), column, ids)
    else:
        while column in table.column_names:
            column = f"row_{column}"
        table, manifest.last_number = table.add_column(0, column, pa.nulls(len(table))), 0
    said = f"Unlabelled rows need ids, so {show(column)} is the dataset's `id_column`."
    rows = rows._replace(table=table, warnings=(*rows.warnings, said))
    return rows, replace(options, id_column=column)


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


def _with_own_columns(rows: StoredRows, manifest: Manifest) -> tuple[pa.Table, bool]:
    """Without the columns that the first rows left out, and whether only the id is left."""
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
    is_correction = bool(missing) and [n for n in own if n in present] == [manifest.id_column]
    if is_correction or (missing == [manifest.id_column] and manifest.last_number is not None):
        missing = []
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
        if extra and not rows.label_columns and table[LABELS].null_count == len(table):
            message += " If they hold labels, name them in `label_columns`."
        raise InvalidDataError(message)
    return table.drop_columns(spare), is_correction


def _check_declared_types(
    table: pa.Table | None,
    store: DatasetStore,
    name: str,
    manifest: Manifest,
    part: StoredPart,
    limits: Limits,
) -> None:
    """A type that is declared late must also fit the stored rows that stay."""
    declared = manifest.declared_types()
    changed = {n: kind for n, kind in part.feature_types.items() if declared.get(n) != kind}
    if not changed or not manifest.parts:
        return
    tables = [stored_parts(store, name, manifest), *[table] * (table is not None)]
    try:
        check_types(join_tables(latest_rows(tables, manifest.id_column)), changed, limits)
    except InvalidDataError as error:
        raise InvalidDataError(f"`feature_types` does not fit the stored rows. {error}") from None


def _settle_types(table: pa.Table, rows: StoredRows, manifest: Manifest, part: StoredPart) -> None:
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
_KEEP_IDS = "Start again from the original file: as .xlsx, or with that column imported as text."


def _with_numbers(table: pa.Table, store: DatasetStore, name: str, manifest: Manifest) -> pa.Table:
    """In a dataset that gives out its own ids, the rows that have none get the next free ones."""
    column = manifest.id_column
    if manifest.last_number is None or column is None:
        return table
    given = table[column].to_pylist() if column in table.column_names else [None] * len(table)
    free, own = list[str](), set(given)
    while (wanted := given.count(None) - len(free)) > 0:
        numbers = [str(manifest.last_number + 1 + n) for n in range(wanted)]
        manifest.last_number += wanted
        free += (
            n for n in compress(numbers, ~store.holds(name, manifest, numbers)) if n not in own
        )
    free.reverse()
    ids = pa.array([id or free.pop() for id in given], pa.large_string())
    return table.drop_columns([column] * (column in table.column_names)).add_column(0, column, ids)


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
    if manifest.id_column not in table.column_names:
        return table
    ids = stored_ids(table, manifest)
    unknown = list(compress(ids, ~store.holds(name, manifest, ids)))
    rounded: list[str] = []
    restored: dict[str, str] = {}
    numbers = list(filter(_WHOLE_NUMBER.fullmatch, unknown))
    # One id that kept its zeros or its digits shows that the file's ids were treated as text.
    if not any(map(is_fragile, ids)) and any(
        manifest.has_fragile_ids or not id.isdigit() for id in numbers if manifest.parts
    ):
        assert manifest.id_column is not None
        originals: dict[str, list[str]] = {}
        for id in stored_ids(stored_parts(store, name, manifest, [manifest.id_column]), manifest):
            originals.setdefault(_as_rounded(id), []).append(id)
        for id in numbers:
            match originals.get(_as_rounded(id), []):
                case [original] if _digits(original) == _digits(id):
                    restored[id] = original
                case candidates if any(map(is_fragile, candidates)):
                    rounded.append(id)
    if len(rounded) == 1 and rounded[0].isdigit() and len(rounded[0]) == SPREADSHEET_DIGITS + 1:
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
    is_long = digits.isdigit() and len(digits) > SPREADSHEET_DIGITS
    return digits[: SPREADSHEET_DIGITS - 1].ljust(len(digits), "0") if is_long else digits


# Limits


def _count_memory(
    part: StoredPart, table: pa.Table, manifest: Manifest, warnings: list[str]
) -> None:
    """A replaced row is taken to have been of average size."""
    before = manifest.latest.total_rows
    if replaced := before + len(table) - part.total_rows:
        warnings.append(f"Replaced {count(replaced, 'row')} with the same id.")
        part.total_memory -= part.total_memory * replaced // before
    part.total_memory += table.nbytes


def _check_limits(manifest: Manifest, part: StoredPart, settings: Settings) -> None:
    """What training would refuse is not let in. A dataset past a limit can still be corrected."""
    if (size := manifest.size() + part.bytes) > settings.max_dataset_bytes:
        raise LimitExceededError(
            f"With these rows the dataset would take {size:,} bytes, past the limit of "
            f"{settings.max_dataset_bytes:,}. Raise LABELSET_MAX_DATASET_BYTES on the server, or "
            "export it into a new one, which drops the rows that have been replaced."
        )
    settings.check("max_labels", len(labels_after(part, manifest.labels())), "labels")
    last = manifest.parts[-1] if manifest.parts else None
    if not last or part.total_rows > last.total_rows:
        settings.check("max_rows", part.total_rows, "rows in the dataset")
    if not last or part.total_memory > last.total_memory:
        settings.check("max_memory_bytes", part.total_memory, "bytes of rows in the dataset")
