"""A fitted model: everything that is stored, and the one way to ask it something."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from core.arrays import Bools, Floats, Ints, Matrix, Signs, any_along, blocks
from core.calibration.held_out import HeldOut
from core.errors import CoreError, ImpossibleQueryError
from core.examples import as_matrix
from core.predictor import Part, Predictor
from core.query.answering import answer
from core.query.conditional import MOST_ENUMERATED, Conditional, table_size
from core.query.types import Answers, Query
from core.state import State, Stored, flatten, require, restore

_BEST_SET = Query()
_BATCH_ELEMENTS = 1 << 21
_SETS_PER_SEARCH = 64


@dataclass(frozen=True)
class Model(Stored, kind="model"):
    predictor: Predictor
    n_features: int
    n_labels: int
    allow_empty: bool
    """Whether any training row had no label."""
    seed: int
    held_out: HeldOut | None = None

    def answer(self, values: Any, query: Query = _BEST_SET) -> Answers:
        matrix = self._checked(values)
        allow_empty = self.allow_empty if query.allow_empty is None else query.allow_empty
        if query.known is not None:
            _check_known(query.known, (matrix.shape[0], self.n_labels), allow_empty)

        parts = []
        for part in self._parts(matrix, self._sets_per_row(query)):
            for (rows, posterior), known in _split_by_knowledge(part, query.known):
                conditional = Conditional(posterior, known, allow_empty, self.seed, query.top_k)
                parts.append((rows, answer(conditional, query, self.predictor.generative)))
        answers = Answers.gather(parts)

        if self.held_out is None:
            return answers
        confidence = self.held_out.calibration(answers.log_probability)
        if query.objective != "exact_match" or allow_empty != self.allow_empty:
            confidence[:] = np.nan
        elif query.known is not None:
            confidence[query.known.any(axis=1)] = np.nan
        return replace(answers, confidence=confidence)

    def log_probability(self, values: Any, sets: Bools) -> Annotated[Floats, "rows"] | None:
        """Of one given set for each row; None for a model that is known only through samples."""
        result = np.empty(len(sets))
        for rows, posterior in self._parts(self._checked(values), _SETS_PER_SEARCH):
            if posterior.frequencies() is not None:
                return None
            conditional = Conditional(posterior, None, self.allow_empty, self.seed)
            result[rows] = conditional.log_probability(sets[rows])
        return result

    def to_state(self) -> State:
        return flatten(self)

    @classmethod
    def from_state(cls, state: State, n_features: int, n_labels: int) -> "Model":
        """Raises CorruptModelError unless the state is a valid model of this shape."""
        return restore(cls, state, n_features, n_labels)

    def check(self, n_features: int, n_labels: int) -> None:
        require((self.n_features, self.n_labels) == (n_features, n_labels), "the stated shape")
        require(self.seed >= 0, "a seed that is not negative")

    def _checked(self, values: Any) -> Matrix:
        matrix = as_matrix(values)
        if matrix.shape[1] != self.n_features or not matrix.shape[0]:
            raise CoreError(f"Expected at least one row of {self.n_features} features.")
        return matrix

    def _sets_per_row(self, query: Query) -> int:
        is_search = query.objective == "exact_match" and not query.marginals and query.known is None
        return 4 * query.top_k + (_SETS_PER_SEARCH if is_search else table_size(self.n_labels))

    def _parts(self, matrix: Matrix, sets_per_row: int) -> Iterator[Part]:
        """Posteriors for a few rows at a time, so that memory does not grow with the batch."""
        n_rows = matrix.shape[0]
        width = max(self.n_labels * sets_per_row, self.predictor.row_width)
        if n_rows * width <= _BATCH_ELEMENTS:
            yield from self.predictor.posteriors(matrix)
            return
        for block in blocks(n_rows, width, _BATCH_ELEMENTS):
            for rows, posterior in self.predictor.posteriors(matrix[block]):
                yield Part(rows + block.start, posterior)


def _check_known(known: Signs, shape: tuple[int, int], allow_empty: bool) -> None:
    if known.shape != shape or known.dtype != np.int8 or not np.isin(known, (-1, 0, 1)).all():
        raise CoreError("known must be an int8 matrix of rows by labels that holds -1, 0 and 1.")
    all_rejected = (known < 0).all(axis=1)
    if not allow_empty and all_rejected.any():
        raise ImpossibleQueryError(int(all_rejected.argmax()))


def _split_by_knowledge(part: Part, known: Signs | None) -> Iterator[tuple[Part, Signs | None]]:
    """Group rows by the method that suits them, so that a row's batch cannot change its answer."""
    if known is None:
        yield part, None
        return
    known = known[part.rows]
    informed, few_open = any_along(known != 0), (known == 0).sum(axis=1) <= MOST_ENUMERATED
    for group in (~informed, informed & few_open, informed & ~few_open):
        members: Ints = np.flatnonzero(group)
        if len(members):
            chosen = Part(part.rows[members], part.posterior.take(members))
            yield chosen, known[members] if informed[members[0]] else None
