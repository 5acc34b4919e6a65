"""The third layer: cross-validate the heads, and mix those that lower the held-out loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import expit

from core.algorithms.auto.effort import Plan
from core.algorithms.auto.heads.chain import ChainHead, ChainHeadLearner
from core.algorithms.auto.heads.mixture import Heads
from core.algorithms.auto.heads.sets import SetHead, commonest_sets, fit_set_head
from core.algorithms.auto.pooling import Pooled
from core.algorithms.auto.stack import Candidate
from core.algorithms.cutset.estimators import RCNet
from core.algorithms.cutset.network import CutsetNetwork
from core.algorithms.imputation import impute
from core.arrays import Bools, Floats, Ints, log_sum_exp
from core.calibration import Unseen
from core.errors import CoreError
from core.estimator import learn
from core.examples import Examples
from core.folds import Split, splits
from core.parallel import in_parallel
from core.predictor import Part, whole
from core.query.conditional import Conditional

_CHAIN, _SETS, _NETWORK = range(3)
# A head slows every prediction, so it has to earn its place.
_LEAST_GAIN = 0.01
_FOLDS = 5
_NETWORK_ROWS = 3_000
_EM_ROUNDS = 50
_DRAWING_ROUNDS, _DRAWING_PENALTY = 4, 3.0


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
        self._pooled, self._plan = pooled, plan
        self._splits = _head_splits(examples, seed)
        rounds = [self._independent, *[self._even_mixture] * _DRAWING_ROUNDS]
        self._examples = impute(examples, rounds, np.random.default_rng(seed))
        self._sets = (
            sets if examples.known is None else commonest_sets(self._examples.labels, plan.sets)
        )

    def mix(self) -> Mixed:
        tried = self._try_splits()
        *by_penalty, of_sets, of_network = np.hstack([own.likelihoods for own in tried])
        best = int(np.argmax(np.mean(by_penalty, axis=1)))
        likelihoods = np.stack([by_penalty[best], of_sets, of_network])
        kept, shares = _useful(likelihoods)

        def fit_kept(rows: Ints) -> Heads:
            seen, pooled = self._examples.take(rows), self._pooled.take(rows)
            chain = ChainHeadLearner(pooled.logits, seen).fit(self._plan.chain_penalties[best])
            sets = fit_set_head(pooled, seen, self._sets) if _SETS in kept else None
            return mixture(chain, sets, self._network(seen) if _NETWORK in kept else None)

        def mixture(chain: ChainHead, sets: SetHead | None, network: CutsetNetwork | None) -> Heads:
            heads = [
                head if number in kept else None
                for number, head in enumerate((chain, sets, network))
            ]
            own = shares[[heads[number] is not None for number in kept]]
            return Heads(
                chain,
                sets if heads[_SETS] else None,
                network if heads[_NETWORK] else None,
                own / own.sum(),
            )

        # The heads of a split that was not tried are fitted only if calibration comes to read it.
        of_splits = [partial(mixture, own.chains[best], own.sets, own.network) for own in tried]
        of_splits += [partial(fit_kept, split.train) for split in self._splits[len(tried) :]]
        unseen = [
            self._unseen(split.test, cache(heads))
            for split, heads in zip(self._splits, of_splits, strict=True)
        ]
        candidates = self._candidates(
            by_penalty, best, likelihoods, dict(zip(kept, shares.tolist(), strict=True))
        )
        return Mixed(fit_kept(np.arange(len(self._examples))), unseen, candidates)

    def _try_splits(self) -> list[_Tried]:
        """The network is costly and seldom wins, so it must show promise on the first split."""
        first, *others = self._splits[: -(-self._plan.judged_rows // len(self._splits[0].test))]
        trial = self._try(first, self._plan.network_depth is not None)
        *chains, of_sets, of_network = trial.likelihoods
        likelihoods = np.stack([max(chains, key=np.mean), of_sets, of_network])
        has_promise = _NETWORK in _useful(likelihoods, _LEAST_GAIN / 2)[0]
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
        network = learn(RCNet(max_depth=self._plan.network_depth or 0), replace(sample, known=None))
        assert isinstance(network, CutsetNetwork)
        return network

    def _unseen(self, test: Ints, heads: Callable[[], Heads]) -> Unseen:
        return Unseen(
            test,
            lambda rows: self._posteriors(heads(), test[rows]),
            lambda rows: expit(self._pooled.logits[test[rows]]),
        )

    def _posteriors(self, heads: Heads, rows: Ints) -> list[Part]:
        return heads.posteriors(self._pooled.take(rows), self._examples.values[rows])

    def _independent(self, examples: Examples) -> Callable[[Ints], list[Part]]:
        chain = ChainHead.independent(examples.n_labels)
        return lambda rows: whole(chain.posterior(self._pooled.logits[rows]))

    def _even_mixture(self, drawn: Examples) -> Callable[[Ints], list[Part]]:
        chain = ChainHeadLearner(self._pooled.logits, drawn).fit(_DRAWING_PENALTY)
        sets = fit_set_head(self._pooled, drawn, commonest_sets(drawn.labels, self._plan.sets))
        heads = Heads(chain, sets, None, np.ones(1) if sets is None else np.full(2, 0.5))
        return lambda rows: heads.posteriors(self._pooled.take(rows), drawn.values[rows])

    def _candidates(
        self, by_penalty: list[Floats], best: int, likelihoods: Floats, shares: dict[int, float]
    ) -> list[Candidate]:
        def candidate(name: str, settings: str, scores: Floats, head: int | None) -> Candidate:
            loss = float(-scores.mean()) if np.isfinite(scores).all() else None
            return Candidate(
                name,
                "head",
                settings,
                loss,
                head in shares,
                shares.get(-1 if head is None else head),
            )

        plan = self._plan
        candidates = [
            candidate("chain", f"penalty {penalty:g}", scores, _CHAIN if index == best else None)
            for index, (penalty, scores) in enumerate(
                zip(plan.chain_penalties, by_penalty, strict=True)
            )
        ]
        if not np.isnan(likelihoods[_SETS]).any():
            candidates.append(
                candidate("common sets", f"{len(self._sets)} sets", likelihoods[_SETS], _SETS)
            )
        if plan.network_depth is not None:
            settings = f"depth up to {plan.network_depth}"
            candidates.append(
                candidate("cutset network", settings, likelihoods[_NETWORK], _NETWORK)
            )
        if len(shares) > 1:
            mixed = _mixed(likelihoods[list(shares)], np.array(list(shares.values())))
            candidates.append(
                replace(candidate("mixture", f"{len(shares)} heads", mixed, None), chosen=True)
            )
        return candidates


def _head_splits(examples: Examples, seed: int) -> list[Split]:
    try:
        return splits(examples, min(_FOLDS, len(examples)), seed)
    except CoreError:
        # The experts' test rows hold a single group or time, so only their scores are held out.
        return splits(replace(examples, groups=None, times=None), min(_FOLDS, len(examples)), seed)


def _useful(
    likelihoods: Annotated[Floats, "heads rows"], least_gain: float = _LEAST_GAIN
) -> tuple[list[int], Floats]:
    """The heads that are kept, and their shares of the mixture, found by EM."""
    kept, shares = [_CHAIN], np.ones(1)
    for head in (_SETS, _NETWORK):
        if np.isnan(likelihoods[head]).any():
            continue
        wider, weights = likelihoods[[*kept, head]], np.full(len(kept) + 1, 1 / (len(kept) + 1))
        for _ in range(_EM_ROUNDS):
            counts = np.exp(wider - _mixed(wider, weights)).sum(axis=1) * weights + 0.5
            weights = counts / counts.sum()
        loss = -_mixed(likelihoods[kept], shares).mean()
        if -_mixed(wider, weights).mean() < loss * (1 - least_gain):
            kept, shares = [*kept, head], weights
    return kept, shares


def _mixed(likelihoods: Annotated[Floats, "heads rows"], shares: Floats) -> Floats:
    return log_sum_exp(likelihoods + np.log(shares)[:, None], axis=0)
