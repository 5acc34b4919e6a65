"""The second layer: one log-odds for each label, from the scores of several experts.

The weights are shared by all labels, so that a rare label borrows from the common ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from core.algorithms.auto.experts.base import ExpertScores, Problem, Trained
from core.algorithms.auto.newton import fit_binary
from core.arrays import Bools, Floats, Floats32, Ints, any_along
from core.parallel import in_parallel
from core.state import Stored, require

_TERMS_PER_EXPERT = 3
# An expert slows every prediction, so it has to earn its place.
_LEAST_GAIN = 4e-3
_FAVOURED_SHARE = 0.75
_MOST_CELLS = 1 << 18


class Pooled(NamedTuple):
    logits: Annotated[Floats, "rows labels"]
    affinities: Annotated[Floats | Floats32, "rows sets"] | None

    @classmethod
    def join(cls, parts: Sequence["Pooled"]) -> "Pooled":
        logits, affinities = zip(*parts, strict=True)
        return cls(np.vstack(logits), None if affinities[0] is None else np.vstack(affinities))

    def take(self, rows: Ints | slice) -> "Pooled":
        return Pooled(self.logits[rows], None if self.affinities is None else self.affinities[rows])


@dataclass(frozen=True)
class Pooling(Stored, kind="pooling"):
    weights: Annotated[Floats, "experts terms"]
    bias: Annotated[Floats, "labels"]
    sole_expert: int = 0
    sole_labels: Annotated[Bools, "labels"] | None = None
    """They take that expert's log-odds as they are."""

    def __call__(self, scores: Sequence[ExpertScores]) -> Pooled:
        terms = _terms(scores)
        logits = (self.weights.ravel() @ terms.reshape(len(terms), terms[0].size)).reshape(
            terms.shape[1:]
        )
        affinities = [o.affinities for o in scores if o.affinities is not None]
        mean = sum(affinities[1:], affinities[0]) / len(affinities) if affinities else None
        logits += self.bias
        if self.sole_labels is not None:
            np.copyto(logits, scores[self.sole_expert].logits, where=self.sole_labels)
        return Pooled(logits, mean)

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.weights.shape[1] == _TERMS_PER_EXPERT, "a weight for each pooled term")
        require(0 <= self.sole_expert < len(self.weights), "a sole expert among the pooled")


class Choice(NamedTuple):
    experts: list[int]
    pooling: Pooling
    tested: Ints
    pooled: Pooled
    """For each tested row, from the kept experts that held it out."""
    losses_alone: list[float]
    """Each expert's log-loss per row when it is pooled alone."""
    gains: list[float]
    """The share by which each expert lowered the loss of the better ones."""


