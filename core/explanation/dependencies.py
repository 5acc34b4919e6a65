"""How strongly a model ties each pair of labels, beyond what the features account for."""

from functools import singledispatch
from typing import Annotated

import numpy as np

from core.algorithms.auto.stack import Selected, Stack
from core.algorithms.chains.predictors import Chains, DependencyNetwork, LinkTree
from core.algorithms.cutset.network import CutsetNetwork
from core.arrays import Floats
from core.predictor import Predictor


def dependencies(predictor: Predictor) -> Annotated[Floats, "labels labels"]:
    """Symmetric: what one label of a pair adds to the log-odds of the one that reads it."""
    one_way = _couplings(predictor)
    return one_way + one_way.T


@singledispatch
def _couplings(predictor: Predictor) -> Floats:
    raise NotImplementedError(f"{type(predictor).__name__} does not tell its dependencies.")


@_couplings.register
def _(predictor: Selected) -> Floats:
    return _couplings(predictor.winner)


@_couplings.register
def _(predictor: Stack) -> Floats:
    chain = predictor.heads.chain
    positions = chain.order.argsort()
    return chain.coupling[np.ix_(positions, positions)]


@_couplings.register
def _(predictor: Chains | LinkTree) -> Floats:
    mean: Floats = predictor.links.mean_coupling.mean(axis=0)
    return mean


@_couplings.register
def _(predictor: DependencyNetwork) -> Floats:
    # Each label of a pair reads the other, so the two weights are averaged.
    halves: Floats = predictor.links.coupling[0] / 2
    return halves


@_couplings.register
def _(network: CutsetNetwork) -> Floats:
    n_labels = network.n_labels
    mean = np.zeros((n_labels, n_labels))
    for branch in network.branches:
        parent = branch.leaf.parent[:n_labels]
        children = np.flatnonzero((parent >= 0) & (parent < n_labels))
        mean[children, parent[children]] += branch.share * branch.leaf.coupling[children]
    return mean
