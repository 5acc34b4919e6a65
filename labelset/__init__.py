"""Multi-label classification that answers with whole sets of labels and their probabilities.

    model = labelset.fit("tickets.csv", label_columns="tags")
    answers = model.predict("new-tickets.csv", accept=0.95)

`Client` does the same through a service. What is exported here is public; the modules are not.
"""

import gc
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labelset.errors import (
    AccessError,
    ConflictError,
    JobError,
    LabelsetError,
    NotFoundError,
    RequestError,
    ServiceError,
    UnreachableError,
)

if TYPE_CHECKING:
    from labelset.client import Client
    from labelset.model import Model, fit, load

__version__ = "0.3.0"
__all__ = [
    "AccessError",
    "Client",
    "ConflictError",
    "JobError",
    "LabelsetError",
    "NotFoundError",
    "RequestError",
    "ServiceError",
    "UnreachableError",
]

_LIBRARY = ("Model", "fit", "load")
_CORE = Path(__file__).parents[1] / "core" / "__init__.py"
if _CORE.is_file():  # the client's own distribution has no core, and `import *` must work there
    __all__ += ["Model", "fit", "load"]


def __getattr__(name: str) -> Any:
    """Imported on first use: the client needs no numpy, and the library no httpx."""
    if name == "Client":
        return import_module("labelset.client").Client
    if name not in _LIBRARY:
        raise AttributeError(f"module 'labelset' has no attribute {name!r}")
    if not _CORE.is_file():
        raise _NotInstalledError(
            f"labelset.{name} is not part of labelset-client. Install the whole of labelset in "
            "its place, or work through a service with labelset.Client."
        )
    core = find_spec("core")
    if core and core.origin and not _CORE.samefile(core.origin):
        raise LabelsetError(
            f"{core.origin} hides labelset's own package `core`. Rename it, or work through a "
            "service with labelset.Client."
        )
    was_collecting = gc.isenabled()
    gc.disable()  # imports make no garbage, and looking for it would take a tenth of their time
    try:
        globals()[name] = getattr(import_module("labelset.model"), name)
    finally:
        if was_collecting:
            gc.enable()
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


class _NotInstalledError(LabelsetError, ImportError):
    pass
