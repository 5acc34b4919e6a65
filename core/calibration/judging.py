"""Making the held-out record: answer unseen rows under every objective, and see what was right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, any_along, to_sparse
from core.calibration.acceptance import Acceptance
from core.calibration.budget import Budget, Visit, visits
from core.calibration.conditions import Conditions
from core.calibration.confidence import Calibration
from core.calibration.coverage import OUT_OF_REACH, Coverage, worst_errors
from core.calibration.held_out import HeldOut
from core.calibration.thresholds import Thresholds
from core.calibration.unseen import Unseen
from core.duplicates import clusters, one_of_each
from core.examples import Examples
from core.metrics import Tally
from core.parallel import in_parallel
from core.posterior.base import Posterior
from core.query.answering import answer
from core.query.types import ALL_OBJECTIVES, Objective, Query

_BINS = 100


class _Claims(NamedTuple):
    """One objective's answers to some rows."""

    rows: Ints
    log_probabilities: Floats
    correct: Floats
    """1 or 0; where labels are unknown, the model's chance that the answer has them right too."""


class _Block(NamedTuple):
    rows: Ints
    best_sets: csr_array
    log_likelihoods: Floats | None
    marginals: Floats | None
    claims: dict[Objective, _Claims]


@dataclass
class Judge:
    examples: Examples
    """Labels beyond the first `n_labels` are ones that the model lacks."""
    n_labels: int
    conditions: Conditions
    budget: Budget

    def record(self, unseen: Sequence[Unseen], thresholds: Thresholds | None = None) -> HeldOut:
        thresholds = thresholds or self._thresholds(unseen)
        queries = [Query(objective=o, thresholds=thresholds.of(o)) for o in ALL_OBJECTIVES]
        full = [source for source in unseen if source.posteriors is not None]

        def judge(task: tuple[Unseen, list[Visit]]) -> list[_Block]:
            source, planned = task
            return [
                self._judge(rows, posterior, self._affordable(queries, visit))
                for visit in planned
                for rows, posterior in _posteriors(source, visit)
            ]

        tasks = zip(full, visits(full, self.n_labels, self.budget.searches), strict=True)
        return self._summarise(list(chain.from_iterable(in_parallel(judge, tasks))), thresholds)

    def _affordable(self, queries: list[Query], visit: Visit) -> list[Query]:
        limits = dict.fromkeys(("f1", "jaccard"), self.budget.decisions)
        limits["exact_match"] = self.budget.searches
        return [q for q in queries if visit.before < limits.get(q.objective, self.budget.marginals)]

    def _thresholds(self, unseen: Sequence[Unseen]) -> Thresholds:
        has_estimates = all(source.marginals is not None for source in unseen)
        most = self.budget.estimates if has_estimates else 2 * self.budget.marginals
        return Thresholds.fit(self._marginals(unseen, most), self.n_labels, has_estimates)

    def _marginals(
        self, unseen: Sequence[Unseen], most: int
    ) -> Iterator[tuple[Floats, Bools, Floats]]:
        """With their truth and the weight of each cell."""
        for source, planned in zip(unseen, visits(unseen, self.n_labels, most), strict=True):
            for visit in planned:
                if source.marginals is not None:
                    found = [(source.rows[visit.rows], source.marginals(visit.rows))]
                else:
                    found = [
                        (rows, self.conditions.apply(posterior).marginals[0])
                        for rows, posterior in _posteriors(source, visit)
                    ]
                for rows, marginals in found:
                    truth, known, _ = self._truth(rows)
                    yield marginals, truth, known * self._weights[rows, None]

    def _judge(self, rows: Ints, posterior: Posterior, queries: list[Query]) -> _Block:
        truth, known, is_reachable = self._truth(rows)
        conditional = self.conditions.apply(posterior)
        likelihoods = self.conditions.log_likelihood(posterior, truth, known)
        answers = {query.objective: answer(conditional, query, False) for query in queries}
        claims = {}
        for objective, given in answers.items():
            agrees = ((given.sets == truth) | ~known).all(axis=1) & is_reachable
            chances = np.ones(len(rows))
            if likelihoods is not None:
                partial = agrees & ~known.all(axis=1) & (likelihoods > -np.inf)
                chances[partial] = np.exp(given.log_probability[partial] - likelihoods[partial])
            claims[objective] = _Claims(rows, given.log_probability, agrees * chances.clip(0, 1))
        if likelihoods is not None:
            likelihoods[~is_reachable] = -np.inf
        marginals = conditional.marginals[0] if "hamming" in answers else None
        return _Block(rows, to_sparse(answers["exact_match"].sets), likelihoods, marginals, claims)

    def _summarise(self, blocks: list[_Block], thresholds: Thresholds) -> HeldOut:
        examples, ids = self.examples, clusters(self.examples)
        if examples.known is not None:
            ids[~examples.known.all(axis=1)] = -1

        def independent(rows: Ints) -> Ints:
            """Guarantees count one fully labelled row of each group, and of identical rows."""
            chosen = one_of_each(ids[rows], self.conditions.seed)
            return chosen[ids[rows[chosen]] >= 0]

        acceptances: list[Acceptance] = []
        for objective in ALL_OBJECTIVES:
            rows, logs, correct = _claims(blocks, objective)
            prior = acceptances[0].calibration if acceptances else None
            calibration = Calibration.fit(logs, correct, self._weights[rows], prior)
            kept = independent(rows)
            acceptances.append(Acceptance.of(objective, calibration, logs[kept], correct[kept] > 0))

        tally = Tally(examples.sparse_labels, examples.known)
        errors = np.empty(len(examples))
        for rows, best_sets, likelihoods, marginals, _ in blocks:
            tally.add(rows, best_sets.toarray() > 0, likelihoods, marginals)
            if marginals is not None:
                truth, _, is_reachable = self._truth(rows)
                errors[rows] = np.where(is_reachable, worst_errors(marginals, truth), OUT_OF_REACH)
        rows = _claims(blocks, "hamming").rows
        calibration = acceptances[0].calibration
        return HeldOut(
            tally.scores(examples.weights),
            tally.counts().first(self.n_labels),
            calibration,
            *_bins(calibration, _claims(blocks, "exact_match")),
            tuple(acceptances),
            Coverage(np.sort(errors[rows[independent(rows)]])),
            thresholds,
        )

    def _truth(self, rows: Ints) -> tuple[Bools, Bools, Annotated[Bools, "rows"]]:
        """The model's labels, which of them are known, and the rows that have no other."""
        truth, known = self.examples.targets[rows], self.examples.known
        truth = truth if isinstance(truth, np.ndarray) else truth.toarray() > 0
        own = truth[:, : self.n_labels]
        known = np.ones(own.shape, bool) if known is None else known[rows, : self.n_labels]
        return own, known, ~any_along(truth[:, self.n_labels :])

    @cached_property
    def _weights(self) -> Floats:
        """With a mean of 1, so that their unit does not change how much the rows are believed."""
        weights = self.examples.weights
        return np.ones(len(self.examples)) if weights is None else weights / weights.mean()


def _posteriors(source: Unseen, visit: Visit) -> list[tuple[Ints, Posterior]]:
    assert source.posteriors is not None
    rows = source.rows[visit.rows]
    return [(rows[part.rows], part.posterior) for part in source.posteriors(visit.rows)]


def _claims(blocks: list[_Block], objective: Objective) -> _Claims:
    found = (block.claims[objective] for block in blocks if objective in block.claims)
    return _Claims(*map(np.concatenate, zip(*found, strict=True)))


def _bins(calibration: Calibration, claims: _Claims) -> tuple[Ints, Floats, Floats, Ints]:
    confidence = calibration(claims.log_probabilities)
    bins = np.array_split(confidence.argsort(kind="stable"), min(_BINS, len(confidence)))
    right_so_far = np.cumsum([claims.correct[rows].sum() for rows in bins]).round()
    return (
        np.array([len(rows) for rows in bins]),
        np.array([confidence[rows].mean() for rows in bins]),
        np.array([confidence[rows[0]] for rows in bins]),
        np.diff(right_so_far, prepend=0).astype(np.int64),
    )
