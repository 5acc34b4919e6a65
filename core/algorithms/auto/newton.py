"""Regressions with a handful of weights and a prior guess at them, by Newton's method."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from core.arrays import Bools, Floats, Ints, log_sigmoid, log_sum_exp, sigmoid, to_signs

_Derivatives = tuple[float, Floats, Floats]

_PRIOR_STRENGTH = 2.0
_TOLERANCE = 0.05
_MOST_EVALUATIONS = 40


def fit_binary(
    terms: Annotated[Floats, "terms cases"],
    outcomes: Annotated[Bools, "cases"],
    guess: Floats,
    counts: Annotated[NDArray[Any], "cases"],
) -> tuple[Floats, float]:
    """The weights w that minimise -sum(counts * ln sigmoid(signs * w . terms)), and that loss."""
    signs = to_signs(outcomes)

    def derivatives(weights: Floats) -> _Derivatives:
        logits = weights @ terms
        chances = sigmoid(logits)
        hessian = (terms * (chances * (1 - chances) * counts)) @ terms.T
        gradient = terms @ ((chances - outcomes) * counts)
        return -log_sigmoid(logits * signs) @ counts, gradient, hessian

    return _minimise(derivatives, guess)


def fit_choice(
    terms: Annotated[Floats, "terms cases options"],
    offered: Annotated[Bools, "cases options"],
    chosen: Annotated[Ints, "cases"],
    guess: Floats,
    counts: Annotated[Floats, "cases"],
) -> Floats:
    """The weights w of P(option) = softmax(w . terms) over the options that each case offers."""
    observed = terms[:, np.arange(len(chosen)), chosen] @ counts
    flat, barrier = terms.reshape(len(terms), -1), np.where(offered, 0, -np.inf)

    def derivatives(weights: Floats) -> _Derivatives:
        scores = (weights @ flat).reshape(offered.shape) + barrier
        normalisers = log_sum_exp(scores)
        weighted = terms * np.exp(scores - normalisers[:, None])
        means = weighted @ np.ones(offered.shape[1])
        hessian = (weighted * counts[:, None]).reshape(flat.shape) @ flat.T
        hessian -= means * counts @ means.T
        loss = float(normalisers @ counts - weights @ observed)
        return loss, means @ counts - observed, hessian

    return _minimise(derivatives, guess)[0]


def _minimise(derivatives: Callable[[Floats], _Derivatives], guess: Floats) -> tuple[Floats, float]:
    best, lowest = guess, np.inf
    step: NDArray[Any] = np.zeros_like(guess)
    for _ in range(_MOST_EVALUATIONS):
        weights = best - step
        loss, gradient, hessian = derivatives(weights)
        loss += _PRIOR_STRENGTH * ((weights - guess) ** 2).sum() / 2
        if loss > lowest:
            step /= 2
            continue
        best, lowest = weights, loss
        gradient += _PRIOR_STRENGTH * (weights - guess)
        step = np.linalg.solve(hessian + _PRIOR_STRENGTH * np.eye(len(guess)), gradient)
        if gradient @ step < _TOLERANCE:
            break
    return best, float(lowest)
