"""Which unlabelled rows would teach a model most."""

from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints
from core.features.cells import side_by_side
from core.features.matching import joined_texts
from core.features.text import TextTerms
from core.frame import Frame

_NOISE = 1.0
"""The variance of an answer, against that of the log-odds scaled by the doubt."""
_SHARED = 0.1
"""What any two texts have in common, as each tells how common a label is."""


def informative_rows(
    marginals: Annotated[Floats, "rows labels"],
    likeness: Annotated[Floats, "rows rows"] | float,
    count: int,
) -> Ints:
    """Greedily, the rows whose answers leave the least doubt about all of these rows.

    One row teaches about another as far as they are alike and the same labels are in doubt:
        K = likeness * D D', where D = sqrt(p (1 - p))
    An answer to row i removes sum_j K_ij^2 / (K_ii + noise) of their variance. K is then
    conditioned on it, so the next row is a different one. Copies of a chosen row come last.
    """
    doubt = np.sqrt((marginals * (1 - marginals)).clip(0), dtype=np.float64)
    kernel, chosen = likeness * (doubt @ doubt.T), list[int]()
    is_copy = np.zeros(len(doubt), bool)
    for _ in range(min(count, len(doubt))):
        spread = kernel.diagonal() + _NOISE
        gains = np.where(is_copy, -1, np.einsum("ij,ij->i", kernel, kernel) / spread)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        is_copy |= (doubt == doubt[best]).all(axis=1)
        kernel -= np.outer(kernel[best], kernel[best] / spread[best])
    return np.array(chosen, np.int64)


def text_likeness(frame: Frame) -> Annotated[Floats, "rows rows"] | float:
    """By the TF-IDF cosine of the character n-grams. Rows without text are all alike."""
    if not any(texts := joined_texts(frame)):
        return 1.0
    terms = TextTerms.of_grams(texts)
    vectors = side_by_side([terms.gram_cells(texts)], (len(texts), max(1, len(terms.grams))))
    likeness: Floats = _SHARED + (1 - _SHARED) * (vectors @ vectors.T).toarray()
    return likeness
