"""Which versions and aliases a name has."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from app.errors import ModelNotFoundError, UnknownNameError, VersionAliasedError
from labelset.errors import DamagedFileError
from labelset.names import Reference

# A job runs again only until its end is recorded, so only recent ones need remembering.
_REMEMBERED_JOBS = 1_000
_VERSION_FILE = re.compile(r"v([1-9][0-9]{0,8})\.(safetensors|deleted)")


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
    format: Literal[1] = 1
    last_version: int = 0
    """Outlives deletions, so that no number is used twice."""
    versions: dict[int, Entry] = {}
    aliases: dict[str, int] = {}
    jobs: dict[str, int] = {}
    """The version that each job added or was about to, so that running it again adds no second."""

    @classmethod
    def parse(cls, name: str, content: bytes) -> "Index":
        """A damaged index counts as an empty one, which the files then fill."""
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            if any(fault["loc"] == ("format",) for fault in error.errors()):
                raise DamagedFileError(
                    f"The index of {name!r} needs a later release of labelset."
                ) from None
        return cls()

    def agrees_with(self, listing: Listing) -> bool:
        return (
            self.last_version >= max([listing.last_version, *self.versions])
            and not (listing.deleted - listing.files) & self.versions.keys()
            and set(self.aliases.values()) <= self.versions.keys()
        )

    def repair(self, listing: Listing, entry_of: Callable[[int], Entry]) -> None:
        """Catch up with what was added and deleted since this index was written."""
        for version in listing.deleted - listing.files:
            self.versions.pop(version, None)
        for version in sorted(listing.files - listing.deleted - self.versions.keys()):
            if version > self.last_version:  # of an earlier one, the index knows best
                self.versions[version] = entry_of(version)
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
        """The next number, taken back from any job that did not live to use it."""
        version = self.last_version + 1
        jobs = [(other, added) for other, added in self.jobs.items() if added < version]
        if job is not None:
            jobs.append((job, version))
        self.jobs = dict(jobs[-_REMEMBERED_JOBS:])
        return version

    def add(self, version: int, entry: Entry) -> None:
        self.last_version = version
        self.versions[version] = entry

    def added_by(self, job: str | None) -> int | None:
        version = self.jobs.get(job) if job else None
        return version if version and version <= self.last_version else None

    def remove(self, name: str, versions: set[int]) -> None:
        for alias, version in self.aliases.items():
            if version in versions:
                raise VersionAliasedError(
                    f"{name}@{version} has the alias {alias!r}. Move the alias, or remove it "
                    f"with DELETE /models/{name}/aliases/{alias}."
                )
        self.versions = {v: entry for v, entry in self.versions.items() if v not in versions}
