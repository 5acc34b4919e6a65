"""A sentence encoder in ONNX, from a folder or from Hugging Face."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession, SessionOptions
from tokenizers import Tokenizer, Truncation

from core.arrays import Floats32
from labelset.names import EncoderId

_TOKENIZER = "tokenizer.json"
_WEIGHTS = "onnx/model.onnx"
_MOST_TOKENS = 256
_MOST_LETTERS = 32 * _MOST_TOKENS


def locate(name: str, revision: str | None) -> tuple[EncoderId, Path, Path]:
    """With its tokenizer and weights. `name` may end in #FILE, for other than the usual weights."""
    source, _, file = name.partition("#")
    tokens, weights = Path(source, _TOKENIZER), Path(source, file or _WEIGHTS)
    if not Path(source).is_absolute() and not Path(source).is_dir():
        tokens = Path(hf_hub_download(source, _TOKENIZER, revision=revision))
        revision = tokens.parent.name  # the hub's cache names each folder after its commit
        weights = Path(hf_hub_download(source, file or _WEIGHTS, revision=revision))
    digests = (
        _digest(path, path.stat().st_ctime_ns, path.stat().st_size) for path in (tokens, weights)
    )
    return EncoderId(name, hashlib.sha256(b"".join(digests)).hexdigest(), revision), tokens, weights


@lru_cache(maxsize=16)
def _digest(path: Path, changed_at: int, size: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


class OnnxEncoder:
    def __init__(self, tokens: Path, weights: Path) -> None:
        tokenizer = Tokenizer.from_file(tokens)
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MOST_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = SessionOptions()
        options.intra_op_num_threads = 1  # as with BLAS, parallelism comes from tasks
        self._session = InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]
        self.size = self.states("a").shape[1]

    def states(self, text: str) -> Annotated[Floats32, "tokens size"]:
        """Each text runs alone: in a batch, padding and a quantised model's shared scales would
        make its states depend on the others.
        """
        ids = np.array([self._tokenizer.encode(text[:_MOST_LETTERS]).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        states: Floats32 = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        return states.reshape(-1, states.shape[-1])
