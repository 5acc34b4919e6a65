"""Models by name: a file for each version, and an index that can be rebuilt from the files."""

import errno
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from app.errors import ModelNotFoundError, UnavailableError, UnknownNameError, VersionAliasedError
from app.store.blobs import Blobs, ConflictingWriteError
from app.store.locks import Locks
from labelset.errors import DamagedFileError, LaterReleaseError
from labelset.model_file import ModelFile
from labelset.names import NAME, ModelVersion, Reference

# A job runs again only until its end is recorded, so only recent ones need remembering.
_REMEMBERED_JOBS = 1_000
_VERSION_FILE = re.compile(r"v([1-9][0-9]{0,8})\.(safetensors|deleted)")

log = logging.getLogger(__name__)


class Listing(NamedTuple):
    """The versions that have a file, and those that have a marker of their deletion."""

    files: set[int]
    deleted: set[int]

    @classmethod
    def of(cls, names: list[str]) -> "Listing":
        listing = cls(set(), set())
        for found in filter(None, map(_VERSION_FILE.fullmatch, names)):
            (listing.deleted if found[2] == "deleted" else listing.files).add(int(found[1]))
        return listing

    @property
    def last_version(self) -> int:
        return max(self.files | self.deleted, default=0)


class Entry(BaseModel):
    algorithm: str
    created_at: datetime


class Index(BaseModel):
    """Which versions and aliases a name has."""

    format: Literal[1] = 1
    last_version: int = 0
    """Outlives deletions, so that no number is used twice."""
    versions: dict[int, Entry] = {}
    aliases: dict[str, int] = {}
    jobs: dict[str, int] = {}
    """The version that each job added or was about to, so that running it again adds no second."""
    reserved: set[int] = set()
    """Numbers that were given out, and whose files have not been seen yet."""
    stored: bytes | None = Field(None, exclude=True)
    """What this was read from, which a write expects to replace."""

    @classmethod
    def parse(cls, name: str, content: bytes | None) -> "Index":
        """A damaged index counts as an empty one, which the files then fill."""
        try:
            index = cls.model_validate_json(content or "{}")
        except ValidationError as error:
            if any(fault["loc"] == ("format",) for fault in error.errors()):
                raise LaterReleaseError(
                    f"The index of {name!r} needs a later release of labelset."
                ) from None
            index = cls()
        index.stored = content
        return index

    def agrees_with(self, listing: Listing) -> bool:
        return (
            self.last_version >= max([listing.last_version, *self.versions])
            and not listing.files & self.reserved
            and not (listing.deleted - listing.files) & self.versions.keys()
            and set(self.aliases.values()) <= self.versions.keys()
        )

    def repair(self, listing: Listing, entry_of: Callable[[int], Entry]) -> None:
        """Catch up with what was added and deleted since this index was written."""
        for version in listing.deleted - listing.files:
            self.versions.pop(version, None)
        for version in sorted(listing.files - listing.deleted - self.versions.keys()):
            # Of any other, the index knows best.
            if version > self.last_version or version in self.reserved:
                self.versions[version] = entry_of(version)
        self.versions = dict(sorted(self.versions.items()))
        self.reserved -= listing.files | listing.deleted
        self.last_version = max([self.last_version, listing.last_version, *self.versions])
        self.aliases = {alias: v for alias, v in self.aliases.items() if v in self.versions}

    def resolve(self, reference: Reference) -> int:
        name, version, alias = reference
        if not self.versions:
            raise UnknownNameError(name)
        if alias is not None:
            if alias not in self.aliases:
                known = ", ".join(list(self.aliases)[:10]) or "none"
                raise ModelNotFoundError(f"{name!r} has no alias {alias!r}. Its aliases: {known}.")
            return self.aliases[alias]
        if version is not None and version not in self.versions:
            raise ModelNotFoundError(
                f"{name!r} has no version {version}. Its latest is {max(self.versions)}."
            )
        return max(self.versions) if version is None else version

    def reserve(self, job: str | None) -> int:
        """A number is never given to another job: its owner may only have lost the lock."""
        if job is not None and self.jobs.get(job) in self.reserved:
            return self.jobs[job]
        version = max([self.last_version, *self.reserved]) + 1
        self.reserved.add(version)
        # Earlier releases did not list what they had reserved, so a job may still claim it.
        jobs = [(other, added) for other, added in self.jobs.items() if added < version]
        if job is not None:
            jobs.append((job, version))
        self.jobs = dict(jobs[-_REMEMBERED_JOBS:])
        return version

    def add(self, version: int, entry: Entry) -> None:
        self.last_version = max(self.last_version, version)
        self.versions = dict(sorted({**self.versions, version: entry}.items()))
        self.reserved.discard(version)

    def added_by(self, job: str | None) -> int | None:
        version = self.jobs.get(job) if job else None
        is_added = version and version <= self.last_version and version not in self.reserved
        return version if is_added else None

    def remove(self, name: str, versions: set[int]) -> None:
        for alias, version in self.aliases.items():
            if version in versions:
                raise VersionAliasedError(
                    f"{name}@{version} has the alias {alias!r}. Move the alias, or remove it "
                    f"with `DELETE /models/{name}/aliases/{alias}`."
                )
        self.versions = {v: entry for v, entry in self.versions.items() if v not in versions}


