"""The generative algorithms."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from core.algorithms.cutset.chow_liu import TreeLearner
from core.algorithms.cutset.dcsn import Grower
from core.algorithms.cutset.em import fit_mixture
from core.algorithms.cutset.leaf import Branch
from core.algorithms.cutset.network import CutsetNetwork
from core.arrays import Bools
from core.estimator import Estimator
from core.examples import Examples, Size
from core.features.binarizer import Binarizer
from core.monitor import Monitor
from core.parameters import parameter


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
        self, learner: TreeLearner, values: Bools, n_labels: int, monitor: Monitor
    ) -> tuple[Branch, ...]: ...

    def _learn(self, examples: Examples, monitor: Monitor) -> CutsetNetwork:
        binarizer = Binarizer.fit(examples)
        values = np.hstack([examples.labels, binarizer.bits(examples.values)])
        n_parents = examples.n_labels if self._restricted else values.shape[1]
        learner = TreeLearner.on(values, n_parents, self.smoothing)
        return CutsetNetwork(binarizer, self._branches(learner, values, examples.n_labels, monitor))

    def _memory(self, size: Size) -> int:
        variables = size.columns + size.labels
        parents = size.labels if self._restricted else variables
        return 5 * size.rows * variables + 100 * variables * max(parents, min(size.columns, 2048))


@dataclass(kw_only=True, eq=False)
class ChowLiuTree(_TreeBased):
    """One tree over all labels and binarized features."""

    def _branches(
        self, learner: TreeLearner, values: Bools, n_labels: int, monitor: Monitor
    ) -> tuple[Branch, ...]:
        return Grower(learner, n_labels, min_split_share=1, max_depth=0).grow(values)


@dataclass(kw_only=True, eq=False)
class _Cutset(_TreeBased):
    min_split_share: float = parameter(
        0.6, "Only a node with more than this share of the rows may split.", ge=0.01, le=1
    )
    max_depth: int = parameter(32, "The most splits on the way to a leaf.", ge=0, le=64)

    def _branches(
        self, learner: TreeLearner, values: Bools, n_labels: int, monitor: Monitor
    ) -> tuple[Branch, ...]:
        return Grower(learner, n_labels, self.min_split_share, self.max_depth).grow(values)


@dataclass(kw_only=True, eq=False)
class RCNet(_Cutset):
    """A cutset network that splits on features, and whose leaves hang each feature on a label."""

    _restricted: ClassVar[bool] = True


@dataclass(kw_only=True, eq=False)
class CNet(_Cutset):
    """A cutset network with unrestricted Chow-Liu trees as leaves."""

    split_on_labels: bool = parameter(False, "Let OR nodes test labels as well as features.")

    def _branches(
        self, learner: TreeLearner, values: Bools, n_labels: int, monitor: Monitor
    ) -> tuple[Branch, ...]:
        first = 0 if self.split_on_labels else n_labels
        return Grower(learner, first, self.min_split_share, self.max_depth).grow(values)


@dataclass(kw_only=True, eq=False)
class TreeMixture(_TreeBased):
    """A mixture of Chow-Liu trees, fitted by expectation maximisation."""

    components: int = parameter(3, "The number of trees.", ge=1, le=64)
    iterations: int = parameter(20, "The most rounds of EM.", ge=1, le=1000)

    def _branches(
        self, learner: TreeLearner, values: Bools, n_labels: int, monitor: Monitor
    ) -> tuple[Branch, ...]:
        return fit_mixture(learner, values, self.components, self.iterations, self.seed, monitor)
