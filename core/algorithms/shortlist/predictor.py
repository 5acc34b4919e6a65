"""The model for very many labels, and its fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from scipy.sparse import csr_array

from core.algorithms.shortlist.candidates import Candidates, Shortlister
from core.algorithms.shortlist.joint import (
    PRIOR,
    HeadTailPosterior,
    JointModel,
    Observed,
    fit_joint,
)
from core.algorithms.shortlist.machines import Machine, MachineLearner, weight_matrix
from core.algorithms.shortlist.similarity import RowIndex
from core.arrays import Floats, Ints, Matrix
from core.calibration import Unseen
from core.estimator import Fitted
from core.examples import Examples, Size
from core.features.base import FeatureMap
from core.features.scaling import fit_scaling
from core.folds import Split, splits
from core.monitor import Monitor
from core.predictor import Part, Predictor, whole
from core.state import require

# The fitted model for very many labels.

_LEAST_CHANCE = 1e-15


@dataclass(frozen=True)
class Shortlist(Predictor, kind="shortlist"):
    features: FeatureMap
    index: RowIndex
    shortlister: Shortlister
    joint: JointModel

    def candidates(self, values: Matrix) -> Candidates:
        rows = self.index.unit_rows(self.features.transform(values, np.float32))
        similarities = (self.index.similarities(rows, row) for row in range(values.shape[0]))
        return self.shortlister.candidates(similarities)

    def posterior(self, found: Candidates) -> HeadTailPosterior:
        return self.joint.posterior(found, self.shortlister.log_shares)

    def posteriors(self, values: Matrix) -> list[Part]:
        return whole(self.posterior(self.candidates(values)))

    def log_odds(self, values: Matrix) -> Floats:
        marginals = self.posterior(self.candidates(values)).marginals()
        return scipy.special.logit(marginals.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))

    @property
    def feature_map(self) -> FeatureMap:
        return self.features

    @property
    def row_width(self) -> int:
        return max(self.features.row_width, len(self.shortlister.counts), 4096)

    def couplings(self) -> csr_array:
        """Of the pairs that met in training, while both are in a row's head."""
        pairs, n_labels = self.shortlister.met_pairs(), len(self.shortlister.counts)
        strengths = self.shortlister.pair_terms(*pairs) @ self.joint.pair_weights
        return csr_array((strengths, pairs), (n_labels, n_labels))

    def describe(self) -> dict[str, Any]:
        return {"shortlist": self.shortlister.size, "rows_used": len(self.index)}

    def check(self, n_features: int, n_labels: int) -> None:
        expected = self.features.width, self.shortlister.weights.width
        require(self.index.by_column.shape == expected, "an index of every column and row")


# Fitting the model for very many labels.

_HELD_OUT_ROWS, _FEWEST_FOLDS, _MOST_FOLDS = 3_000, 5, 20
# The model holds its training rows, and a prediction reads a share of them.
_MOST_ROWS, _MOST_VALUES = 200_000, 40_000_000


def fit_shortlist(examples: Examples, seed: int, monitor: Monitor) -> Fitted:
    """The joint model learns from the shortlists of rows that the machines have not seen.

    The machines of the labels that those rows have are then fitted again, on all the rows.
    """
    used = np.sort(np.random.default_rng(seed).permutation(len(examples))[: _n_used(examples.size)])
    allow_empty = examples.has_empty_set
    examples = examples.take(used) if len(used) < len(examples) else examples
    features = fit_scaling(examples)
    index, rows = RowIndex.fit(features, features.transform(examples.values, np.float32))
    learner, split = MachineLearner(examples, index, rows), _split(examples, seed)
    held_out = examples.take(split.test)
    later = np.delete(np.arange(len(examples)), split.train)
    refitted = np.unique(examples.sparse_labels[later].indices).astype(np.int64)
    machines: list[Machine] = []

    def fit(labels: Ints, usable: Ints) -> list[Machine]:
        fitted: list[Machine] = []
        for block in learner.fit(labels, np.isin(np.arange(len(examples)), usable)):
            fitted += block
            monitor.progress(len(machines) + len(fitted), examples.n_labels + len(refitted))
        return fitted

    def predictor(seen: Examples, joint: JointModel) -> Shortlist:
        shortlister = Shortlister.of(weight_matrix(machines, len(examples)), seen)
        return Shortlist(features, index, shortlister, joint)

    machines = fit(np.arange(examples.n_labels), split.train)
    trial = predictor(examples.take(split.train), PRIOR)
    if not len(held_out):
        return Fitted(trial)
    joint, unseen = _fit_joint(trial, held_out, used[split.test], allow_empty)
    for label, machine in zip(refitted, fit(refitted, np.arange(len(examples))), strict=True):
        machines[label] = machine
    return Fitted(predictor(examples, joint), unseen)


def shortlist_memory(size: Size) -> int:
    """At least the peak bytes of `fit_shortlist`."""
    rows = _n_used(size)
    return 64 * size.stored * rows // size.rows + 2_000 * rows + 6_000 * size.labels + (150 << 20)


def _n_used(size: Size) -> int:
    return max(1, min(size.rows, _MOST_ROWS, size.rows * _MOST_VALUES // max(size.stored, 1)))


def _split(examples: Examples, seed: int) -> Split:
    if len(examples) < 2:
        return Split(np.arange(1), np.arange(0))
    count = int(np.clip(len(examples) // _HELD_OUT_ROWS, _FEWEST_FOLDS, _MOST_FOLDS))
    train, test = splits(examples, min(count, len(examples)), seed)[0]
    return Split(train, test[:: 1 + len(test) // (2 * _HELD_OUT_ROWS)])


def _fit_joint(
    trial: Shortlist, held_out: Examples, rows: Ints, allow_empty: bool
) -> tuple[JointModel, list[Unseen]]:
    """For calibration, each half of the rows is answered by a joint model of the other half."""
    found = trial.candidates(held_out.values)
    observed = Observed.of(held_out, found.labels, trial.shortlister.log_shares)
    joint = fit_joint(found, observed, allow_empty, PRIOR)

    def answered(own: slice, other: slice) -> Unseen:
        rest: Candidates = found.take(other)
        without = (
            fit_joint(rest, observed.take(other), allow_empty, joint) if len(rest.labels) else PRIOR
        )
        model, mine = replace(trial, joint=without), found.take(own)
        return Unseen(rows[own], lambda chosen: whole(model.posterior(mine.take(chosen))))

    even, odd = slice(0, None, 2), slice(1, None, 2)
    return joint, [answered(even, odd), answered(odd, even)][: len(rows)]
