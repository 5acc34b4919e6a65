"""Models in memory, so that a prediction touches no disk."""

import threading
from dataclasses import dataclass

from cachetools import LRUCache

from app.serving.references import References
from app.settings import Settings
from app.store.catalog import Catalog
from core.model import Model
from labelset.model_file import ModelCard
from labelset.names import ModelVersion


@dataclass(frozen=True, eq=False)
class LoadedModel:
    version: ModelVersion
    card: ModelCard
    model: Model
    size: int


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
        loaded = LoadedModel(version, file.card, file.model, file.size)
        with self._lock:
            self._models[version] = loaded
        return loaded

    def current(self, reference: str) -> LoadedModel:
        """What the reference points to at this very moment."""
        return self.load(self.references.resolve(reference))
