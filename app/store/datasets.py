"""Stored datasets: a Parquet part for each addition, and a manifest that lists the parts.

Revision n is the first n parts. An addition writes its files first, and then swaps the manifest
if nobody else has, so it is whole or absent and undoes no other.
"""

import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from app.errors import DatasetNotFoundError
from app.store.blobs import Blobs, ConflictingWriteError, StoreUnavailableError
from labelset.errors import DamagedFileError, LaterReleaseError
from labelset.names import NAME, DatasetRevision
from labelset.options import FeatureType

FORMAT: Final = 2

_HASH = np.dtype("<u8")


class IdRun(NamedTuple):
    """Sorted hashes of ids, by which an addition is counted without reading earlier rows.

    Each run is over twice as long as the next, as in a log-structured merge tree: a lookup
    searches O(log n) runs, and an id is rewritten O(log n) times in its life.
    """

    key: str
    size: int


class Part(BaseModel):
    """What one addition did. It never changes, so neither does a revision."""

    added_at: datetime
    bytes: int
    file: str = Field("", pattern="^([0-9]+/[0-9a-f]+[.]parquet)?$")
    """Below the dataset's folder. In format 1 it is named after its revision."""
    total_rows: int = 0
    """Of the revision that it made, without the rows that have been replaced."""
    total_memory: int = 0
    """An estimate of the bytes that those rows take when read. Format 1 has none."""
    is_correction: bool = False
    """Whether it holds only ids and labels, for rows that keep their features."""
    stated_labels: list[str] | None = None
    """The labels that a correction speaks of, if it leaves the others as they are."""
    new_labels: list[str] = []
    columns: dict[str, FeatureType | None] = {}
    """The types that it settled or changed."""
    feature_types: dict[str, FeatureType] = {}
    """Those that it declared."""
    key: str | None = None
    request: str | None = None
    """With `key`, digests of an Idempotency-Key and of what was sent with it."""


class Manifest(BaseModel):
    format: Literal[1, 2]
    folder: str = Field(pattern="^[0-9a-f]+$")
    """New each time that the name is made, so that a reader never mixes two datasets' parts."""
    columns: dict[str, FeatureType | None] = {}
    feature_types: dict[str, FeatureType] = {}
    """These two are what the parts start from: see `types` and `declared_types`."""
    roles: dict[str, str] = {}
    """The id, group, time and weight columns, by the name of their option."""
    is_sparse: bool = False
    """Whether it has sparse features beside `columns`, which may differ from part to part."""
    ignored: list[str] = []
    label_columns: list[str] = []
    """Like `ignored`, as the first rows had them."""
    parts: list[Part] = []

    # What the next addition is checked against. No revision depends on these.
    ids: list[IdRun] = []
    blank: list[str] = []
    """The columns that have held no value yet."""
    vector_sizes: dict[str, int] = {}
    date_orders: dict[str, str] = {}
    has_fragile_ids: bool = False
    """Whether a spreadsheet would change some id, as it does 007."""

    stored: bytes | None = Field(None, exclude=True)
    """What this was read from, which a commit expects to replace."""

    @classmethod
    def new(cls) -> "Manifest":
        return cls(format=FORMAT, folder=secrets.token_hex(8))

    @property
    def id_column(self) -> str | None:
        return self.roles.get("id_column")

    @property
    def not_features(self) -> list[str]:
        return [column for option, column in self.roles.items() if option != "time_column"]

    def labels(self, revision: int | None = None) -> list[str]:
        return [label for part in self.parts[:revision] for label in part.new_labels]

    def types(self, revision: int | None = None) -> dict[str, FeatureType | None]:
        parts = self.parts[:revision]
        return self.columns | {n: kind for part in parts for n, kind in part.columns.items()}

    def declared_types(self, revision: int | None = None) -> dict[str, FeatureType]:
        parts = self.parts[:revision]
        return self.feature_types | {n: t for part in parts for n, t in part.feature_types.items()}


