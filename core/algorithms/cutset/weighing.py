"""The log-odds in a leaf as a sum of terms, for explanations."""

import numpy as np

from core.algorithms.cutset.leaf import Leaf
from core.arrays import Bools
from core.explanation.columns import sum_by_feature
from core.features.binarizer import Binarizer
from core.posterior.forest import ROOT, Forest, sum_message
from core.predictor import Weighing


class LeafWeigher:
    """A child c adds ln P(c | label on) - ln P(c | label off); the parent adds its coupling."""

    def __init__(self, leaf: Leaf, binarizer: Binarizer) -> None:
        self._leaf, self._binarizer = leaf, binarizer
        forest = Forest(leaf.parent, leaf.coupling)
        beliefs = forest.upward(leaf.unary[forest.variables, None], sum_message)
        self._while_parent_is_off = beliefs[forest.nodes, 0]
        self._sent_to_parent = sum_message(self._while_parent_is_off, leaf.coupling)

    def weigh(self, bits: Bools, answer: Bools) -> Weighing:
        leaf, n_labels = self._leaf, len(answer)
        predicted, values = np.flatnonzero(answer), np.concatenate([answer, bits])
        evidence = leaf.coupling * values - self._sent_to_parent
        terms = np.where(leaf.parent == predicted[:, None], evidence, 0)
        has_parent = leaf.parent[predicted] != ROOT
        parents = leaf.parent[predicted[has_parent]]
        terms[has_parent, parents] = leaf.coupling[predicted[has_parent]] * values[parents]

        baseline, of_bits = self._while_parent_is_off[predicted], terms[:, n_labels:]
        columns = np.flatnonzero(of_bits.any(axis=0))
        by_feature = sum_by_feature(self._binarizer, columns, of_bits[:, columns])
        return Weighing(baseline + terms.sum(axis=1), *by_feature, terms[:, :n_labels], baseline)
