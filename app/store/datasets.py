"""Stored datasets: a manifest, and the files of rows and of corrections that it lists.

A change writes its files first, and then swaps the manifest if nobody else has, so it is whole or
absent and undoes no other.
"""

import re
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from app.errors import DatasetNotFoundError
from app.store.blobs import ConflictingWriteError, StoreUnavailableError
from app.store.layout import Store
from app.store.manifest import Change, Correction, IdRun, Manifest, ManifestPage, StoredPart
from labelset.errors import DamagedFileError, LaterReleaseError
from labelset.names import NAME, DatasetRevision

_HASH = np.dtype("<u8")
_ROWS_PER_PAGE = 64
_CACHED_CORRECTIONS = 100_000
_CORRECTIONS = TypeAdapter(list[Correction])


class DatasetStore:
    """Writers need no lock to be safe. The API takes one so that they need not start again."""

    def __init__(self, store: Store) -> None:
        self._blobs, self._scratch_file = store.blobs, store.scratch_file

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
        latest = manifest.latest.revision
        if revision is not None and not 1 <= revision <= latest:
            raise DatasetNotFoundError(
                f"The dataset {name!r} has no revision {revision}. Its latest is {latest}."
            )
        return DatasetRevision(name, revision or latest), manifest

    @contextmanager
    def reading(self, name: str, manifest: Manifest, file: str) -> Iterator[Path]:
        """One of the manifest's files, on the local disk."""
        with ExitStack() as stack:
            try:
                path = stack.enter_context(self._blobs.reading(_key(name, manifest, file)))
            except FileNotFoundError:
                if (now := self.find(name)) is None or now.folder != manifest.folder:
                    raise _absent(name) from None
                if file not in _files(now):  # it has just been written anew
                    raise ConflictingWriteError from None
                raise damaged_file(name, file) from None
            yield path

    def corrections(self, name: str, manifest: Manifest, after: int = 0) -> list[Correction]:
        """Oldest first. They are shared, and must not be changed."""
        pages = [self.page(name, manifest, p) for p in manifest.pages if p.revision > after]
        return [c for page in (*pages, manifest.corrections) for c in page if c.revision > after]

    @cached(
        LRUCache(_CACHED_CORRECTIONS, lambda page: _size(page)),
        key=lambda self, name, manifest, page: page.file,
        lock=threading.Lock(),
    )
    def page(self, name: str, manifest: Manifest, page: ManifestPage) -> list[Correction]:
        with self.reading(name, manifest, page.file) as path:
            try:
                return _CORRECTIONS.validate_json(path.read_bytes())
            except ValidationError:
                raise damaged_file(name, page.file) from None

    def change(self, name: str, manifest: Manifest, revision: int) -> Change:
        """What made this revision."""
        listed = (*manifest.corrections, *manifest.parts, *manifest.pages)
        if found := next((each for each in listed if each.revision == revision), None):
            return found
        page = next(page for page in manifest.pages if page.revision > revision)
        return next(c for c in self.page(name, manifest, page) if c.revision == revision)

    def has(self, name: str, manifest: Manifest, change: Change) -> bool:
        if manifest.latest.revision < change.revision:
            return False
        return self.change(name, manifest, change.revision).added_at == change.added_at

    def holds(self, name: str, manifest: Manifest, ids: Sequence[str]) -> NDArray[np.bool_]:
        """For each id, whether the dataset has a row with it."""
        hashes, found = _hashes(ids), np.zeros(len(ids), np.bool_)
        for run in manifest.ids:
            held = self._read_run(name, manifest, run)
            found |= held[held.searchsorted(hashes).clip(max=run.size - 1)] == hashes
        return found

    def put(self, name: str, manifest: Manifest, revision: int, file: Path, ending: str) -> str:
        """Move in a file for the next commit to list.

        Each attempt has its own names, so that one which lost its lock overwrites nothing.
        """
        own = f"{revision}/{secrets.token_hex(8)}.{ending}"
        self._blobs.put(_key(name, manifest, own), file)
        return own

    def turn_page(self, name: str, manifest: Manifest) -> None:
        """Move the manifest's corrections into a file."""
        content = _CORRECTIONS.dump_json(manifest.corrections, exclude_defaults=True)
        last, manifest.corrections = manifest.corrections[-1], []
        with self._scratch_file() as path:
            path.write_bytes(content)
            file = self.put(name, manifest, last.revision, path, "json")
        manifest.pages.append(ManifestPage(**dict(last), file=file, bytes=len(content)))

    def index_ids(self, name: str, manifest: Manifest, ids: Sequence[str]) -> None:
        """A new run is written, and no old one is changed."""
        if not ids:
            return
        new = np.unique(_hashes(ids))
        while manifest.ids and manifest.ids[-1].size <= 2 * len(new):
            new = np.union1d(new, self._read_run(name, manifest, run := manifest.ids.pop()))
            manifest.garbage.append(_run_file(run))
        with self._scratch_file() as path:
            path.write_bytes(new.tobytes())
            file = self.put(name, manifest, manifest.latest.revision, path, "ids")
        manifest.ids.append(IdRun(_key(name, manifest, file), len(new)))

    def append(
        self,
        name: str,
        manifest: Manifest,
        part: StoredPart | None,
        correction: Correction | None = None,
        new_ids: Sequence[str] = (),
    ) -> None:
        """Make the next revision, or raise ConflictingWriteError if the dataset has changed."""
        # Listed before the commit, after which they can only be what a crash left behind.
        stale = set() if manifest.parts else {*self._folders(name)} - {_key(name, manifest, "")}
        manifest.parts += [part] if part else []
        manifest.corrections += [correction] if correction else []
        made = manifest.latest
        try:
            self.index_ids(name, manifest, new_ids)
            if _size(manifest.corrections) >= _ROWS_PER_PAGE:
                self.turn_page(name, manifest)
            manifest.garbage += self._unlisted(name, manifest, [str(made.revision)])
            self.commit(name, manifest)
        except ConflictingWriteError:
            # If only the reply was lost, another change may already have built on this one.
            if not self.has(name, now := self.find(name) or Manifest.new(), made):
                for file in _files(manifest) - _files(now):
                    if file.startswith(f"{made.revision}/"):
                        self._blobs.delete(_key(name, manifest, file))
                raise
        with suppress(OSError, StoreUnavailableError):  # the rows are in, whatever happens here
            for key in stale:
                self._blobs.delete(key)

    def commit(self, name: str, manifest: Manifest) -> None:
        """Swap the manifest, and try to delete its garbage."""
        content = manifest.model_dump_json(exclude_defaults=True).encode()
        self._blobs.swap(_manifest(name), manifest.stored, content)
        manifest.stored = content
        with suppress(OSError, StoreUnavailableError):  # the next commit will try again
            self.delete_garbage(name, manifest)

    def delete_garbage(self, name: str, manifest: Manifest) -> None:
        if manifest.garbage:
            for file in manifest.garbage:
                self._blobs.delete(_key(name, manifest, file))
            manifest.garbage = []
            self.commit(name, manifest)

    def unlisted_files(self, name: str, manifest: Manifest) -> list[str]:
        """Garbage, once this manifest is committed: no writer that began before can succeed."""
        return self._unlisted(name, manifest, self._blobs.names(_key(name, manifest, "")))

    def delete(self, name: str) -> None:
        # Listed first, so that a dataset which is made again meanwhile keeps its files.
        folders = self._folders(name)
        if not folders and not self._blobs.exists(_manifest(name)):
            raise _absent(name)
        for key in (_manifest(name), *folders):
            self._blobs.delete(key)
        self._blobs.prune(_home(name))

    def _unlisted(self, name: str, manifest: Manifest, entries: Sequence[str]) -> list[str]:
        found = [entry for entry in entries if "." in entry]  # the files of format 1
        for folder in (entry for entry in entries if "." not in entry):
            found += [f"{folder}/{n}" for n in self._blobs.names(_key(name, manifest, folder))]
        return sorted(set(found) - _files(manifest)) if found else []

    def _folders(self, name: str) -> list[str]:
        keys = (f"{_home(name)}/{entry}" for entry in self._blobs.names(_home(name)))
        return [key for key in keys if key != _manifest(name)]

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


def _size(corrections: Sequence[Correction]) -> int:
    return sum(max(1, len(correction.labels)) for correction in corrections)


def _files(manifest: Manifest) -> set[str]:
    parts = (file_of(part) for part in manifest.parts if part.bytes)
    pages = (page.file for page in manifest.pages)
    return {*parts, *pages, *map(_run_file, manifest.ids), manifest.draft.file}


def _run_file(run: IdRun) -> str:
    return run.key.split("/", 3)[3]


def file_of(part: StoredPart) -> str:
    return part.file or f"{part.revision}.parquet"


def damaged_file(name: str, file: str) -> DamagedFileError:
    return DamagedFileError(
        f"The file {file} of the dataset {name!r} is missing or damaged. Restore it from a backup."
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
    return f"{_home(name)}/{manifest.folder}/{file}".removesuffix("/")
