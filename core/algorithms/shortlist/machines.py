"""For each label, a centroid and a support vector machine, both as weights on training rows.

A machine sees only its label's rows and the negatives that are nearest their centroid. Rows
further away have little similarity to the former, and so would not be support vectors.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.algorithms.shortlist.similarity import RowIndex, UnitRows
from core.arrays import Bools, Floats32, Ints, blocks
from core.examples import Examples
from core.parallel import in_parallel

_PENALTY = 0.5
_NEWTON_STEPS = 4
_MOST_POSITIVES, _MOST_NEGATIVES = 600, 1_500
_FEWEST_NEGATIVES, _NEGATIVES_PER_POSITIVE = 40, 4
# Data with fewer positives than this can afford more negatives for each.
_MANY_POSITIVES, _MOST_EFFORT = 60_000, 2.5
_FEWEST_TERMS, _TERMS_PER_POSITIVE = 100, 10
_CELLS_AT_ONCE, _FEWEST_CELLS_PER_LABEL = 1 << 22, 1 << 15


class Machine(NamedTuple):
    """A score is the sum over `rows` of weight times similarity. The positives come first."""

    rows: Annotated[Ints, "rows"]
    weights: Annotated[Floats32, "rows"]
    centroid: Annotated[Floats32, "positives"]


_EMPTY = Machine(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.float32))


class MachineLearner:
    def __init__(self, examples: Examples, index: RowIndex, rows: UnitRows) -> None:
        self._index, self._rows, self._known = index, rows, examples.known
        self._by_label = csr_array(examples.sparse_labels.T.tocsr())
        self._effort = np.clip(_MANY_POSITIVES / max(self._by_label.nnz, 1), 1, _MOST_EFFORT)
        weights = np.ones(len(examples)) if examples.weights is None else examples.weights
        self._weights = np.maximum(weights / weights.mean(), 1e-6).astype(np.float32)

    def fit(self, labels: Ints, usable: Annotated[Bools, "rows"]) -> Iterator[list[Machine]]:
        """A machine for each of the labels, a block of them at a time."""
        parts = blocks(len(labels), max(len(usable), _FEWEST_CELLS_PER_LABEL), _CELLS_AT_ONCE)
        return in_parallel(lambda part: list(self._fit_block(labels[part], usable)), parts)

    def _fit_block(self, labels: Ints, usable: Bools) -> Iterator[Machine]:
        members = csr_array(self._by_label[labels] * (self._weights * usable))
        members.eliminate_zeros()
        terms = members @ self._rows.sparse
        nearness = (members @ self._rows.dense) @ self._rows.dense.T
        for place, (label, near) in enumerate(zip(labels, nearness, strict=True)):
            positives = members.indices[slice(*members.indptr[place : place + 2])].astype(np.int64)
            if not len(positives):
                yield _EMPTY
                continue
            # The centroid's heaviest terms find nearly the rows that all its terms would.
            cells = slice(*terms.indptr[place : place + 2])
            columns, values = terms.indices[cells], terms.data[cells]
            heaviest = _largest(values, _FEWEST_TERMS + _TERMS_PER_POSITIVE * len(positives))
            near += self._index.sparse_products(columns[heaviest], values[heaviest])
            is_negative = usable.copy() if self._known is None else usable & self._known[:, label]
            is_negative[positives] = False
            others = np.flatnonzero(is_negative & (near != 0))
            wanted = int(
                self._effort * (_FEWEST_NEGATIVES + _NEGATIVES_PER_POSITIVE * len(positives))
            )
            negatives = others[_largest(near[others], min(wanted, _MOST_NEGATIVES))]
            yield self._machine(positives[:: 1 + len(positives) // _MOST_POSITIVES], negatives)

    def _machine(self, positives: Ints, negatives: Ints) -> Machine:
        rows, count = np.append(positives, negatives), len(positives)
        gram, weights = self._index.kernel(self._rows.cosines(rows)), self._weights[rows]
        length = np.sqrt(max(weights[:count] @ gram[:count, :count] @ weights[:count], 1e-12))
        duals = squared_hinge(gram, np.arange(len(rows)) < count, weights)
        return Machine(rows, duals, weights[:count] / np.float32(length))


def squared_hinge(gram: Floats32, is_positive: Bools, weights: Floats32) -> Floats32:
    """The a that minimises sum_i weight_i slack_i^2 + penalty a' K a, for the scores f = K a.

    The slack is max(1 - f, 0) for a positive and max(f, 0) for a negative. Each Newton step is a
    ridge regression on the rows that have slack (Chapelle, 2007).
    """
    goals, ridges = is_positive.astype(np.float32), _PENALTY / weights
    duals, active = np.zeros_like(goals), np.ones(len(goals), bool)
    for _ in range(_NEWTON_STEPS):
        system = gram[np.ix_(active, active)].astype(np.float64)  # or `solve` holds both types
        system[np.diag_indices_from(system)] += ridges[active]
        duals[:] = 0
        duals[active] = np.linalg.solve(system, goals[active])
        previous, active = active, (gram @ duals - goals) * (1 - 2 * goals) > 0
        if (active == previous).all():
            break
    return duals


def weight_matrix(machines: list[Machine], n_rows: int) -> Annotated[csr_array, "2*labels rows"]:
    """The machines' weights, then the centroids'."""
    weights = [m.weights for m in machines] + [m.centroid for m in machines]
    rows = [m.rows for m in machines] + [m.rows[: len(m.centroid)] for m in machines]
    starts = np.cumsum([0, *map(len, rows)])
    matrix = csr_array((np.concatenate(weights), np.concatenate(rows), starts), (len(rows), n_rows))
    matrix.eliminate_zeros()
    return matrix


def _largest(values: Floats32, count: int) -> Ints:
    return (
        np.arange(len(values)) if count >= len(values) else np.argpartition(-values, count)[:count]
    )
