"""Models in memory, so that a prediction touches no disk."""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass

from app.names import ModelVersion, Reference
from app.settings import Settings
from app.store.catalog import Catalog
from app.store.model_file import ModelCard
from core.model import Model

# How long another process's change to a name can go unnoticed.
_TRUST_SECONDS = 0.5
_MOST_REFERENCES = 4_096


@dataclass(frozen=True, eq=False)
class LoadedModel:
    version: ModelVersion
    card: ModelCard
    model: Model
    size: int


class ModelCache:
    """Versions never change, so only what a reference points to can go stale."""

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self._catalog = catalog
        self._settings = settings
        self._references: dict[str, tuple[ModelVersion, float]] = {}
        self._models: OrderedDict[ModelVersion, LoadedModel] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._models)

    def resolve(self, reference: str) -> ModelVersion:
        now, references = time.monotonic(), self._references
        known = references.get(reference)
        if known is not None and now < known[1]:
            return known[0]
        version = self._catalog.resolve(Reference.parse(reference))
        if len(references) >= _MOST_REFERENCES:
            references.clear()
        references[reference] = version, now + _TRUST_SECONDS
        return version

    def forget_references(self) -> None:
        """Call after changing a name, so that this process sees the change at once."""
        self._references = {}

    def peek(self, version: ModelVersion) -> LoadedModel | None:
        with self._lock:
            if version in self._models:
                self._models.move_to_end(version)
            return self._models.get(version)

    def load(self, version: ModelVersion) -> LoadedModel:
        if (loaded := self.peek(version)) is not None:
            return loaded
        file = self._catalog.load(version)
        loaded = LoadedModel(version, file.card, file.model, file.size)
        with self._lock:
            self._models[version] = loaded
            while len(self._models) > 1 and self._is_overfull():
                self._models.popitem(last=False)
        return loaded

    def current(self, reference: str) -> LoadedModel:
        """What the reference points to at this very moment."""
        return self.load(self._catalog.resolve(Reference.parse(reference)))

    def _is_overfull(self) -> bool:
        size = sum(loaded.size for loaded in self._models.values())
        return (
            len(self) > self._settings.max_cached_models or size > self._settings.max_cached_bytes
        )
