"""What a use case needs, in whichever process it runs."""

from dataclasses import dataclass

from app.serving.cache import ModelCache
from app.settings import Settings
from app.store.layout import Store


@dataclass(frozen=True)
class Workspace:
    settings: Settings
    store: Store
    cache: ModelCache

    @classmethod
    def open(cls, settings: Settings) -> "Workspace":
        store = Store(settings.store)
        return cls(settings, store, ModelCache(store.models, settings))