class DatasetStore:
    """Writers need no lock to be safe. The API takes one so that they need not start again."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def names(self) -> list[str]:
        return [name for name in self._blobs.names("datasets") if re.fullmatch(NAME, name)]

    def find(self, name: str) -> Manifest | None:
        if (content := self._blobs.find(_manifest(name))) is None:
            return None
        try:
            manifest = Manifest.model_validate_json(content)
        except ValidationError as error:
            if any(e["loc"] == ("format",) and e["type"] != "missing" for e in error.errors()):
                raise LaterReleaseError(
                    f"The dataset {name!r} needs a later release of labelset."
                ) from None
            raise DamagedFileError(
                f"The manifest of the dataset {name!r} is damaged. "
                f"Restore {_manifest(name)} from a backup, or delete the dataset."
            ) from None
        manifest.stored = content
        return manifest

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
        file = manifest.parts[number - 1].file or f"{number}.parquet"
        with ExitStack() as stack:
            try:
                path = stack.enter_context(self._blobs.reading(_key(name, manifest, file)))
            except FileNotFoundError:
                now = self.find(name)
                is_deleted = now is None or now.folder != manifest.folder
                raise (_absent(name) if is_deleted else damaged_part(name, number)) from None
            yield path

    def holds(self, name: str, manifest: Manifest, ids: Sequence[str]) -> NDArray[np.bool_]:
        """For each id, whether the dataset has a row with it."""
        hashes, found = _hashes(ids), np.zeros(len(ids), np.bool_)
        for run in manifest.ids:
            held = self._read_run(name, manifest, run)
            found |= held[held.searchsorted(hashes).clip(max=run.size - 1)] == hashes
        return found

    def append(
        self, name: str, manifest: Manifest, part: Part, file: Path, new_ids: Sequence[str]
    ) -> None:
        """Move in the next part, or raise ConflictingWriteError if the dataset has changed."""
        revision, runs = len(manifest.parts) + 1, manifest.ids
        # Each attempt has its own files, so that one which lost its lock overwrites nothing.
        attempts, attempt = _key(name, manifest, str(revision)), secrets.token_hex(8)
        # Listed before the commit, after which they can only be what a crash left behind.
        stale = [] if manifest.parts else self._folders(name)
        part.file = f"{revision}/{attempt}.parquet"
        try:
            self._blobs.put(_key(name, manifest, part.file), file)
            self._add_ids(name, manifest, new_ids, f"{attempts}/{attempt}.ids")
            manifest.parts.append(part)
            self._commit(name, manifest)
        except ConflictingWriteError:
            # If only the reply was lost, another addition may already have built on this one.
            if not ((now := self.find(name)) and part in now.parts):
                for ending in ("parquet", "ids"):
                    self._blobs.delete(f"{attempts}/{attempt}.{ending}")
                raise
        with suppress(OSError, StoreUnavailableError):  # the rows are in, whatever happens here
            failed = [n for n in self._blobs.names(attempts) if not n.startswith(attempt)]
            merged = [run.key for run in runs if run not in manifest.ids]
            for key in (*stale, *merged, *(f"{attempts}/{other}" for other in failed)):
                self._blobs.delete(key)

    def delete(self, name: str) -> None:
        # Listed first, so that a dataset which is made again meanwhile keeps its files.
        folders = self._folders(name)
        if not folders and not self._blobs.exists(_manifest(name)):
            raise _absent(name)
        for key in (_manifest(name), *folders):
            self._blobs.delete(key)
        self._blobs.prune(_home(name))

    def _commit(self, name: str, manifest: Manifest) -> None:
        content = manifest.model_dump_json(exclude_defaults=True).encode()
        self._blobs.swap(_manifest(name), manifest.stored, content)
        manifest.stored = content

    def _folders(self, name: str) -> list[str]:
        keys = (f"{_home(name)}/{entry}" for entry in self._blobs.names(_home(name)))
        return [key for key in keys if key != _manifest(name)]

    def _add_ids(self, name: str, manifest: Manifest, ids: Sequence[str], key: str) -> None:
        """A new run is written at `key`, and no old one is changed."""
        if not ids:
            return
        new, kept = np.unique(_hashes(ids)), list(manifest.ids)
        while kept and kept[-1].size <= 2 * len(new):
            new = np.union1d(new, self._read_run(name, manifest, kept.pop()))
        self._blobs.write(key, new.tobytes())
        manifest.ids = [*kept, IdRun(key, len(new))]

    def _read_run(self, name: str, manifest: Manifest, run: IdRun) -> NDArray[np.uint64]:
        try:
            with self._blobs.reading(run.key) as path:
                return np.memmap(path, _HASH, "r", shape=run.size)
        except FileNotFoundError:
            if self._blobs.find(_manifest(name)) != manifest.stored:  # another writer merged it
                raise ConflictingWriteError from None
            raise DamagedFileError(f"{run.key} is missing. Restore it from a backup.") from None


def _hashes(ids: Sequence[str]) -> NDArray[np.uint64]:
    digests = b"".join(blake2b(id.encode(), digest_size=_HASH.itemsize).digest() for id in ids)
    return np.frombuffer(digests, _HASH)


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


def _key(name: str, manifest: Manifest, file: str) -> str:
    return f"{_home(name)}/{manifest.folder}/{file}"
