"""How much each column bears on the labels."""

from typing import Annotated

import numpy as np

from core.arrays import Ints, Matrix, Singles

_ROUNDING = 1e-4


class Correlations:
    """Of some rows' columns with any labels of those rows."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix, ones = matrix, np.ones(matrix.shape[0], np.float32)
        self.squares: Singles = ones @ matrix**2
        self.scatter: Singles = np.maximum(self.squares - (ones @ matrix) ** 2 / len(ones), 0)
        # A constant column says nothing, but rounding would leave it a huge ratio.
        is_constant = self.scatter <= _ROUNDING * self.squares
        self._divisor = np.where(is_constant, np.float32(np.inf), self.scatter)

    def __call__(
        self, centred: Annotated[Singles, "rows labels"]
    ) -> Annotated[Singles, "columns labels"]:
        result: Singles = self._matrix.T @ centred
        result /= np.sqrt(self._divisor)[:, None]
        result /= np.sqrt((centred**2).sum(axis=0) + 1e-6)
        return result

    def overall(self, centred: Annotated[Singles, "rows labels"]) -> Annotated[Singles, "columns"]:
        """The share of the labels' total variance that each column explains."""
        covariances = self._matrix.T @ centred
        explained: Singles = np.einsum("ij,ij->i", covariances, covariances) / self._divisor
        return explained / np.float32((centred**2).sum() + 1e-6) + np.float32(1e-9)


def prior_variances(
    correlations: Annotated[Singles, "columns labels"], n_rows: int, focus: float
) -> Annotated[Singles, "columns labels"]:
    """Of linear weights: (|correlation| + 1 / sqrt(rows)) ^ focus, scaled to a mean of 1."""
    variances = np.abs(correlations)
    variances += n_rows**-0.5
    variances **= focus
    variances /= variances.mean(axis=0)
    return variances


def most_relevant(relevance: Annotated[Singles, "columns"], count: int) -> Ints:
    """In ascending order."""
    return np.sort(np.argsort(-relevance, kind="stable")[:count])
