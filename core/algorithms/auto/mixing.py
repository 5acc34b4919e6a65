"""The third layer: cross-validate the heads, and mix those that lower the held-out loss."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, NamedTuple

import numpy as np
import scipy

from core.algorithms.auto.heads import (
    ChainHead,
    ChainHeadLearner,
    Heads,
    SetHead,
    commonest_sets,
    fit_set_head,
)
from core.algorithms.auto.plan import Plan
from core.algorithms.auto.pooling import Pooled
from core.algorithms.auto.stack import Candidate
from core.algorithms.chains.imputation import draw_unknown
from core.arrays import Bools, Floats, Ints, blocks, sigmoid, to_signs
from core.calibration import Unseen
from core.errors import CoreError
from core.examples import Examples
from core.folds import Split, splits
from core.parallel import in_parallel
from core.predictor import whole
from core.query.conditional import table_size

# A head slows every prediction, so it has to earn its place.
_LEAST_GAIN = 0.01
_FOLDS = 5
_EM_ROUNDS = 50


class Mixed(NamedTuple):
    heads: Heads
    unseen: list[Unseen]
    candidates: list[Candidate]


class _Tried(NamedTuple):
    """Heads from the training rows of one split, and their log-likelihoods on its test rows."""

    chains: list[ChainHead]
    sets: SetHead | None
    likelihoods: Annotated[Floats, "chains+1 rows"]
    """NaN under a head that was not fitted."""


def fit_heads(examples: Examples, pooled: Pooled, sets: Bools, plan: Plan, seed: int) -> Mixed:
    """`pooled` holds each example's scores from experts that have not seen it."""
    if len(examples) < 2:
        return Mixed(
            Heads(ChainHead.independent(examples.n_labels), None, None, np.ones(1)), [], []
        )
    if plan.trust < 1:
        weights = np.ones(len(examples)) if examples.weights is None else examples.weights
        examples = replace(examples, weights=plan.trust * weights)
    folds, penalties = _head_splits(examples, seed), plan.chain_penalties
    # The heads read no features, which would only be copied for each split.
    examples = replace(examples, values=examples.values[:, :0], source=None)
    if examples.known is not None:
        examples = draw_unknown_labels(examples, pooled, plan.sets, seed)
        sets = commonest_sets(examples.labels, plan.sets)

    n_tried = -(-plan.validation_rows // len(folds[0].test))
    tried = list(in_parallel(partial(_try, examples, pooled, sets, penalties), folds[:n_tried]))
    *of_chains, of_sets = np.hstack([own.likelihoods for own in tried])
    best = int(np.argmax(np.mean(of_chains, axis=1)))
    share, of_mixture = _mixture(of_chains[best], of_sets)
    is_mixed = bool(-of_mixture.mean() < -of_chains[best].mean() * (1 - _LEAST_GAIN))

    def mix(chain: ChainHead, head: SetHead | None) -> Heads:
        if head is None or not is_mixed:
            return Heads(chain, None, None, np.ones(1))
        return Heads(chain, head, None, np.array([1 - share, share]))

    def fit(rows: Ints) -> Heads:
        seen, scores = examples.take(rows), pooled.take(rows)
        chain = ChainHeadLearner(scores.logits, seen).fit(penalties[best])
        return mix(chain, fit_set_head(scores, seen, sets) if is_mixed else None)

    def unseen(test: Ints, heads: Callable[[], Heads]) -> Unseen:
        return Unseen(
            test,
            lambda rows: whole(heads().posterior(pooled.take(test[rows]))),
            lambda rows: sigmoid(pooled.logits[test[rows]]),
        )

    # The heads of a split that was not tried are fitted only if calibration comes to read it.
    heads = [partial(mix, own.chains[best], own.sets) for own in tried]
    heads += [partial(fit, fold.train) for fold in folds[len(tried) :]]

    kept = {best: 1 - share * is_mixed}
    candidates = [
        _candidate("chain", f"penalty {penalty:g}", of_chains[n], kept.get(n))
        for n, penalty in enumerate(penalties)
    ]
    if not np.isnan(of_sets).any():
        own = share if is_mixed else None
        candidates.append(_candidate("common sets", f"{len(sets)} sets", of_sets, own))
    if is_mixed:
        candidates.append(replace(_candidate("mixture", "2 heads", of_mixture, None), chosen=True))
    return Mixed(
        fit(np.arange(len(examples))),
        [unseen(fold.test, cache(own)) for fold, own in zip(folds, heads, strict=True)],
        candidates,
    )


def _try(
    examples: Examples, pooled: Pooled, sets: Bools, penalties: Sequence[float], split: Split
) -> _Tried:
    seen, scores = examples.take(split.train), pooled.take(split.train)
    learner = ChainHeadLearner(scores.logits, seen)
    chains, head = [learner.fit(penalty) for penalty in penalties], fit_set_head(scores, seen, sets)

    truth, scores = examples.labels[split.test, None], pooled.take(split.test)
    likelihoods = [chain.posterior(scores.logits).score(truth) for chain in chains]
    of_sets = np.nan * likelihoods[0] if head is None else head.posterior(scores).score(truth)
    return _Tried(chains, head, np.hstack([*likelihoods, of_sets]).T)


def _candidate(name: str, settings: str, likelihoods: Floats, share: float | None) -> Candidate:
    loss = float(-likelihoods.mean()) if np.isfinite(likelihoods).all() else None
    return Candidate(name, "head", settings, loss, share is not None, share)


def _head_splits(examples: Examples, seed: int) -> list[Split]:
    try:
        return splits(examples, min(_FOLDS, len(examples)), seed)
    except CoreError:
        # The experts' test rows hold a single group or time, so only their scores are held out.
        return splits(replace(examples, groups=None, times=None), min(_FOLDS, len(examples)), seed)


def _mixture(of_chain: Floats, of_sets: Floats) -> tuple[float, Floats]:
    """The common sets' share by EM, and each row's log-likelihood under the mixture."""
    share, of_sets = 0.5, np.nan_to_num(of_sets, nan=-np.inf, neginf=-np.inf)
    for _ in range(_EM_ROUNDS):
        share = float(sigmoid(scipy.special.logit(share) + of_sets - of_chain).sum() + 0.5) / (
            len(of_sets) + 1
        )
    return share, np.logaddexp(np.log1p(-share) + of_chain, np.log(share) + of_sets)


# Unknown labels for the heads, by stochastic EM: draw them, fit heads, and draw them afresh.

_DRAWING_ROUNDS = 4
_DRAWING_PENALTY = 1.0


def draw_unknown_labels(examples: Examples, pooled: Pooled, n_sets: int, seed: int) -> Examples:
    """The first draw takes the labels for independent, given the pooled scores."""
    assert examples.known is not None
    known, random = to_signs(examples.labels) * examples.known, np.random.default_rng(seed)
    n_open, width = (known == 0).sum(axis=1), examples.n_labels * table_size(examples.n_labels)
    # Rows with equally many open labels share a block, whose work the most open row sets.
    incomplete = np.argsort(n_open, kind="stable")[np.count_nonzero(n_open == 0) :]

    def draw(chain: ChainHead, sets: SetHead | None) -> Examples:
        heads = Heads(chain, sets, None, np.ones(1) if sets is None else np.full(2, 0.5))
        labels = examples.labels.copy()
        for rows in (incomplete[block] for block in blocks(len(incomplete), width)):
            posterior = heads.posterior(pooled.take(rows))
            labels[rows] = draw_unknown(posterior, known[rows], random)
        return replace(examples, targets=labels)

    drawn = draw(ChainHead.independent(examples.n_labels), None)
    for _ in range(_DRAWING_ROUNDS):
        chain = ChainHeadLearner(pooled.logits, drawn).fit(_DRAWING_PENALTY)
        drawn = draw(chain, fit_set_head(pooled, drawn, commonest_sets(drawn.labels, n_sets)))
    return drawn
