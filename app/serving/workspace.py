"""What a use case needs, in whichever process it runs."""

from dataclasses import dataclass

from app.serving.cache import ModelCache
from app.settings import Settings
from app.store.layout import Store, open_store


@dataclass(frozen=True)
class Workspace:
    settings: Settings
    store: Store
    cache: ModelCache

    @classmethod
    def open(cls, settings: Settings) -> "Workspace":
        store = open_store(settings)
        return cls(settings, store, ModelCache(store.models, settings))
