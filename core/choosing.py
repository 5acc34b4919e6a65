"""Which unlabelled rows would teach a model most."""

from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints

_NOISE = 1.0
"""The variance of an answer, against that of the log-odds scaled by the doubt."""


def informative_rows(marginals: Annotated[Floats, "rows labels"], count: int) -> Ints:
    """Greedily, the rows whose answers leave the least doubt about all of these rows.

    Two rows are alike as far as the model doubts the same labels in both:
        K = D D', where D = sqrt(p (1 - p))
    An answer to row i removes sum_j K_ij^2 / (K_ii + noise) of their variance. K is then
    conditioned on it, so the next row is about other labels. Copies of a chosen row come last.
    """
    doubt = np.sqrt((marginals * (1 - marginals)).clip(0), dtype=np.float64)
    kernel, chosen = doubt @ doubt.T, list[int]()
    is_copy = np.zeros(len(doubt), bool)
    for _ in range(min(count, len(doubt))):
        spread = kernel.diagonal() + _NOISE
        gains = np.where(is_copy, -1, np.einsum("ij,ij->i", kernel, kernel) / spread)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        is_copy |= (doubt == doubt[best]).all(axis=1)
        kernel -= np.outer(kernel[best], kernel[best] / spread[best])
    return np.array(chosen, np.int64)