class Catalog:
    def __init__(self, blobs: Blobs, locks: Locks) -> None:
        self._blobs, self._locks = blobs, locks

    def names(self) -> list[str]:
        """Including those whose versions have all been deleted."""
        return [name for name in self._blobs.names("models") if re.fullmatch(NAME, name)]

    def index(self, name: str) -> Index:
        index = self._stored_index(name)
        if index.agrees_with(self._listing(name)):
            return index
        # Either an edit is under way, for which the lock waits, or the index needs repair.
        with suppress(OSError, UnavailableError), self._editing(name) as index:
            self._write_index(name, index)
            return index
        return self._repaired_index(name)

    def resolve(self, reference: Reference) -> ModelVersion:
        return ModelVersion(reference.name, self.index(reference.name).resolve(reference))

    @contextmanager
    def reading(self, version: ModelVersion) -> Iterator[Path]:
        """The version's file, on the local disk."""
        with ExitStack() as stack:
            try:
                path = stack.enter_context(self._blobs.reading(_file(*version)))
            except FileNotFoundError:
                raise self._unusable(version, "it is missing") from None
            yield path

    def load(self, version: ModelVersion) -> ModelFile:
        with self.reading(version) as path:
            try:
                return replace(ModelFile.read(path), name=str(version))
            except LaterReleaseError as reason:
                raise LaterReleaseError(f"{version} cannot be read here: {reason}.") from None
            except DamagedFileError as reason:
                raise self._unusable(version, str(reason)) from None

    def publish(
        self, name: str, file: Path, algorithm: str, job: str | None = None
    ) -> ModelVersion:
        """Move a model file in as the next version, unless this job has already added one."""
        with self._editing(name) as index:
            if version := index.added_by(job):
                return ModelVersion(name, version)
            # Written first: whoever finds the file after a crash must know which job added it.
            version = index.reserve(job)
            self._write_index(name, index)
            try:
                self._blobs.put(_file(name, version), file)
            except FileExistsError:  # by another attempt at this job
                raise ConflictingWriteError from None
            index.add(version, Entry(algorithm=algorithm, created_at=datetime.now(UTC)))
            with suppress(OSError, UnavailableError):  # the version exists, as its file does
                self._write_index(name, index)
        return ModelVersion(name, version)

    def published_by(self, name: str, job: str) -> ModelVersion | None:
        version = self.index(name).added_by(job)
        return None if version is None else ModelVersion(name, version)

    def delete(self, reference: Reference) -> None:
        """Delete one version, or given a bare name, all of them."""
        self.resolve(reference)
        name = reference.name
        with self._editing(name) as index:
            deleting = set(index.versions) if reference.is_bare else {index.resolve(reference)}
            index.remove(name, deleting)
            try:
                self._record_deletion(name, deleting, index)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                self._remove_files(name, deleting)  # so that deleting can free a full disk
                self._record_deletion(name, deleting, index)
            # This also finishes any earlier deletion that a crash cut short.
            files, deleted = self._listing(name)
            self._remove_files(name, (files & deleted) - index.versions.keys())

    def set_alias(self, version: ModelVersion, alias: str) -> None:
        self.resolve(Reference(*version))
        with self._editing(version.name) as index:
            index.aliases[alias] = index.resolve(Reference(*version))
            self._write_index(version.name, index)

    def remove_alias(self, name: str, alias: str) -> None:
        self.resolve(Reference(name, alias=alias))
        with self._editing(name) as index:
            index.aliases.pop(alias, None)
            self._write_index(name, index)

    @contextmanager
    def _editing(self, name: str) -> Iterator[Index]:
        with self._locks.holding(f"model-{name}"):
            yield self._repaired_index(name)

    def _repaired_index(self, name: str) -> Index:
        index, listing = self._stored_index(name), self._listing(name)
        if not index.agrees_with(listing):
            index.repair(listing, lambda version: self._entry_from_file(name, version))
            fields = {"model": name, "aliases": list(index.aliases)}
            log.warning("an index was rebuilt from its files", extra={"fields": fields})
        return index

    def _stored_index(self, name: str) -> Index:
        return Index.parse(name, self._blobs.find(f"{_home(name)}/index.json"))

    def _write_index(self, name: str, index: Index) -> None:
        content = index.model_dump_json().encode()
        self._blobs.swap(f"{_home(name)}/index.json", index.stored, content)
        index.stored = content

    def _listing(self, name: str) -> Listing:
        return Listing.of(self._blobs.names(_home(name)))

    def _entry_from_file(self, name: str, version: int) -> Entry:
        try:
            with self._blobs.reading(_file(name, version)) as path:
                card = ModelFile.read(path).card
        except (DamagedFileError, FileNotFoundError):
            return Entry(algorithm="unknown", created_at=datetime.now(UTC))
        return Entry(algorithm=card.algorithm, created_at=card.trained_at)

    def _record_deletion(self, name: str, versions: set[int], index: Index) -> None:
        """The empty markers outlive a lost index, so that no number is given out twice."""
        for version in versions:
            self._blobs.write(f"{_home(name)}/v{version}.deleted", b"")
        self._write_index(name, index)

    def _remove_files(self, name: str, versions: set[int]) -> None:
        for version in versions:
            self._blobs.delete(_file(name, version))

    def _unusable(self, version: ModelVersion, reason: str) -> DamagedFileError:
        self.resolve(Reference(*version))  # it may simply have been deleted meanwhile
        return DamagedFileError(
            f"The file of {version} is unusable: {reason}. "
            "Restore it from a backup, or train the model again."
        )


def _home(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError("a model's name must be validated before it reaches the store")
    return f"models/{name}"


def _file(name: str, version: int) -> str:
    return f"{_home(name)}/v{version}.safetensors"
