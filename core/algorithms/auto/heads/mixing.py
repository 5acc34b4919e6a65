"""The third layer: cross-validate the heads, and mix those that lower the held-out loss."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from core.algorithms.auto.effort import Plan
from core.algorithms.auto.heads.chain import ChainHead, ChainHeadLearner
from core.algorithms.auto.heads.sets import SetHead, fit_set_head
from core.algorithms.auto.pooling import Pooled
from core.algorithms.auto.stack import Candidate, Heads
from core.algorithms.cutset.estimators import RCNet
from core.algorithms.cutset.network import CutsetNetwork
from core.arrays import Bools, Floats, Ints, blocks, log_sum_exp
from core.calibration.held_out import HeldOut, Outcome
from core.estimator import learn
from core.examples import Examples
from core.parallel import in_parallel
from core.predictor import Part, whole
from core.query.answering import answer
from core.query.conditional import Conditional
from core.query.types import Query

_CHAIN, _SETS, _NETWORK = range(3)
# A head slows every prediction, so it has to earn its place.
_LEAST_GAIN = 0.01
_EM_ROUNDS = 50


class Mixed(NamedTuple):
    heads: Heads
    held_out: HeldOut
    candidates: list[Candidate]


class _Fold(NamedTuple):
    unseen: Examples
    pooled: Pooled
    chains: list[ChainHead]
    sets: SetHead | None
    network: CutsetNetwork | None


def mix_heads(
    examples: Examples, pooled: Pooled, sets: Bools, folds: Ints, plan: Plan, allow_empty: bool
) -> Mixed:
    def fit_sets(seen: Examples, scores: Pooled) -> SetHead | None:
        return fit_set_head(scores, seen.labels, sets) if len(sets) else None

    def fit_network(seen: Examples) -> CutsetNetwork:
        network = learn(RCNet(max_depth=plan.network_depth or 0), seen)
        assert isinstance(network, CutsetNetwork)
        return network

    def fit_fold(fold: int) -> _Fold:
        (seen, unseen), scores = examples.split(folds == fold), pooled.take(folds != fold)
        learner = ChainHeadLearner(scores.logits, seen.labels)
        chains = [learner.fit(penalty) for penalty in plan.chain_penalties]
        network = None if plan.network_depth is None else fit_network(seen)
        return _Fold(unseen, pooled.take(folds == fold), chains, fit_sets(seen, scores), network)

    tried = list(in_parallel(fit_fold, range(plan.head_folds)))
    *by_penalty, of_sets, of_network = np.hstack([_log_likelihoods(fold) for fold in tried])
    best = int(np.argmax(np.mean(by_penalty, axis=1)))
    likelihoods = np.stack([by_penalty[best], of_sets, of_network])
    kept, shares = _useful(likelihoods)

    def heads(chain: ChainHead, of_sets: SetHead | None, network: CutsetNetwork | None) -> Heads:
        return Heads(
            chain, of_sets if _SETS in kept else None, network if _NETWORK in kept else None, shares
        )

    def judge(fold: _Fold) -> list[Outcome]:
        return _outcomes(heads(fold.chains[best], fold.sets, fold.network), fold, allow_empty)

    final = heads(
        ChainHeadLearner(pooled.logits, examples.labels).fit(plan.chain_penalties[best]),
        fit_sets(examples, pooled) if _SETS in kept else None,
        fit_network(examples) if _NETWORK in kept else None,
    )
    held_out = HeldOut.of(outcome for some in in_parallel(judge, tried) for outcome in some)

    def candidate(name: str, settings: str, scores: Floats, head: int | None) -> Candidate:
        loss = float(-scores.mean()) if np.isfinite(scores).all() else None
        share = float(shares[kept.index(head)]) if head in kept else None
        return Candidate(name, "head", settings, loss, head in kept, share)

    candidates = [
        candidate("chain", f"penalty {penalty:g}", scores, _CHAIN if index == best else None)
        for index, (penalty, scores) in enumerate(
            zip(plan.chain_penalties, by_penalty, strict=True)
        )
    ]
    if not np.isnan(of_sets).any():
        candidates.append(candidate("common sets", f"{len(sets)} sets", of_sets, _SETS))
    if plan.network_depth is not None:
        settings = f"depth up to {plan.network_depth}"
        candidates.append(candidate("cutset network", settings, of_network, _NETWORK))
    if len(kept) > 1:
        mixed = candidate("mixture", f"{len(kept)} heads", _mixed(likelihoods[kept], shares), None)
        candidates.append(replace(mixed, chosen=True))
    return Mixed(final, held_out, candidates)


def _log_likelihoods(fold: _Fold) -> Annotated[Floats, "chains+2 rows"]:
    """Of each held-out row's set under each head; NaN under a head that was not fitted."""
    heads: list[list[Part]] = [whole(chain.posterior(fold.pooled.logits)) for chain in fold.chains]
    heads.append([] if fold.sets is None else whole(fold.sets.posterior(fold.pooled)))
    heads.append([] if fold.network is None else fold.network.posteriors(fold.unseen.values))
    result = np.full((len(heads), len(fold.unseen)), np.nan)
    for scores, parts in zip(result, heads, strict=True):
        for rows, posterior in parts:
            conditional = Conditional(posterior, None, allow_empty=True, seed=0)
            scores[rows] = conditional.log_probability(fold.unseen.labels[rows])
    return result


def _useful(likelihoods: Annotated[Floats, "heads rows"]) -> tuple[list[int], Floats]:
    kept, shares = [_CHAIN], np.ones(1)
    for head in (_SETS, _NETWORK):
        if np.isnan(likelihoods[head]).any():
            continue
        wider, weights = likelihoods[[*kept, head]], np.full(len(kept) + 1, 1 / (len(kept) + 1))
        for _ in range(_EM_ROUNDS):
            counts = np.exp(wider - _mixed(wider, weights)).sum(axis=1) * weights + 0.5
            weights = counts / counts.sum()
        loss = -_mixed(likelihoods[kept], shares).mean()
        if -_mixed(wider, weights).mean() < loss * (1 - _LEAST_GAIN):
            kept, shares = [*kept, head], weights
    return kept, shares


def _mixed(likelihoods: Annotated[Floats, "heads rows"], shares: Floats) -> Floats:
    return log_sum_exp(likelihoods + np.log(shares)[:, None], axis=0)


def _outcomes(heads: Heads, fold: _Fold, allow_empty: bool) -> list[Outcome]:
    outcomes = []
    for block in blocks(len(fold.unseen), 256 * fold.unseen.n_labels, 1 << 21):
        for rows, posterior in heads.posteriors(fold.pooled.take(block), fold.unseen.values[block]):
            conditional = Conditional(posterior, None, allow_empty, seed=0)
            answers, truth = (
                answer(conditional, Query(), generative=False),
                fold.unseen.labels[block][rows],
            )
            of_truth = conditional.log_probability(truth)
            outcomes.append(Outcome(truth, answers.sets, answers.log_probability, of_truth))
    return outcomes
