"""Base learners: each fits any links that are asked of it, over one set of examples."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array, hstack

from core.algorithms.chains.links import Links
from core.algorithms.chains.logistic import TOLERANCE, Design, Weights, fit_logistic
from core.arrays import (
    Bools,
    Floats,
    Ints,
    Matrix,
    log_sigmoid,
    row_blocks,
    to_dense,
    to_signs,
    to_sparse,
)
from core.examples import Examples
from core.features.base import FeatureMap
from core.features.scaling import fit_scaling

Parents = Annotated[Bools, "links labels"]
"""The labels that each link may read."""

DENSE_PENALTY, TEXT_PENALTY = 0.5, 0.1

_ROUGH_TOLERANCE = 0.02


class LinkLearner(ABC):
    """A link learns from the rows where its label is known, and reads others as they stand."""

    def __init__(self, examples: Examples, features: FeatureMap) -> None:
        self.examples, self.features = examples, features

    @abstractmethod
    def fit(
        self, targets: Ints, parents: Parents, start: Weights | None = None, roughly: bool = False
    ) -> Weights:
        """A column of weights for each of the `targets`. `start` is likely to be near them."""

    def fit_all(self, parents: Parents, start: Weights | None = None) -> Weights:
        return self.fit(np.arange(len(parents)), parents, start)

    @staticmethod
    def logits(design: Design, weights: Weights) -> Annotated[Floats, "links rows"]:
        return design.times(weights).T.astype(np.float64, "C")

    def links(self, *chains: Weights) -> Links:
        return Links(self.features, np.stack(chains))

    @cached_property
    def own_rows(self) -> "LinkInputs":
        return LinkInputs(self, self.examples)


class LinkInputs:
    """Labelled rows as a learner's links read them."""

    def __init__(self, learner: LinkLearner, examples: Examples) -> None:
        self.design = design_for(learner.features, examples.values, examples.labels)
        self.row_weights = examples.weights
        self._signs = to_signs(examples.labels.T)
        # Not the learner, which holds us: a cycle would keep the design alive after the fit.
        self._logits = learner.logits

    def log_likelihoods(self, targets: Ints, weights: Weights) -> Annotated[Floats, "links rows"]:
        """ln P(the row's value of each target | its inputs)."""
        return log_sigmoid(self._logits(self.design, weights) * self._signs[targets])


class LogisticLearner(LinkLearner):
    def __init__(self, examples: Examples, penalty: float | None) -> None:
        super().__init__(examples, fit_scaling(examples))
        self.penalty = penalty or (TEXT_PENALTY if self.features.is_sparse else DENSE_PENALTY)
        means = np.average(examples.labels, axis=0, weights=examples.weights)
        self._label_means = means.astype(np.float32)

    def fit(
        self, targets: Ints, parents: Parents, start: Weights | None = None, roughly: bool = False
    ) -> Weights:
        design = self.own_rows.design
        penalties = np.full((design.n_inputs, len(targets)), self.penalty, np.float32)
        penalties[self.features.width : -1][~parents.T] = np.inf
        penalties[-1] = 0
        labels = self.examples.labels.take(targets, axis=1)
        if start is not None:
            # A label that is no longer read leaves its average pull behind, in the intercept.
            start = start.copy()
            start[-1] += self._label_means @ (start[self.features.width : -1] * ~parents.T)
        tolerance = _ROUGH_TOLERANCE if roughly else TOLERANCE
        cases = self.examples.case_weights
        if cases is not None and cases.shape[1] > 1:
            cases = cases.take(targets, axis=1)
        return fit_logistic(
            design, labels, penalties, start=start, case_weights=cases, tolerance=tolerance
        )


def design_for(features: FeatureMap, values: Matrix, labels: Bools) -> Design:
    tail = np.hstack([labels, np.ones((len(labels), 1), bool)])
    if features.is_sparse:
        terms = to_sparse(features.transform(values, np.float32))
        return Design(csr_array(hstack([terms, to_sparse(tail)], format="csr")))
    matrix = np.empty((len(labels), features.width + tail.shape[1]), np.float32)
    matrix[:, features.width :] = tail
    for rows in row_blocks(matrix, 1 << 17):
        matrix[rows, : features.width] = to_dense(features.transform(values[rows], np.float32))
    return Design(matrix)
