"""Which unlabelled rows would teach a model most."""

from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints
from core.frame import Frame
from core.model import Model

_NOISE = 1.0


def informative_rows(
    model: Model, frame: Frame, marginals: Annotated[Floats, "rows labels"], count: int
) -> Ints:
    """Greedily, the rows whose answers leave the least doubt about all of these rows.

    Two rows are alike as far as the model doubts the same labels in both. An answer to row i then
    removes sum_j K_ij^2 / (K_ii + noise) of the variance, and K is conditioned on it, so the next
    row is a different one.
    """
    doubt = np.sqrt(marginals * (1 - marginals)).astype(np.float64)
    kernel, chosen = doubt @ doubt.T, list[int]()
    for _ in range(min(count, len(kernel))):
        spread = kernel.diagonal() + _NOISE
        gains = np.square(kernel).sum(axis=1) / spread
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        kernel = kernel - np.outer(kernel[best], kernel[best]) / spread[best]
    return np.array(chosen, np.int64)
