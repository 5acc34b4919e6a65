"""Base learners: each fits any links that are asked of it, over one set of examples."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array, hstack

from core.algorithms.chains.links import Links, PairTerms, pair_logits
from core.algorithms.chains.logistic import TOLERANCE, Design, Weights, fit_logistic
from core.algorithms.counts import (
    MOST_PAIRED_TERMS,
    Counts,
    WeightedRows,
    cooccurrences,
    spanning_trees,
)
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
from core.features.binarizer import Binarizer
from core.features.scaling import fit_scaling
from core.parallel import in_parallel
from core.posterior.forest import ROOT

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


# Naive Bayes over binarized features, as links.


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


# Tree-augmented naive Bayes (Friedman et al., 1997) over binarized features, as links.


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
