"""Naive Bayes over binarized features, as links."""

from typing import Annotated

import numpy as np

from core.algorithms.chains.learners import LinkLearner, Parents
from core.algorithms.chains.logistic import Weights
from core.algorithms.counts import cooccurrences
from core.arrays import Floats, Ints, log_sigmoid
from core.examples import Examples
from core.features.binarizer import Binarizer


class NaiveBayesLearner(LinkLearner):
    """Log-odds = ln P(on) / P(off) + sum_i ln P(input i | on) / P(input i | off).

    Other labels are further inputs. Each cell of each table gets one imagined row.
    """

    def __init__(self, examples: Examples) -> None:
        binarizer = Binarizer.fit(examples)
        super().__init__(examples, binarizer)
        ones = np.ones((len(examples), 1), bool)
        inputs = np.hstack([binarizer.bits(examples.values), examples.labels, ones])
        known = ones if examples.known is None else examples.known
        on, either = (
            cooccurrences(cells, inputs, examples.weights).T
            for cells in (examples.labels & known, known)
        )
        counts, sizes = np.split(np.stack([either - on, on]), [-1], axis=1)
        logits = np.log((counts + 1) / (sizes - counts + 1))

        self.slopes: Annotated[Floats, "inputs labels"] = logits[1] - logits[0]
        self.if_off: Annotated[Floats, "inputs labels"] = np.diff(log_sigmoid(-logits), axis=0)[0]
        self.prior = np.log((sizes[1, 0] + 1) / (sizes[0, 0] + 1))

    def fit(
        self, targets: Ints, parents: Parents, start: Weights | None = None, roughly: bool = False
    ) -> Weights:
        allowed = np.vstack([np.ones((self.features.width, len(targets)), bool), parents.T])
        intercepts = self.prior[targets] + (self.if_off[:, targets] * allowed).sum(axis=0)
        return np.vstack([self.slopes[:, targets] * allowed, intercepts], dtype=np.float32)
