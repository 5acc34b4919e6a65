"""Vectors and token states of texts, kept so that a text is not encoded twice."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from core.arrays import Floats32, blocks
from core.frame import States
from core.parallel import in_parallel
from core.state import State
from labelset.archive import read_archive, write_archive
from labelset.errors import DamagedFileError
from labelset.limits import MIB

_TEXTS_PER_TASK, _FEWEST_TOKENS = 32, 8
_MOST_BYTES = 96 * MIB
"""Of vectors, and again of states: for MiniLM, 65,000 texts and 130,000 tokens."""


class _Recent:
    """The arrays that were used last, up to a total size."""

    def __init__(self) -> None:
        self._arrays, self._bytes = OrderedDict[bytes, NDArray[Any]](), 0
        self._lock = threading.Lock()

    def get(self, key: bytes) -> NDArray[Any] | None:
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
            return self._arrays.get(key)

    def put(self, key: bytes, array: NDArray[Any]) -> None:
        with self._lock:
            if self._arrays.setdefault(key, array) is array:
                self._bytes += array.nbytes
            while self._bytes > _MOST_BYTES:
                self._bytes -= self._arrays.popitem(last=False)[1].nbytes

    def arrays(self) -> dict[bytes, NDArray[Any]]:
        with self._lock:
            return dict(self._arrays)


class CachedEncoder:
    def __init__(self, encode: Callable[[str], tuple[Floats32, Floats32]]) -> None:
        """`encode` gives a text's vector and its token states."""
        self._encode, self.size = encode, len(encode("a")[0])
        self._kept = _Recent(), _Recent()
        self._n_encoded = 0

    def vectors(self, texts: Sequence[str]) -> Annotated[Floats32, "texts size"]:
        """An empty text gets NaN."""
        vectors = np.array(self._each(texts, 0), np.float32).reshape(len(texts), self.size)
        vectors[[not text for text in texts]] = np.nan
        return vectors

    def states(self, texts: Sequence[str]) -> list[States]:
        """Of unit length, in half precision."""
        return self._each(texts, 1)

    @contextmanager
    def kept_in(self, path: Path) -> Iterator[None]:
        """Start from the file, and update it. It only saves time, so its faults are no errors."""
        with suppress(DamagedFileError, OSError):
            saved = read_archive(path, "encodings").arrays
            for part, kept in enumerate(self._kept):
                arrays = np.split(saved[f"{part}.values"], saved[f"{part}.ends"])
                for key, array in zip(saved[f"{part}.keys"], arrays, strict=False):
                    kept.put(key.tobytes(), array.copy())
        before = self._n_encoded
        yield
        if self._n_encoded == before:
            return
        saved = {}
        for part, own in enumerate(kept.arrays() for kept in self._kept):
            saved[f"{part}.keys"] = np.frombuffer(b"".join(own), np.uint8).reshape(-1, 32)
            saved[f"{part}.ends"] = np.cumsum([len(array) for array in own.values()])
            saved[f"{part}.values"] = np.concatenate(list(own.values()) or [np.empty(0)])
        with suppress(OSError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)  # states give their texts away
            write_archive(path, "encodings", State({}, saved))

    def _each(self, texts: Sequence[str], part: int) -> list[NDArray[Any]]:
        # All are looked up first, or new texts would push out those that are yet to be asked for.
        found = {text: self._kept[part].get(_key(text)) for text in texts}
        new = [text for text, array in found.items() if array is None]
        # The states of a large table would only push one another out, and hold memory in its fit.
        keeps_states = part == 1 or 2 * self.size * len(new) * _FEWEST_TOKENS <= _MOST_BYTES

        def encode(rows: slice) -> dict[str, NDArray[Any]]:
            return {text: self._encoded(text, keeps_states)[part] for text in new[rows]}

        for encoded in in_parallel(encode, blocks(len(new), 1, _TEXTS_PER_TASK)):
            found |= encoded
        return [array for text in texts if (array := found[text]) is not None]

    def _encoded(self, text: str, keeps_states: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        vector, states = self._encode(text)
        self._n_encoded += 1
        units = states / np.linalg.norm(states, axis=1, keepdims=True)
        parts = vector, units.astype(np.float16)
        for kept, array in zip(self._kept[: 1 + keeps_states], parts, strict=False):
            kept.put(_key(text), array)
        return parts


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
