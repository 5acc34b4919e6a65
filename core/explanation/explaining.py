"""Explanations of answers, by the most exact method that a model and a row allow."""

from collections.abc import Callable, Iterator
from functools import cache, partial, singledispatch
from typing import Annotated

import numpy as np

from core.algorithms.auto.stack import Selected, Stack
from core.algorithms.chains.predictors import Chains, DependencyNetwork, LinkTree
from core.algorithms.cutset.network import CutsetNetwork
from core.arrays import Bools, Floats, Ints, Matrix
from core.explanation.additive import LeafScale, weigh_links
from core.explanation.or_tree import OrTree
from core.explanation.types import Explanation, Reason, Term, Variable, Weighing
from core.explanation.withholding import weigh_by_withholding
from core.predictor import Predictor

MOST_TERMS = 5
"""For a label, and as many against it."""

_ROUNDING = 1e-9

_Scale = Callable[[Matrix, Bools], Weighing]


def explain(
    predictor: Predictor, values: Matrix, sets: Annotated[Bools, "rows labels"]
) -> Iterator[Explanation]:
    """Why each row has the labels of its set."""
    weigh = _scale(predictor)
    tree = OrTree.of(predictor)
    for number, answer in enumerate(sets):
        row = values[number : number + 1]
        weighing, path = weigh(row, answer), tree.path(row, answer) if tree else []
        reasons = [_reason(weighing, *pair) for pair in enumerate(np.flatnonzero(answer).tolist())]
        yield Explanation("withheld" if weighing.baseline is None else "additive", path, reasons)


@singledispatch
def _scale(predictor: Predictor) -> _Scale:
    raise NotImplementedError(f"{type(predictor).__name__} has no way to be explained.")


@_scale.register
def _(predictor: Selected) -> _Scale:
    return _scale(predictor.winner)


@_scale.register
def _(predictor: Stack) -> _Scale:
    return partial(weigh_by_withholding, predictor, predictor.features)


@_scale.register
def _(predictor: Chains) -> _Scale:
    if len(predictor.orders) > 1:
        return partial(weigh_by_withholding, predictor, predictor.links.features)
    return partial(weigh_links, predictor.links, directed=True)


@_scale.register
def _(predictor: LinkTree) -> _Scale:
    return partial(weigh_links, predictor.links, directed=True)


@_scale.register
def _(predictor: DependencyNetwork) -> _Scale:
    return partial(weigh_links, predictor.links, directed=False)


@_scale.register
def _(network: CutsetNetwork) -> _Scale:
    @cache
    def leaf_scale(branch: int) -> LeafScale:
        return LeafScale(network.branches[branch].leaf, network.binarizer)

    def weigh(row: Matrix, answer: Bools) -> Weighing:
        bits, missing = network.binarizer.read(row)
        reachable = np.flatnonzero(network.reachable(bits, missing))
        if missing.any() or len(reachable) > 1:
            return weigh_by_withholding(network, network.binarizer, row, answer)
        return leaf_scale(int(reachable[0])).weigh(bits[0], answer)

    return weigh


def _reason(weighing: Weighing, place: int, label: int) -> Reason:
    features = weighing.features
    weights = np.concatenate([weighing.of_features[place], weighing.of_labels[place]])

    def term(index: int) -> Term:
        if index < len(features):
            return Term(Variable("feature", int(features[index])), float(weights[index]))
        return Term(Variable("label", index - len(features)), float(weights[index]))

    in_favour, against = _heaviest(weights), _heaviest(-weights)
    baseline = remainder = None
    if weighing.baseline is not None:
        baseline = float(weighing.baseline[place])
        remainder = float(np.delete(weights, np.append(in_favour, against)).sum())
    return Reason(
        label,
        float(weighing.log_odds[place]),
        [term(index) for index in in_favour.tolist()],
        [term(index) for index in against.tolist()],
        baseline,
        remainder,
    )


def _heaviest(weights: Floats) -> Ints:
    positive = np.flatnonzero(weights > _ROUNDING)
    return positive[np.argsort(-weights[positive], kind="stable")[:MOST_TERMS]]
