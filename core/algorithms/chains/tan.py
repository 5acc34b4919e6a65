"""Tree-augmented naive Bayes (Friedman et al., 1997) over binarized features, as links."""

from typing import Annotated

import numpy as np

from core.algorithms.chains.learners import LinkLearner, Parents
from core.algorithms.chains.links import Links
from core.algorithms.chains.logistic import Design, Weights
from core.algorithms.chains.pairs import PairTerms, pair_logits
from core.algorithms.counts import MOST_PAIRED_TERMS, Counts, WeightedRows, spanning_trees
from core.arrays import Bools, Floats, Ints, log_sigmoid, to_dense
from core.examples import Examples
from core.features.binarizer import Binarizer
from core.parallel import in_parallel
from core.posterior.forest import ROOT


class TanLearner(LinkLearner):
    """Each input depends on the link's label and on one partner. Half an imagined row in each cell.

    A link's column of weights holds its slopes, its intercept, its pairs' weights and its partners.
    """

    def __init__(self, examples: Examples, *, pairs_labels: bool) -> None:
        """Unless it `pairs_labels`, they stay out of the trees, as naive evidence."""
        binarizer = Binarizer.fit(examples, MOST_PAIRED_TERMS)
        super().__init__(examples, binarizer)
        self._inputs = np.hstack([binarizer.bits(examples.values), examples.labels])
        self._n_inputs = self._inputs.shape[1]
        self._rows = WeightedRows(self._inputs, examples.weights)
        self._whole = self._rows.counts(self._n_inputs)
        self._may_pair = (np.arange(self._n_inputs) < binarizer.width) | pairs_labels

    def fit(
        self, targets: Ints, parents: Parents, start: Weights | None = None, roughly: bool = False
    ) -> Weights:
        allowed = np.hstack([np.ones((len(targets), self.features.width), bool), parents])
        links = in_parallel(lambda link: self._link(*link), zip(targets, allowed, strict=True))
        return np.stack(list(links), axis=1, dtype=np.float32)

    @staticmethod
    def logits(design: Design, weights: Weights) -> Annotated[Floats, "links rows"]:
        linear, partners, together = _unpack(weights)
        inputs = to_dense(design.matrix)[:, :-1] > 0
        return LinkLearner.logits(design, linear) + pair_logits(partners, together, inputs)

    def links(self, *chains: Weights) -> Links:
        linear, partners, together = map(np.stack, zip(*map(_unpack, chains), strict=True))
        pairs = PairTerms(partners, together, self._whole.on[0] / self._rows.total)
        return Links(self.features, linear, pairs)

    def _link(self, target: int, allowed: Annotated[Bools, "inputs"]) -> Floats:
        is_on, either = self.examples.labels[:, target], self._whole
        if (known := self.examples.known) is not None:
            is_on = is_on & known[:, target]
            either = self._rows.where(known[:, target]).counts(self._n_inputs)
        positive = self._rows.where(is_on).counts(self._n_inputs)
        classes = Counts.stack([either - positive, positive])
        information = classes.plus_even(1e-3).mutual_information().sum(axis=0, keepdims=True)
        parent = spanning_trees(information.round(8), ~(allowed & self._may_pair)[None])
        off, on = classes.plus_even(2).log_odds(parent.repeat(2, axis=0))

        def contrast(by_class: Floats) -> Floats:
            difference: Floats = (by_class[1] - by_class[0]) * allowed
            return difference

        partners = np.where(parent[0] == ROOT, 0, parent[0])
        to_partners = contrast(log_sigmoid(-on) - log_sigmoid(-off))
        slopes = contrast(off) + np.bincount(partners, to_partners, self._n_inputs)
        prior = np.diff(np.log(classes.rows.ravel() + 0.5))
        intercept = prior + contrast(log_sigmoid(-off)).sum()
        return np.concatenate([slopes, intercept, contrast(on - off), partners])


def _unpack(weights: Weights) -> tuple[Weights, Ints, Floats]:
    n_inputs = len(weights) // 3
    linear, together, partners = np.split(weights, [n_inputs + 1, -n_inputs])
    return linear, partners.T.astype(np.int64), together.T.astype(np.float64)
