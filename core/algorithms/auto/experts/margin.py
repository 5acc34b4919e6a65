"""A linear support vector machine for each label: the linear expert for text."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np

from core.algorithms.auto.experts.base import Expert, Opinion, Problem, Trained, opinion_from_logits
from core.algorithms.auto.experts.linear import n_judging, walk_penalty
from core.algorithms.auto.experts.relevance import Correlations, prior_variances
from core.algorithms.auto.experts.squared_hinge import Machines, Rows, fit_machines
from core.algorithms.auto.newton import fit_binary
from core.arrays import Floats, Ints, Matrix, Singles, blocks, to_sparse
from core.features.base import Mapped
from core.parallel import in_parallel

_FIRST_PENALTY, _PENALTY_STEP = 6.0, 3.0
_PILOT_LABELS = 12
_LABELS_AT_ONCE = 16
# Roughly the log-odds that a unit of margin is worth. Pooling finds the rest.
_LOG_ODDS = 3.0


@dataclass(frozen=True)
class MarginExpert(Expert, kind="margin_expert"):
    weights: Annotated[Singles, "inputs labels"]

    def opinion(self, values: Matrix, mapped: Mapped) -> Opinion:
        # A sparse product sums each row alone, so single precision is the same in any batch.
        rows = to_sparse(mapped).astype(np.float32, copy=False)
        return _opinion(rows @ self.weights[:-1] + self.weights[-1] - 1)

    def fits(self, width: int, n_sets: int) -> bool:
        return len(self.weights) == width + 1


class _Fitter:
    """Fits any labels on some of the rows. The others weigh nothing, and so are scored unseen."""

    def __init__(self, problem: Problem, rows: Rows, seen: Ints | slice, focus: float) -> None:
        self._problem, self._rows, self._focus = problem, rows, focus
        self._correlations, self._centred = (
            Correlations(problem.matrix[seen]),
            problem.centred(seen),
        )
        self._is_seen = np.zeros(len(problem.labels), bool)
        self._is_seen[seen] = True

    def fit(self, labels: Ints, penalty: float, start: Machines | None = None) -> Machines:
        correlations, problem = self._correlations(self._centred[:, labels]), self._problem
        variances = np.ones((len(labels), problem.matrix.shape[1] + 1), np.float32)
        variances[:, :-1] = prior_variances(correlations, len(self._centred), self._focus).T
        if start is None:
            guess = variances * np.pad(correlations.T, ((0, 0), (0, 1)))
            start = Machines(np.zeros_like(variances), self._rows.scores(guess))
        targets, weights = problem.labels.T[labels], problem.weights.T[labels] * self._is_seen
        return fit_machines(self._rows, targets, weights, variances, penalty, start)


def train_margin(problem: Problem, focus: float) -> Trained:
    """The penalty is chosen on a few labels. The last fit starts from those of the splits."""
    rows, splits, n_labels = (
        Rows(to_sparse(problem.matrix)),
        problem.splits,
        problem.labels.shape[1],
    )
    penalty, scores = _best_penalty(problem, rows, focus), problem.untested()
    groups = [np.arange(n_labels)[part] for part in blocks(n_labels, 1, _LABELS_AT_ONCE)]
    mean = Machines(
        np.zeros((n_labels, rows.sparse.shape[1]), np.float32),
        np.zeros((n_labels, len(scores)), np.float32),
    )
    for train, test in splits:
        fitter = _Fitter(problem, rows, train, focus)
        fits = in_parallel(partial(fitter.fit, penalty=penalty), groups)
        for labels, fit in zip(groups, fits, strict=True):
            scores[np.ix_(test, labels)] = fit.scores[:, test].T
            mean.weights[labels] += fit.weights / len(splits)
            mean.scores[labels] += fit.scores / len(splits)

    whole = _Fitter(problem, rows, slice(None), focus)

    def finish(labels: Ints) -> Singles:
        return whole.fit(labels, penalty, mean.take(labels)).weights

    expert = MarginExpert(np.ascontiguousarray(np.vstack(list(in_parallel(finish, groups))).T))
    return Trained(expert, _opinion(scores), {"penalty": penalty, "focus": focus})


def _best_penalty(problem: Problem, rows: Rows, focus: float) -> float:
    """By the held-out log-loss of the scores once they are calibrated."""
    rates, splits = problem.rates(), problem.splits[: n_judging(problem)]
    # Drawn evenly from the labels' occurrences, as the common ones decide most answers.
    order, spread = np.argsort(-rates, kind="stable"), np.sqrt(np.sort(rates)[::-1]).cumsum()
    labels = order[np.unique(spread.searchsorted(np.linspace(0, spread[-1], _PILOT_LABELS, False)))]
    fitters = [_Fitter(problem, rows, split.train, focus) for split in splits]
    cells = np.ix_(np.concatenate([split.test for split in splits]), labels)
    priors = np.broadcast_to(np.log(rates / (1 - rates))[labels], problem.labels[cells].shape)

    def attempt(penalty: float, starts: list[Machines] | None) -> tuple[float, list[Machines]]:
        fits = [
            f.fit(labels, penalty, starts[n] if starts else None) for n, f in enumerate(fitters)
        ]
        scores = np.vstack([fit.scores[:, s.test].T for fit, s in zip(fits, splits, strict=True)])
        terms = np.stack([_LOG_ODDS * scores, priors, np.ones(priors.shape)]).reshape(3, -1)
        outcomes, weights = problem.labels[cells].ravel(), problem.weights[cells].ravel()
        return fit_binary(terms, outcomes, np.array([1.0, 0, 0]), weights)[1], fits

    return walk_penalty(attempt, _FIRST_PENALTY, (1 / _PENALTY_STEP, _PENALTY_STEP))[0]


def _opinion(scores: Floats | Singles) -> Opinion:
    return opinion_from_logits(_LOG_ODDS * scores.astype(np.float64))