def choose_experts(
    scores: Sequence[ExpertScores], problem: Problem, favoured: Sequence[int] = ()
) -> Choice:
    """Add the experts from best to worst, keeping each that lowers the held-out loss.

    One that held out only some of the tested rows comes last, and is judged on those alone.
    The `favoured` come first unless another is better by more than chance. Beside them, all are
    kept while the rows are too few to choose, as a small share helps more often than it harms.
    """
    rates, tested = problem.rates(), problem.tested
    priors = np.log(rates / (1 - rates), dtype=np.float64)
    if problem.examples.declared_only.any():
        priors[:] = 0  # These rates count the held-out rows, so they would give such labels away.
    has_scored = np.array([np.isfinite(own.logits[tested, 0]) for own in scores])

    def shared_rows(experts: Sequence[int]) -> Bools:
        return ~any_along(~has_scored[list(experts)].T)

    def fit(experts: list[int], is_used: Bools) -> tuple[Pooling, float]:
        rows = tested[is_used][evenly_spaced(problem.labels[tested[is_used]], _MOST_CELLS)]
        outcomes = problem.labels[rows]
        common = np.stack([np.broadcast_to(priors, outcomes.shape), np.ones(outcomes.shape)])
        design = np.concatenate([_terms([scores[n].take(rows) for n in experts]), common])
        guess = np.append(np.tile([1 / len(experts), 0, 0], len(experts)), [0, 0])
        if experts[0] in favoured and len(experts) > 1:
            guess[:-2:_TERMS_PER_EXPERT] = (1 - _FAVOURED_SHARE) / (len(experts) - 1)
            guess[0] = _FAVOURED_SHARE
        cases = problem.weights[rows].ravel() * problem.plan.trust
        weights, loss = fit_binary(
            design.reshape(len(design), outcomes.size), outcomes.ravel(), guess, cases
        )
        bias = weights[-2] * priors + weights[-1]
        return Pooling(weights[:-2].reshape(len(experts), -1), bias), loss / (
            len(rows) * problem.plan.trust or 1
        )

    alone = list(in_parallel(lambda n: fit([n], has_scored[n]), range(len(scores))))
    keeps_all = bool(favoured) and len(tested) > 0 and problem.plan.trust < 1
    chance = _TERMS_PER_EXPERT / (len(tested) * problem.plan.trust or 1)
    ranks = [
        (-has_scored[n].sum(), own[1] - chance * (n in favoured)) for n, own in enumerate(alone)
    ]
    first, *others = sorted(range(len(scores)), key=ranks.__getitem__)
    kept, (pooling, lowest), gains = [first], alone[first], [1.0] * len(scores)
    poolings = {int(has_scored[first].sum()): pooling}  # the widest for each number of rows
    for expert in others:
        is_used = shared_rows([*kept, expert])
        before = lowest if (is_used == shared_rows(kept)).all() else fit(kept, is_used)[1]
        wider, loss = fit([*kept, expert], is_used)
        # Each new weight gains about a nat by chance alone.
        n_used = min(int(is_used.sum()), _MOST_CELLS // len(rates))
        gains[expert] = 1 - (loss + _TERMS_PER_EXPERT / (n_used * problem.plan.trust or 1)) / max(
            before, 1e-9
        )
        if gains[expert] > _LEAST_GAIN or keeps_all:
            kept, pooling, lowest = [*kept, expert], wider, loss
            poolings[int(is_used.sum())] = pooling

    widest, *narrower = poolings.values()
    pooled = Pooled.join(
        [
            widest([scores[n].take(rows) for n in kept[: len(widest.weights)]])
            for rows in np.array_split(tested, 1 + 4 * len(tested) * len(rates) // _MOST_CELLS)
        ]
    )
    for own in narrower:
        is_used = shared_rows(experts := kept[: len(own.weights)])
        pooled.logits[is_used] = own([scores[n].take(tested[is_used]) for n in experts]).logits
    return Choice(kept, pooling, tested, pooled, [loss for _, loss in alone], gains)


def with_sole_labels(choice: Choice, trained: Sequence[Trained]) -> Choice:
    """Held-out rows cannot show that a label with no example needs the one expert that knows it."""
    able = [n for n, own in enumerate(trained) if np.any(own.sole_labels)]
    if not able:
        return choice
    best = min(able, key=lambda n: (n not in choice.experts, choice.losses_alone[n]))
    experts, labels = list(dict.fromkeys([*choice.experts, best])), trained[best].sole_labels
    weights = np.pad(choice.pooling.weights, ((0, len(experts) - len(choice.experts)), (0, 0)))
    pooling = Pooling(weights, choice.pooling.bias, experts.index(best), labels)
    choice.pooled.logits[:, labels] = trained[best].held_out.logits[choice.tested][:, labels]
    return choice._replace(experts=experts, pooling=pooling)


def evenly_spaced(table: Bools | Floats, most_cells: int) -> slice:
    """Enough rows to fit a few shared weights."""
    return slice(None, None, -(-table.size // most_cells) or 1)


def _terms(scores: Sequence[ExpertScores]) -> Annotated[Floats, "terms rows labels"]:
    """For each expert: its log-odds, its share, and the highest share of any other label."""
    shares = np.array([own.shares for own in scores])
    ordered = np.sort(shares, axis=-1)
    first, second = ordered[..., -1:], ordered[..., -2:-1] if shares.shape[-1] > 1 else 0
    terms = np.empty((len(scores), _TERMS_PER_EXPERT, *shares.shape[1:]))
    terms[:, 0] = [own.logits for own in scores]
    terms[:, 1] = shares
    terms[:, 2] = np.where(shares == first, second, first)
    return terms.reshape(len(scores) * _TERMS_PER_EXPERT, *shares.shape[1:])
