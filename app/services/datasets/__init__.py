"""Stored datasets as users see them. The other modules load Arrow, and so are imported late."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field

from app.services.datasets.requests import DraftOptions
from app.serving.workspace import Workspace
from app.store.datasets import DatasetStore
from app.store.manifest import Change, CurvePoint, Manifest, Reason, StoredPart
from labelset.documented import OMIT_NONE, Documented
from labelset.errors import DamagedFileError
from labelset.messages import count, listing, show
from labelset.options import FeatureType


class ColumnDescription(Documented):
    name: str
    type: FeatureType | None
    """By its first values, unless declared. null if it has none yet, or is not a feature."""


class DatasetDescription(Documented):
    name: str
    revision: int
    """Each change makes the next."""
    rows: int
    """Without those that have been replaced."""
    unlabelled_rows: Annotated[int | None, OMIT_NONE] = None
    """Among `rows`. Like the descriptions, it is given once a label has been declared."""
    columns: list[ColumnDescription]
    labels: list[str]
    """Those that a row has, and the declared ones."""
    label_descriptions: Annotated[dict[str, str] | None, OMIT_NONE] = None
    locked: bool = Field(False, exclude_if=lambda locked: not locked)
    """Whether rows with other labels are refused. Given only if they are."""
    id_column: str | None
    bytes: int
    """In the store, with the rows that have been replaced."""
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, name: str, manifest: Manifest, change: Change, **others: Any) -> Self:
        revision = change.revision
        types, descriptions = manifest.types(revision), manifest.descriptions(revision)
        return cls(
            name=name,
            revision=revision,
            rows=change.total_rows,
            unlabelled_rows=change.total_unlabelled or (0 if descriptions else None),
            columns=[ColumnDescription(name=n, type=kind) for n, kind in types.items()],
            labels=list(manifest.labels(revision)),
            label_descriptions=descriptions or None,
            locked=manifest.is_locked(revision),
            id_column=manifest.id_column,
            bytes=manifest.size(revision),
            created_at=manifest.parts[0].added_at,
            updated_at=change.added_at,
            **others,
        )


class Addition(DatasetDescription):
    warnings: list[str]


class Erasure(Addition):
    erased: int
    """How many of the ids the dataset had."""


class NextRow(Documented):
    id: str
    features: dict[str, Any]
    suggested: list[str]
    reason: Reason
    """Scores and guarantees rest on the random rows, so answer those even if they are dull."""


class NextRows(Documented):
    items: list[NextRow]


class Suggestion(Documented):
    id: str
    features: dict[str, Any]
    labels: list[str] | None
    """As stored. null if the row is unlabelled."""
    suggested: list[str]
    marginals: dict[str, float]
    """Each label's own probability, if there is a model."""


class LabellingProgress(Documented):
    rows: int
    labelled: int
    fair: int
    """The labelled rows that are a fair sample, on which scores and guarantees rest."""
    skipped: int
    counts: dict[str, int]
    """For each label, the rows that have it."""
    unknown: dict[str, int]
    """For each label that is unknown in some labelled rows, how many those are."""
    curve: list[CurvePoint]
    """A point for each retraining of the draft."""
    draft: DraftOptions
    """What it is trained with."""
    warnings: list[str]


class RevisionSummary(NamedTuple):
    revision: int
    added_at: datetime
    rows: int
    summary: str


def dataset_store(workspace: Workspace) -> DatasetStore:
    return DatasetStore(workspace.store)


def describe_dataset(workspace: Workspace, reference: str) -> DatasetDescription:
    store = dataset_store(workspace)
    dataset, manifest = store.resolve(reference)
    change = store.change(dataset.name, manifest, dataset.revision)
    return DatasetDescription.of(dataset.name, manifest, change)


def list_revisions(workspace: Workspace, name: str) -> list[RevisionSummary]:
    """Newest first. A run of corrections is listed once, as its last."""
    store, found = dataset_store(workspace), list[RevisionSummary]()
    dataset, manifest = store.resolve(name)
    parts = [part for part in manifest.parts if part.bytes or _label_changes(part)]
    ends = [*(part.revision - 1 for part in parts[1:]), dataset.revision]
    for part, end in zip(parts, ends, strict=True):
        said = ["added rows"] * bool(part.bytes) + _label_changes(part)
        found.append(
            RevisionSummary(part.revision, part.added_at, part.total_rows, "; ".join(said))
        )
        if end > part.revision:
            last = store.change(dataset.name, manifest, end)
            summary = count(end - part.revision, "correction")
            found.append(RevisionSummary(end, last.added_at, last.total_rows, summary))
    return found[::-1]


def _label_changes(part: StoredPart) -> list[str]:
    named = {
        "renamed": [f"{show(old)} to {show(new)}" for old, new in part.renamed.items() if new],
        "removed": [show(old) for old, new in part.renamed.items() if not new],
        "declared": list(map(show, part.descriptions)),
    }
    said = [f"{verb} {listing(labels, str)}" for verb, labels in named.items() if labels]
    return said if part.locked is None else [*said, "locked" if part.locked else "unlocked"]


def list_datasets(
    workspace: Workspace, limit: int, cursor: str | None
) -> tuple[list[DatasetDescription], str | None]:
    """The datasets after the cursor, by name, and the cursor for those that remain."""
    store, found = dataset_store(workspace), list[DatasetDescription]()
    for name in store.names():
        with suppress(DamagedFileError):  # asking for it by name tells why
            if name > (cursor or "") and (manifest := store.find(name)):
                if len(found) == limit:
                    return found, found[-1].name
                found.append(DatasetDescription.of(name, manifest, manifest.latest))
    return found, None
