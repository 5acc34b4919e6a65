"""Models in memory, and what their names point to, so that a prediction touches no disk."""

import asyncio
import mmap
import os
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from app.errors import UnavailableError
from app.processes import in_background
from app.settings import Settings
from app.store.catalog import Catalog
from labelset.errors import NotFoundError
from labelset.model_file import ModelFile
from labelset.names import ModelVersion, Reference

# How long another host's change to a name can go unnoticed.
_FRESH_SECONDS = 0.5
# A store that is silent for this long counts as down.
_LOOKUP_SECONDS = 1.0
_MOST_REFERENCES = 4_096
_EPOCH_BYTES = 8


class _Entry(NamedTuple):
    version: ModelVersion
    expiry: float
    epoch: bytes


class References:
    """What names and aliases point to, cached briefly and through an outage of the store."""

    def __init__(self, catalog: Catalog, is_remote: bool) -> None:
        """Only a remote store is asked on threads, which cost more than a read from a folder."""
        self._catalog, self._is_remote = catalog, is_remote
        self._entries: dict[str, _Entry] = {}
        self._epoch = mmap.mmap(-1, _EPOCH_BYTES)
        self._failed_lookup: Future[ModelVersion] | None = None

    async def recent(self, reference: str) -> ModelVersion:
        """For the event loop: the version as of a moment ago."""
        entry = self._entries.get(reference)
        if entry and time.monotonic() < entry.expiry and entry.epoch == self._epoch[:]:
            return entry.version
        if self._is_remote:
            return await asyncio.to_thread(self.resolve, reference)
        return self.resolve(reference)

    def resolve(self, reference: str) -> ModelVersion:
        """The version according to the store, or while that is down, the last one seen."""
        last = self._entries.get(reference)
        if last is None or not self._is_remote:
            return self._look_up(reference)
        if (failed := self._failed_lookup) is not None:
            # One lookup at a time watches for the store's return, and no request waits for it.
            if not failed.done():
                return last.version
            if isinstance(failed.exception(), UnavailableError):
                self._failed_lookup = in_background(self._look_up, reference)
                return last.version
            self._failed_lookup = None
        lookup = in_background(self._look_up, reference)
        try:
            return lookup.result(_LOOKUP_SECONDS)
        except (TimeoutError, UnavailableError):
            self._failed_lookup = lookup
            return last.version

    def expire(self) -> None:
        """Call after changing a name, so that the change is seen at once."""
        self._epoch[:] = os.urandom(_EPOCH_BYTES)

    def share_expiry(self, path: Path) -> None:
        """Make `expire` reach every process that names this file."""
        with path.open("a+b") as file:
            file.truncate(_EPOCH_BYTES)
            self._epoch = mmap.mmap(file.fileno(), _EPOCH_BYTES)

    def _look_up(self, reference: str) -> ModelVersion:
        expiry, epoch = time.monotonic() + _FRESH_SECONDS, self._epoch[:]
        try:
            version = self._catalog.resolve(Reference.parse(reference))
        except NotFoundError:
            self._entries.pop(reference, None)  # an outage must not bring a deleted model back
            raise
        if reference not in self._entries and len(self._entries) >= _MOST_REFERENCES:
            self._entries.clear()
        self._entries[reference] = _Entry(version, expiry, epoch)
        return version


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedModel(ModelFile):
    version: ModelVersion


class ModelCache:
    """Versions never change, so only what a reference points to can go stale."""

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self.references = References(catalog, is_remote=isinstance(settings.store, str))
        self._catalog = catalog
        self._lock = threading.Lock()
        count, size = settings.max_cached_models, settings.max_cached_bytes

        def share(loaded: LoadedModel) -> int:
            """Of the limit that it uses more of. A model past the limit is kept alone."""
            return min(max(loaded.size * count, size), count * size)

        self._models: LRUCache[ModelVersion, LoadedModel] = LRUCache(count * size, share)

    def __len__(self) -> int:
        return len(self._models)

    def forget_references(self) -> None:
        """Call after changing a name, so that the next request sees the change."""
        self.references.expire()

    def peek(self, version: ModelVersion) -> LoadedModel | None:
        with self._lock:
            return self._models.get(version)

    def load(self, version: ModelVersion) -> LoadedModel:
        if (loaded := self.peek(version)) is not None:
            return loaded
        file = self._catalog.load(version)
        loaded = LoadedModel(file.card, file.model, file.name, version=version)
        with self._lock:
            self._models[version] = loaded
        return loaded

    def current(self, reference: str) -> LoadedModel:
        """What the reference points to at this very moment."""
        return self.load(self.references.resolve(reference))
