"""Stored datasets as users see them. The other modules load Arrow, and so are imported late."""

from contextlib import suppress
from datetime import datetime

from app.serving.workspace import Workspace
from app.store.datasets import DatasetStore, Manifest
from labelset.documented import Documented
from labelset.errors import DamagedFileError
from labelset.names import DatasetRevision
from labelset.options import FeatureType


class ColumnDescription(Documented):
    name: str
    type: FeatureType | None
    """By its first values, unless declared. null if it has none yet, or is not a feature."""


class DatasetDescription(Documented):
    name: str
    revision: int
    """Each addition makes the next."""
    rows: int
    """Without those that have been replaced."""
    columns: list[ColumnDescription]
    labels: list[str]
    """All that any row has had."""
    id_column: str | None
    bytes: int
    """In the store, with the rows that have been replaced."""
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, dataset: DatasetRevision, manifest: Manifest) -> "DatasetDescription":
        parts, types = manifest.parts[: dataset.revision], manifest.types(dataset.revision)
        return cls(
            name=dataset.name,
            revision=dataset.revision,
            rows=parts[-1].total_rows,
            columns=[ColumnDescription(name=n, type=kind) for n, kind in types.items()],
            labels=manifest.labels(dataset.revision),
            id_column=manifest.id_column,
            bytes=sum(part.bytes for part in parts),
            created_at=parts[0].added_at,
            updated_at=parts[-1].added_at,
        )


class Addition(DatasetDescription):
    warnings: list[str]


def dataset_store(workspace: Workspace) -> DatasetStore:
    return DatasetStore(workspace.store.blobs)


def describe_dataset(workspace: Workspace, reference: str) -> DatasetDescription:
    return DatasetDescription.of(*dataset_store(workspace).resolve(reference))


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
                latest = DatasetRevision(name, len(manifest.parts))
                found.append(DatasetDescription.of(latest, manifest))
    return found, None
