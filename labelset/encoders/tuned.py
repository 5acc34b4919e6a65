"""A fine-tuned encoder as one more expert of `auto`. Serving it needs no PyTorch.

    log-odds = bias + weights . mean of states + ln mean of exp(direction . state)

The means are over a row's tokens. States have unit length, around `centre`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np
from numpy.typing import NDArray

from core.algorithms.auto.experts.base import (
    Batch,
    Expert,
    ExpertScores,
    scores_from_logits,
)
from core.arrays import Floats32
from core.features.matching import MOST_TOKENS, Tokens, text_columns
from core.frame import Frame
from core.parallel import in_parallel
from core.state import require
from labelset.encoders import opening

if TYPE_CHECKING:
    from labelset.encoders.conventions import Network, Splitter


@dataclass(frozen=True)
class TunedExpert(Expert, kind="tuned_expert"):
    graph: Annotated[NDArray[np.uint8], "graph_bytes"]
    """In ONNX, with its weights."""
    tokenizer: Annotated[NDArray[np.uint8], "tokenizer_bytes"]
    piece_tokens: int
    most_pieces: int
    prompt: str
    lowers_case: bool
    centre: Annotated[Floats32, "size"]
    directions: Annotated[Floats32, "labels size"]
    weights: Annotated[Floats32, "labels size"]
    bias: Annotated[Floats32, "labels"]

    def predict(self, batch: Batch) -> ExpertScores:
        if batch.frame is None:
            return scores_from_logits(np.zeros((batch.values.shape[0], 1)) + self.bias)
        network, splitter = self._loaded

        def log_odds(texts: tuple[str, ...]) -> Floats32:
            states = np.vstack([network(piece) for piece in pieces_of(texts, splitter)])
            tokens = Tokens.of([states]).around(self.centre)
            linear = tokens.mean(tokens.states) @ self.weights.T
            logits: Floats32 = self.bias + linear + tokens.soft_maximum(self.directions)
            return logits

        rows = in_parallel(log_odds, texts_of(batch.frame))
        return scores_from_logits(np.reshape(list(rows), (-1, len(self.bias))).astype(np.float64))

    @property
    def encodes_texts(self) -> bool:
        return True

    def check(self, n_features: int, n_labels: int) -> None:
        is_positive = min(self.piece_tokens, self.most_pieces) > 0
        require(is_positive and self.piece_tokens * self.most_pieces <= MOST_TOKENS, "short pieces")

    @cached_property
    def _loaded(self) -> tuple["Network", "Splitter"]:
        with opening("The model's tuned encoder"):
            from labelset.encoders.conventions import Splitter
            from labelset.encoders.onnx import OnnxNetwork

            settings = self.piece_tokens, self.most_pieces, self.prompt, self.lowers_case
            network = OnnxNetwork(self.graph.tobytes())
            splitter = Splitter(self.tokenizer.tobytes(), *settings)
            require(network(splitter("a")[0]).shape[1:] == self.centre.shape, "fitting states")
        return network, splitter


def texts_of(frame: Frame) -> list[tuple[str, ...]]:
    return list(zip(*(column.strings for column in text_columns(frame)), strict=True))


def pieces_of(texts: tuple[str, ...], splitter: "Splitter") -> list[list[int]]:
    """A row's texts are read as one, so that a title bears on its body."""
    return splitter("\n".join(filter(None, texts)))
