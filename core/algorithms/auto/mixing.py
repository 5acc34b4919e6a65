"""The third layer: cross-validate the heads, and mix those that lower the held-out loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import expit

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
from core.algorithms.cutset.estimators import RCNet
from core.algorithms.cutset.network import CutsetNetwork
from core.arrays import Bools, Floats, Ints, blocks, log_sum_exp, to_signs
from core.calibration import Unseen
from core.errors import CoreError
from core.estimator import learn
from core.examples import Examples
from core.folds import Split, splits
from core.parallel import in_parallel
from core.predictor import Part, whole
from core.query.conditional import Conditional, table_size

_CHAIN, _SETS, _NETWORK = range(3)
# A head slows every prediction, so it has to earn its place.
_LEAST_GAIN = 0.01
_FOLDS = 5
_NETWORK_ROWS = 3_000
_EM_ROUNDS = 50

_Shares = dict[int, float]
"""Of the mixture, for each head that is kept."""


class _Network(RCNet):
    """Of a text's terms it reads only the few that say most, as the experts have read them all."""

    _most_terms = 512


class Mixed(NamedTuple):
    heads: Heads
    unseen: list[Unseen]
    candidates: list[Candidate]


class _Tried(NamedTuple):
    """Heads from the training rows of one split, and their log-likelihoods on its test rows."""

    chains: list[ChainHead]
    sets: SetHead | None
    network: CutsetNetwork | None
    likelihoods: Annotated[Floats, "chains+2 rows"]
    """NaN under a head that was not fitted."""


