"""The first layer: models that score each label on its own."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy.special import expit

from core.arrays import Bools, Floats, Matrix, Singles
from core.features.base import Mapped
from core.state import Stored

_SOFTENING = 0.02


class Opinion(NamedTuple):
    logits: Annotated[Floats, "rows labels"]
    shares: Annotated[Floats, "rows labels"]
    """Probabilities, or estimates of them that may stray outside 0 to 1."""
    affinities: Annotated[Floats, "rows sets"] | None = None
    """The same for each of the commonest sets."""


class Expert(Stored, ABC):
    @abstractmethod
    def opinion(self, values: Matrix, mapped: Mapped) -> Opinion:
        """The rows come both as they were given and scaled."""

    @abstractmethod
    def fits(self, width: int, n_sets: int) -> bool:
        """Whether it reads that many mapped features and, if it scores sets, scores that many."""


class Trained(NamedTuple):
    expert: Expert
    held_out: Opinion
    """Of each training row, from a fit without that row."""
    settings: dict[str, Any]


def opinion_from_logits(logits: Floats) -> Opinion:
    return Opinion(logits, expit(logits))


def opinion_from_shares(shares: Floats, affinities: Floats | None = None) -> Opinion:
    bounded = np.minimum(np.maximum(shares, 0), 1) + _SOFTENING
    return Opinion(np.log(bounded / (1 + 2 * _SOFTENING - bounded)), shares, affinities)


def correlations(matrix: Matrix, labels: Bools) -> Annotated[Singles, "columns labels"]:
    centred = labels - labels.mean(axis=0, dtype=np.float32)
    ones = np.ones(len(labels), np.float32)
    scatter = np.maximum(ones @ (matrix * matrix) - (ones @ matrix) ** 2 / len(labels), 0)
    scale = np.sqrt((scatter[:, None] + 1e-6) * ((centred**2).sum(axis=0) + 1e-6))
    result: Singles = (matrix.T @ centred) / scale
    return result
