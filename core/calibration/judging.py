"""Answering unseen rows under every objective, to see what was right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, any_along, to_dense, to_sparse
from core.calibration.budget import Budget, Visit, visits
from core.calibration.conditions import Conditions
from core.calibration.coverage import OUT_OF_REACH, worst_errors
from core.calibration.thresholds import Thresholds
from core.calibration.unseen import Unseen
from core.examples import Examples
from core.parallel import in_parallel
from core.posterior.base import Posterior
from core.query.answering import answer
from core.query.types import ALL_OBJECTIVES, Objective, Query


class Claims(NamedTuple):
    """One objective's answers to some rows."""

    rows: Ints
    log_probabilities: Floats
    correct: Floats
    """1 or 0; where labels are unknown, the model's chance that the answer has them right too."""


class Verdict(NamedTuple):
    """On one block of rows. Objectives and marginals are left out once their budget is spent."""

    rows: Ints
    best_sets: csr_array
    log_likelihoods: Floats | None
    marginals: Floats | None
    worst_errors: Floats | None
    claims: dict[Objective, Claims]


@dataclass(frozen=True)
class Judge:
    examples: Examples
    """Labels beyond the first `n_labels` are ones that the model lacks."""
    n_labels: int
    weights: Annotated[Floats, "rows"]
    conditions: Conditions
    unseen: Sequence[Unseen]
    budget: Budget

    def thresholds(self) -> Thresholds:
        has_estimates = all(source.marginals is not None for source in self.unseen)
        most = self.budget.estimates if has_estimates else 2 * self.budget.marginals

        def blocks() -> Iterator[tuple[Floats, Bools, Floats]]:
            for source, planned in visits(self.unseen, self.n_labels, most):
                for rows, marginals in chain(*(self._marginals(source, v) for v in planned)):
                    truth, known, _ = self._truth(rows)
                    yield marginals, truth, known * self.weights[rows, None]

        return Thresholds.fit(blocks(), self.n_labels, calibrated=has_estimates)

    def verdicts(self, thresholds: Thresholds) -> list[Verdict]:
        queries = [Query(objective=o, thresholds=thresholds.of(o)) for o in ALL_OBJECTIVES]

        def judge(task: tuple[Unseen, list[Visit]]) -> list[Verdict]:
            source, planned = task
            found = []
            for visit in planned:
                asked = [q for q in queries if visit.before < self.budget.rows_for(q.objective)]
                found += [self._verdict(*part, asked) for part in _posteriors(source, visit)]
            return found

        tasks = visits(self.unseen, self.n_labels, self.budget.searches)
        return list(chain.from_iterable(in_parallel(judge, tasks)))

    def _marginals(self, source: Unseen, visit: Visit) -> Iterator[tuple[Ints, Floats]]:
        if source.marginals is not None:
            yield source.rows[visit.rows], source.marginals(visit.rows)
        else:
            for rows, posterior in _posteriors(source, visit):
                yield rows, self.conditions.apply(posterior).marginals[0]

    def _verdict(self, rows: Ints, posterior: Posterior, queries: list[Query]) -> Verdict:
        truth, known, is_reachable = self._truth(rows)
        conditional = self.conditions.apply(posterior)
        likelihoods = self.conditions.log_likelihood(posterior, truth, known)
        answers = {query.objective: answer(conditional, query, False) for query in queries}
        claims = {}
        for objective, given in answers.items():
            correct = (~any_along((given.sets != truth) & known) & is_reachable).astype(np.float64)
            if likelihoods is not None:
                # P(answer | known labels) = P(answer) / P(known labels), where the two agree.
                partial = (correct > 0) & any_along(~known) & (likelihoods > -np.inf)
                correct[partial] = np.exp(given.log_probability[partial] - likelihoods[partial])
            claims[objective] = Claims(rows, given.log_probability, np.minimum(correct, 1))
        if likelihoods is not None:
            likelihoods[~is_reachable] = -np.inf

        marginals = errors = None
        if "hamming" in answers:
            marginals, _ = conditional.marginals
            errors = np.where(is_reachable, worst_errors(marginals, truth), OUT_OF_REACH)
        best_sets = to_sparse(answers["exact_match"].sets)
        return Verdict(rows, best_sets, likelihoods, marginals, errors, claims)

    def _truth(self, rows: Ints) -> tuple[Bools, Bools, Annotated[Bools, "rows"]]:
        """The model's labels, which of them are known, and the rows that have no other."""
        truth, known = to_dense(self.examples.sparse_labels[rows]) > 0, self.examples.known
        own = truth[:, : self.n_labels]
        known = np.ones(own.shape, bool) if known is None else known[rows, : self.n_labels]
        return own, known, ~any_along(truth[:, self.n_labels :])


def _posteriors(source: Unseen, visit: Visit) -> list[tuple[Ints, Posterior]]:
    rows = source.rows[visit.rows]
    return [(rows[part.rows], part.posterior) for part in source.posteriors(visit.rows)]
