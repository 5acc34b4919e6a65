"""The generative algorithms."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array, hstack

from core.algorithms.chains.imputation import impute, impute_by_chain
from core.algorithms.counts import MOST_PAIRED_TERMS, Bits, WeightedRows
from core.algorithms.cutset.leaf import Branch
from core.algorithms.cutset.learning import (
    MOST_CANDIDATES,
    MOST_SEARCHED_BITS,
    Grower,
    TreeLearner,
    fit_mixture,
)
from core.algorithms.cutset.network import CutsetNetwork
from core.estimator import Estimator, parameter
from core.examples import Examples, Size
from core.features.binarizer import WIDE, Binarizer
from core.memory import bits_memory
from core.monitor import SILENT, Monitor

_OWN_ROUNDS = 2
_SPARSE_BELOW = 0.15


@dataclass(kw_only=True, eq=False)
class _TreeBased(Estimator):
    smoothing: float | None = parameter(
        None,
        "Imagined rows, spread like the whole training set. By default 1 for each 100 real ones.",
        ge=0.01,
        le=1e6,
    )

    _restricted: ClassVar[bool] = False

    @abstractmethod
    def _branches(
        self, learner: TreeLearner, rows: WeightedRows, n_labels: int, monitor: Monitor
    ) -> tuple[Branch, ...]: ...

    def _learn(self, examples: Examples, monitor: Monitor) -> CutsetNetwork:
        binarizer = Binarizer.fit(examples, self._most_terms)
        network = partial(self._network, binarizer)
        # Draws from a chain start EM near its end, however much is unknown.
        examples = impute_by_chain(examples, self.seed)
        examples = impute(examples, [network] * _OWN_ROUNDS, np.random.default_rng(self.seed))
        return network(examples, monitor)

    def _network(
        self, binarizer: Binarizer, examples: Examples, monitor: Monitor = SILENT
    ) -> CutsetNetwork:
        rows = WeightedRows(self._variables(binarizer, examples), examples.weights)
        n_parents = examples.n_labels if self._restricted else rows.values.shape[1]
        learner = TreeLearner.on(rows, n_parents, self.smoothing)
        return CutsetNetwork(binarizer, self._branches(learner, rows, examples.n_labels, monitor))

    def _variables(self, binarizer: Binarizer, examples: Examples) -> Bits:
        """The labels, then the bits. Restricted trees can leave wide rows sparse."""
        if self._restricted and examples.n_features > WIDE:
            bits = binarizer.sparse_bits(examples.values)
            if bits.nnz < _SPARSE_BELOW * len(examples) * examples.n_features:
                return csr_array(hstack([examples.sparse_labels, bits], format="csr"))
        return np.hstack([examples.labels, binarizer.bits(examples.values)])

    def _memory(self, size: Size) -> int:
        bits, binarizing = bits_memory(size, self._most_terms)
        variables = bits + size.labels
        parents = size.labels if self._restricted else variables
        if (
            self._restricted
            and size.columns > WIDE
            and size.stored < _SPARSE_BELOW * size.rows * size.columns
        ):
            rows, searched = size.rows * (MOST_SEARCHED_BITS + size.labels), MOST_SEARCHED_BITS**2
        else:
            rows, searched = size.rows * variables, variables * min(bits, MOST_CANDIDATES)
        tables = 100 * max(variables * parents, searched)
        leaves = self._models_held * self._most_leaves(size) * variables * 60
        return binarizing + 5 * rows + 40 * size.rows + tables + leaves

    def _most_leaves(self, size: Size) -> int:
        return 1

    @property
    def _most_terms(self) -> int:
        return WIDE if self._restricted else MOST_PAIRED_TERMS


@dataclass(kw_only=True, eq=False)
class ChowLiuTree(_TreeBased):
    """One tree over all labels and binarized features."""

    def _branches(
        self, learner: TreeLearner, rows: WeightedRows, n_labels: int, monitor: Monitor
    ) -> tuple[Branch, ...]:
        return Grower(learner, n_labels, min_split_share=1, max_depth=0).grow(rows)


@dataclass(kw_only=True, eq=False)
class _Cutset(_TreeBased):
    min_split_share: float = parameter(
        0.6, "Only a node with more than this share of the rows may split.", ge=0.01, le=1
    )
    max_depth: int = parameter(32, "The most splits on the way to a leaf.", ge=0, le=64)

    def _branches(
        self, learner: TreeLearner, rows: WeightedRows, n_labels: int, monitor: Monitor
    ) -> tuple[Branch, ...]:
        return Grower(learner, n_labels, self.min_split_share, self.max_depth).grow(rows)

    def _most_leaves(self, size: Size) -> int:
        """At each depth, at most 1 / min_split_share nodes may split."""
        return min(size.rows, 1 + self.max_depth * int(1 / self.min_split_share))


@dataclass(kw_only=True, eq=False)
class RCNet(_Cutset):
    """A cutset network that splits on features, and whose leaves hang each feature on a label."""

    _restricted: ClassVar[bool] = True


@dataclass(kw_only=True, eq=False)
class CNet(_Cutset):
    """A cutset network with unrestricted Chow-Liu trees as leaves."""

    split_on_labels: bool = parameter(False, "Let OR nodes test labels as well as features.")

    def _branches(
        self, learner: TreeLearner, rows: WeightedRows, n_labels: int, monitor: Monitor
    ) -> tuple[Branch, ...]:
        first = 0 if self.split_on_labels else n_labels
        return Grower(learner, first, self.min_split_share, self.max_depth).grow(rows)


@dataclass(kw_only=True, eq=False)
class TreeMixture(_TreeBased):
    """A mixture of Chow-Liu trees, fitted by expectation maximisation."""

    components: int = parameter(3, "The number of trees.", ge=1, le=64)
    iterations: int = parameter(20, "The most rounds of EM.", ge=1, le=1000)

    def _branches(
        self, learner: TreeLearner, rows: WeightedRows, n_labels: int, monitor: Monitor
    ) -> tuple[Branch, ...]:
        return fit_mixture(learner, rows, self.components, self.iterations, self.seed, monitor)

    def _memory(self, size: Size) -> int:
        return super()._memory(size) + 48 * size.rows * self.components

    def _most_leaves(self, size: Size) -> int:
        return self.components
