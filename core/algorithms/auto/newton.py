"""Regressions with a handful of weights and a prior guess at them, by Newton's method."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from core.arrays import Bools, Floats, Ints, blocks, log_sigmoid, log_sum_exp, to_signs

_Derivatives = tuple[float, Floats, Floats]

_PRIOR_STRENGTH = 2.0
_TOLERANCE = 0.05
_MOST_EVALUATIONS = 40
_CASES_AT_ONCE = 1 << 13
_SURE = 30
"""Larger log-odds would lead to subnormal numbers, on which arithmetic is slow."""


def fit_binary(
    terms: Annotated[Floats, "terms cases"],
    outcomes: Annotated[Bools, "cases"],
    guess: Floats,
    counts: Annotated[NDArray[Any], "cases"],
) -> tuple[Floats, float]:
    """The weights w that minimise -sum(counts * ln sigmoid(signs * w . terms)), and that loss."""
    signed = np.multiply(terms, to_signs(outcomes), dtype=np.float32)
    # In single precision and by blocks that stay in the cache, it is several times quicker.
    parts = [
        (np.ascontiguousarray(signed[:, cases]), counts[cases].astype(np.float32))
        for cases in blocks(len(counts), 1, _CASES_AT_ONCE)
    ]

    def derivatives(weights: Floats) -> _Derivatives:
        loss, gradient, hessian = 0.0, np.zeros_like(guess), np.zeros((len(guess), len(guess)))
        for part, own_counts in parts:
            logs = log_sigmoid((weights.astype(np.float32) @ part).clip(max=_SURE))
            misses = -np.expm1(logs)
            loss -= float(logs @ own_counts)
            gradient -= part @ (misses * own_counts)
            hessian += (part * (misses * (1 - misses) * own_counts)) @ part.T
        return loss, gradient, hessian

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
