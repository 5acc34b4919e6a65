"""Stored datasets: a Parquet part for each addition, and a manifest that lists the parts.

Revision n is the first n parts. An addition writes its files first and the manifest last, so a
crash leaves it whole or absent.
"""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from app.errors import DatasetNotFoundError
from app.store.blobs import Blobs
from app.store.locks import Locks
from labelset.errors import DamagedFileError
from labelset.names import NAME, DatasetRevision
from labelset.tables.schema import FeatureType

_HASH = np.dtype("<u8")


class IdRun(NamedTuple):
    """Sorted hashes of ids, by which an addition is counted without reading earlier rows.

    Each run is over twice as long as the next, as in a log-structured merge tree: a lookup
    searches O(log n) runs, and an id is rewritten O(log n) times in its life.
    """

    key: str
    size: int


def _add_ids(blobs: Blobs, runs: list[IdRun], ids: Iterable[str], key: str) -> list[IdRun]:
    """The runs with the ids added. A new run is written at `key`, and no old one is changed."""
    digests = b"".join(blake2b(id.encode(), digest_size=_HASH.itemsize).digest() for id in ids)
    new = np.unique(np.frombuffer(digests, _HASH))
    for run in runs:
        held = _read_run(blobs, run)
        new = new[held[held.searchsorted(new).clip(max=run.size - 1)] != new]
    if not len(new):
        return runs
    kept = list(runs)
    while kept and kept[-1].size <= 2 * len(new):
        new = np.union1d(new, _read_run(blobs, kept.pop()))
    blobs.write(key, new.tobytes())
    return [*kept, IdRun(key, len(new))]


def _read_run(blobs: Blobs, run: IdRun) -> NDArray[np.uint64]:
    with blobs.reading(run.key) as path:
        return np.memmap(path, _HASH, "r", shape=run.size)


class Part(BaseModel):
    added_at: datetime
    bytes: int
    memory: int
    """The bytes of its table."""
    total_rows: int = 0
    """Of the revision that it made, without the rows that have been replaced."""
    new_labels: list[str] = []
    key: str | None = None
    request: str | None = None
    """With `key`, digests of an Idempotency-Key and of what was sent with it."""


class Manifest(BaseModel):
    format: Literal[1] = 1
    folder: str = Field(default_factory=lambda: secrets.token_hex(8), pattern="^[0-9a-f]+$")
    """New each time that the name is made, so that a reader never mixes two datasets' parts."""
    columns: dict[str, FeatureType | None] = {}
    feature_types: dict[str, FeatureType] = {}
    """Those that were declared."""
    vector_sizes: dict[str, int] = {}
    roles: dict[str, str] = {}
    """The id, group, time and weight columns, by the name of their option."""
    is_sparse: bool = False
    """Whether it has sparse features beside `columns`, which may differ from part to part."""
    ignored: list[str] = []
    label_columns: list[str] = []
    """Like `ignored`, as the first rows had them."""
    parts: list[Part] = []
    ids: list[IdRun] = []

    @property
    def not_features(self) -> list[str]:
        return [column for option, column in self.roles.items() if option != "time_column"]


class DatasetStore:
    def __init__(self, blobs: Blobs, locks: Locks) -> None:
        self._blobs, self._locks = blobs, locks

    def names(self) -> list[str]:
        return [name for name in self._blobs.names("datasets") if re.fullmatch(NAME, name)]

    def find(self, name: str) -> Manifest | None:
        try:
            return Manifest.model_validate_json(self._blobs.read(_manifest(name)))
        except FileNotFoundError:
            return None
        except ValidationError:
            raise DamagedFileError(
                f"The manifest of the dataset {name!r} is damaged, or from a later release. "
                f"Restore {_manifest(name)} from a backup, or delete the dataset."
            ) from None

    def resolve(self, reference: str) -> tuple[DatasetRevision, Manifest]:
        name, revision = DatasetRevision.parse(reference)
        if (manifest := self.find(name)) is None:
            raise _absent(name)
        latest = len(manifest.parts)
        if revision is not None and not 1 <= revision <= latest:
            raise DatasetNotFoundError(
                f"The dataset {name!r} has no revision {revision}. Its latest is {latest}."
            )
        return DatasetRevision(name, revision or latest), manifest

    @contextmanager
    def reading(self, name: str, manifest: Manifest, number: int) -> Iterator[Path]:
        """The part that made this revision, on the local disk."""
        with ExitStack() as stack:
            try:
                path = stack.enter_context(self._blobs.reading(_part(name, manifest, number)))
            except FileNotFoundError:
                now = self.find(name)
                is_deleted = now is None or now.folder != manifest.folder
                raise (_absent(name) if is_deleted else damaged_part(name, number)) from None
            yield path

    def lock(self, name: str) -> AbstractContextManager[None]:
        return self._locks.holding(f"dataset-{name}")

    def append(
        self, name: str, manifest: Manifest, part: Part, file: Path, ids: Sequence[str | None]
    ) -> None:
        """Under the lock, move in the next part. `ids` has an entry for each of its rows."""
        if not manifest.parts:
            self._blobs.delete(_home(name))  # what a crash left of an earlier dataset
        number, before = len(manifest.parts) + 1, manifest.ids
        key = _part(name, manifest, number)
        self._blobs.delete(key)  # likewise, of an earlier attempt
        self._blobs.put(key, file)

        known = [id for id in ids if id is not None]
        manifest.ids = _add_ids(self._blobs, before, known, key.replace(".parquet", ".ids"))
        new_ids = sum(run.size for run in manifest.ids) - sum(run.size for run in before)
        earlier = manifest.parts[-1].total_rows if manifest.parts else 0
        part.total_rows = earlier + new_ids + len(ids) - len(known)
        manifest.parts.append(part)
        self._blobs.write(_manifest(name), manifest.model_dump_json().encode())
        for merged in set(before) - set(manifest.ids):
            self._blobs.delete(merged.key)

    def delete(self, name: str) -> None:
        if not self._blobs.names(_home(name)):
            raise _absent(name)
        with self.lock(name):
            self._blobs.delete(_manifest(name))
            self._blobs.delete(_home(name))


def damaged_part(name: str, number: int) -> DamagedFileError:
    return DamagedFileError(
        f"Part {number} of the dataset {name!r} is missing or damaged. Restore it from a backup."
    )


def _absent(name: str) -> DatasetNotFoundError:
    return DatasetNotFoundError(
        f"There is no dataset named {name!r}. Add rows to make it, or see GET /datasets."
    )


def _home(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError("a dataset's name must be validated before it reaches the store")
    return f"datasets/{name}"


def _manifest(name: str) -> str:
    return f"{_home(name)}/manifest.json"


def _part(name: str, manifest: Manifest, number: int) -> str:
    return f"{_home(name)}/{manifest.folder}/{number}.parquet"
