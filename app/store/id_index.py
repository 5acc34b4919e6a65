"""Which ids a dataset holds, so that an addition can be counted without reading earlier rows.

Sorted runs of hashes, each over twice as long as the next, as in a log-structured merge tree:
a lookup searches O(log n) runs, and an id is rewritten O(log n) times in its life.
"""

from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.store.blobs import Blobs

_HASH = np.dtype("<u8")


class IdRun(NamedTuple):
    key: str
    size: int


def add_ids(blobs: Blobs, runs: list[IdRun], ids: Iterable[str], key: str) -> list[IdRun]:
    """The runs with the ids added. A new run is written at `key`, and no old one is changed."""
    digests = b"".join(blake2b(id.encode(), digest_size=_HASH.itemsize).digest() for id in ids)
    new = np.unique(np.frombuffer(digests, _HASH))
    for run in runs:
        held = _read(blobs, run)
        new = new[held[held.searchsorted(new).clip(max=run.size - 1)] != new]
    if not len(new):
        return runs
    kept = list(runs)
    while kept and kept[-1].size <= 2 * len(new):
        new = np.union1d(new, _read(blobs, kept.pop()))
    blobs.write(key, new.tobytes())
    return [*kept, IdRun(key, len(new))]


def _read(blobs: Blobs, run: IdRun) -> NDArray[np.uint64]:
    with blobs.reading(run.key) as path:
        return np.memmap(path, _HASH, "r", shape=run.size)