class Mixer:
    """`pooled` holds each example's scores from experts that have not seen it."""

    def __init__(
        self, examples: Examples, pooled: Pooled, sets: Bools, plan: Plan, seed: int
    ) -> None:
        self._pooled, self._plan, self._splits = pooled, plan, _head_splits(examples, seed)
        self._examples, self._sets = examples, sets
        if examples.known is not None:
            self._examples = draw_unknown_labels(examples, pooled, plan.sets, seed)
            self._sets = commonest_sets(self._examples.labels, plan.sets)

    def mix(self) -> Mixed:
        tried = self._try_splits()
        *by_penalty, of_sets, of_network = np.hstack([own.likelihoods for own in tried])
        best = int(np.argmax(np.mean(by_penalty, axis=1)))
        likelihoods = np.stack([by_penalty[best], of_sets, of_network])
        shares = _useful(likelihoods, _LEAST_GAIN)

        def fit_kept(rows: Ints) -> Heads:
            seen, pooled = self._examples.take(rows), self._pooled.take(rows)
            chain = ChainHeadLearner(pooled.logits, seen).fit(self._plan.chain_penalties[best])
            sets = fit_set_head(pooled, seen, self._sets) if _SETS in shares else None
            return _mix(shares, chain, sets, self._network(seen) if _NETWORK in shares else None)

        # The heads of a split that was not tried are fitted only if calibration comes to read it.
        heads = [partial(_mix, shares, own.chains[best], own.sets, own.network) for own in tried]
        heads += [partial(fit_kept, split.train) for split in self._splits[len(tried) :]]
        return Mixed(
            fit_kept(np.arange(len(self._examples))),
            [self._unseen(split.test, cache(heads[n])) for n, split in enumerate(self._splits)],
            self._candidates(by_penalty, best, likelihoods, shares),
        )

    def _try_splits(self) -> list[_Tried]:
        """The network is costly and seldom wins, so it must show promise on the first split."""
        first, *others = self._splits[: -(-self._plan.validation_rows // len(self._splits[0].test))]
        trial = self._try(first, self._plan.network_depth is not None)
        *chains, of_sets, of_network = trial.likelihoods
        likelihoods = np.stack([max(chains, key=np.mean), of_sets, of_network])
        has_promise = _NETWORK in _useful(likelihoods, _LEAST_GAIN / 2)
        return [trial, *in_parallel(partial(self._try, with_network=has_promise), others)]

    def _try(self, split: Split, with_network: bool) -> _Tried:
        seen, pooled = self._examples.take(split.train), self._pooled.take(split.train)
        learner = ChainHeadLearner(pooled.logits, seen)
        chains = [learner.fit(penalty) for penalty in self._plan.chain_penalties]
        sets = fit_set_head(pooled, seen, self._sets)
        network = self._network(seen) if with_network else None

        unseen, pooled = self._examples.take(split.test), self._pooled.take(split.test)
        heads: list[list[Part]] = [whole(chain.posterior(pooled.logits)) for chain in chains]
        heads.append([] if sets is None else whole(sets.posterior(pooled)))
        heads.append([] if network is None else network.posteriors(unseen.values))
        likelihoods = np.full((len(heads), len(unseen)), np.nan)
        for scores, parts in zip(likelihoods, heads, strict=True):
            for rows, posterior in parts:
                conditional = Conditional(posterior, None, allow_empty=True, seed=0)
                scores[rows] = conditional.log_probability(unseen.labels[rows])
        return _Tried(chains, sets, network, likelihoods)

    def _network(self, seen: Examples) -> CutsetNetwork:
        """From the labels as they were drawn, and a sample of the rows."""
        sample = seen.take(np.arange(0, len(seen), -(-len(seen) // _NETWORK_ROWS)))
        learner = _Network(max_depth=self._plan.network_depth or 0)
        network = learn(learner, replace(sample, known=None))
        assert isinstance(network, CutsetNetwork)
        return network

    def _unseen(self, test: Ints, heads: Callable[[], Heads]) -> Unseen:
        pooled, values = self._pooled, self._examples.values
        return Unseen(
            test,
            lambda rows: heads().posteriors(pooled.take(test[rows]), values[test[rows]]),
            lambda rows: expit(pooled.logits[test[rows]]),
        )

    def _candidates(
        self, by_penalty: list[Floats], best: int, likelihoods: Floats, shares: _Shares
    ) -> list[Candidate]:
        def candidate(name: str, settings: str, scores: Floats, share: float | None) -> Candidate:
            loss = float(-scores.mean()) if np.isfinite(scores).all() else None
            return Candidate(name, "head", settings, loss, share is not None, share)

        plan, (_, of_sets, of_network) = self._plan, likelihoods
        of_chains = {best: shares[_CHAIN]}
        candidates = [
            candidate("chain", f"penalty {penalty:g}", by_penalty[n], of_chains.get(n))
            for n, penalty in enumerate(plan.chain_penalties)
        ]
        if not np.isnan(of_sets).any():
            settings = f"{len(self._sets)} sets"
            candidates.append(candidate("common sets", settings, of_sets, shares.get(_SETS)))
        if plan.network_depth is not None:
            settings, share = f"depth up to {plan.network_depth}", shares.get(_NETWORK)
            candidates.append(candidate("cutset network", settings, of_network, share))
        if len(shares) > 1:
            mixed = candidate("mixture", f"{len(shares)} heads", _mixed(likelihoods, shares), None)
            candidates.append(replace(mixed, chosen=True))
        return candidates


def _mix(
    shares: _Shares, chain: ChainHead, sets: SetHead | None, network: CutsetNetwork | None
) -> Heads:
    return Heads(
        chain,
        sets if _SETS in shares else None,
        network if _NETWORK in shares else None,
        np.array([share for head, share in shares.items() if head != _SETS or sets is not None]),
    )


def _head_splits(examples: Examples, seed: int) -> list[Split]:
    try:
        return splits(examples, min(_FOLDS, len(examples)), seed)
    except CoreError:
        # The experts' test rows hold a single group or time, so only their scores are held out.
        return splits(replace(examples, groups=None, times=None), min(_FOLDS, len(examples)), seed)


def _useful(likelihoods: Annotated[Floats, "heads rows"], least_gain: float) -> _Shares:
    """Add each head that lowers the loss by this share, and weigh the mixture by EM."""
    shares = {_CHAIN: 1.0}
    for head in (_SETS, _NETWORK):
        if np.isnan(likelihoods[head]).any():
            continue
        heads = [*shares, head]
        wider = dict.fromkeys(heads, 1 / len(heads))
        for _ in range(_EM_ROUNDS):
            ratios = np.exp(likelihoods[heads] - _mixed(likelihoods, wider))
            counts = ratios.sum(axis=1) * list(wider.values()) + 0.5
            wider = dict(zip(heads, (counts / counts.sum()).tolist(), strict=True))
        loss = -_mixed(likelihoods, shares).mean()
        if -_mixed(likelihoods, wider).mean() < loss * (1 - least_gain):
            shares = wider
    return shares


def _mixed(likelihoods: Annotated[Floats, "heads rows"], shares: _Shares) -> Floats:
    """ln sum(share * likelihood), for each row."""
    weighed = likelihoods[list(shares)] + np.log(list(shares.values()))[:, None]
    return log_sum_exp(weighed, axis=0)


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
            ((_, posterior),) = heads.posteriors(pooled.take(rows), examples.values[rows])
            labels[rows] = draw_unknown(posterior, known[rows], random)
        return replace(examples, targets=labels)

    drawn = draw(ChainHead.independent(examples.n_labels), None)
    for _ in range(_DRAWING_ROUNDS):
        chain = ChainHeadLearner(pooled.logits, drawn).fit(_DRAWING_PENALTY)
        drawn = draw(chain, fit_set_head(pooled, drawn, commonest_sets(drawn.labels, n_sets)))
    return drawn
