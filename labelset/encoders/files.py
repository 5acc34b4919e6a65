"""An encoder's files, in a folder or on Hugging Face, and their checksum.

Only JSON, ONNX and safetensors are fetched: never a pickle, nor a repository's own code.
"""

import hashlib
import mmap
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

TOKENIZER = "tokenizer.json"
_ONNX = "onnx/model.onnx"
_SAFETENSORS = "model*.safetensors*"  # with the shards of a large model, and their index
_DECLARATIONS = (
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer_config.json",
    "[0-9]*_*/config.json",
    "[0-9]*_*/model.safetensors",
)
# In ONNX's protobuf, a tensor that is kept in another file has the entry {"location": path}.
_EXTERNAL_DATA = re.compile(rb"\n\x08location\x12(?=([\x01-\x7f])(.{1,127}))", re.DOTALL)


@dataclass(frozen=True)
class EncoderFiles:
    folder: Path
    revision: str | None
    weights: tuple[Path, ...]
    """An ONNX graph and then its external data, or else safetensors."""
    is_onnx: bool

    @property
    def checksum(self) -> str:
        """Of every file that bears on a vector."""
        declared = sorted(path for pattern in _DECLARATIONS for path in self.folder.glob(pattern))
        return _checksum([self.folder / TOKENIZER, *self.weights, *declared], b"declared")

    @property
    def first_checksum(self) -> str:
        """As it was before release 0.3, so a model that records it keeps the vectors of then."""
        return _checksum([self.folder / TOKENIZER, self.weights[0]], b"")


def locate(name: str, revision: str | None = None) -> EncoderFiles:
    """ONNX weights if there are any. `name` may end in #FILE, for other than the usual ones."""
    source, _, file = name.partition("#")
    folder, revision = _fetch(source, revision, TOKENIZER, *_DECLARATIONS, file or _ONNX)
    graph = folder / (file or _ONNX)
    if not file and not graph.exists():
        return locate_safetensors(source, revision)
    if data := _external_data(graph, *_stamp(graph)):
        _fetch(source, revision, *((graph.parent / n).relative_to(folder).as_posix() for n in data))
    return EncoderFiles(folder, revision, (graph, *(graph.parent / n for n in data)), is_onnx=True)


def locate_safetensors(source: str, revision: str | None) -> EncoderFiles:
    folder, revision = _fetch(source, revision, TOKENIZER, *_DECLARATIONS, _SAFETENSORS)
    if not (weights := sorted(folder.glob(_SAFETENSORS))):
        raise FileNotFoundError("it has no model.safetensors")
    return EncoderFiles(folder, revision, tuple(weights), is_onnx=False)


def _fetch(source: str, revision: str | None, *patterns: str) -> tuple[Path, str | None]:
    if Path(source).is_absolute() or Path(source).is_dir():
        return Path(source), None
    folder = snapshot_download(
        source, revision=revision, allow_patterns=list(patterns), tqdm_class=_LateBar
    )
    return Path(folder), Path(folder).name  # the hub's cache names each folder after its commit


class _LateBar(tqdm):
    """Files that are cached already show no progress bar."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options, delay=2)  # type: ignore[no-untyped-call]


def _checksum(paths: Iterable[Path], prefix: bytes) -> str:
    return hashlib.sha256(prefix + b"".join(_digest(p, *_stamp(p)) for p in paths)).hexdigest()


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_ctime_ns, path.stat().st_size


@lru_cache(maxsize=128)
def _digest(path: Path, *stamp: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@lru_cache(maxsize=16)
def _external_data(graph: Path, *stamp: int) -> list[str]:
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = _EXTERNAL_DATA.findall(content)
    return sorted({path[: ord(length)].decode() for length, path in found})
