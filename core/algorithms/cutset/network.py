"""A cutset network: an OR tree, stored as the path to each of its leaves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
import scipy
from scipy.sparse import csr_array

from core.algorithms.counts import Bits
from core.algorithms.cutset.leaf import Branch, LeafInference, LeafWeigher
from core.algorithms.cutset.or_tree import OrTree
from core.arrays import Bools, Floats, Ints, Matrix, Signs, any_along, blocks, to_sparse
from core.explanation import Branching, PathStep
from core.features.binarizer import WIDE, Binarizer
from core.posterior.base import Posterior
from core.posterior.mixture import MixturePosterior
from core.posterior.sets import set_keys
from core.predictor import Part, Predictor, Weighing
from core.state import require, within

_LEAST_CHANCE = 1e-15


@dataclass(frozen=True)
class CutsetNetwork(Predictor, Branching, kind="cutset_network"):
    """Several branches with no variables at all make a mixture of trees."""

    generative: ClassVar[bool] = True

    binarizer: Binarizer
    branches: tuple[Branch, ...]

    def posteriors(self, values: Matrix) -> list[Part]:
        numbers = np.arange(values.shape[0])
        if self.binarizer.width <= WIDE:
            return self._parts(numbers, *self.binarizer.read(values))
        # Wide rows stay sparse. Those with missing values cannot, and so go a few at a time.
        stored = to_sparse(values)
        incomplete = np.unique(numbers.repeat(np.diff(stored.indptr))[np.isnan(stored.data)])
        complete = np.delete(numbers, incomplete)
        parts = self._parts(complete, self.binarizer.sparse_bits(stored[complete]), None)
        for block in blocks(len(incomplete), self.binarizer.width):
            parts += self._parts(incomplete[block], *self.binarizer.read(stored[incomplete[block]]))
        return parts

    def reachable(self, bits: Bits, missing: Bools | None) -> Annotated[Bools, "rows branches"]:
        """The branches whose paths no bit of the row contradicts."""
        tested, wants_on, wants_off = self._tests
        on = bits[:, tested].toarray() > 0 if isinstance(bits, csr_array) else bits.take(tested, 1)
        off = ~on if missing is None else ~(on | missing.take(tested, axis=1))
        return np.equal(on @ wants_off + off @ wants_on, 0)

    @property
    def n_labels(self) -> int:
        return len(self.branches[0].leaf.parent) - self.binarizer.width

    @property
    def row_width(self) -> int:
        return min(self.binarizer.width, WIDE)

    @cached_property
    def inference(self) -> list[LeafInference]:
        return [LeafInference(branch.leaf, self.n_labels) for branch in self.branches]

    @cached_property
    def or_tree(self) -> OrTree | None:
        return OrTree.of(self.binarizer, self.branches)

    def log_odds(self, values: Matrix) -> Floats:
        marginals = np.empty((values.shape[0], self.n_labels))
        for rows, posterior in self.posteriors(values):
            marginals[rows] = posterior.marginals()
        return scipy.special.logit(marginals.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))

    @property
    def feature_map(self) -> Binarizer:
        return self.binarizer

    def couplings(self) -> Floats:
        mean = np.zeros((self.n_labels, self.n_labels))
        for branch in self.branches:
            parent = branch.leaf.parent[: self.n_labels]
            children = np.flatnonzero((parent >= 0) & (parent < self.n_labels))
            mean[children, parent[children]] += branch.share * branch.leaf.coupling[children]
        return mean

    def weigh(self, row: Matrix, answer: Bools) -> Weighing | None:
        bits, missing = self.binarizer.read(row)
        reachable = np.flatnonzero(self.reachable(bits, missing))
        if missing.any() or len(reachable) > 1:
            return None
        return self._weighers[int(reachable[0])].weigh(bits[0], answer)

    def path(self, row: Matrix, answer: Bools) -> list[PathStep]:
        return self.or_tree.path(row, answer) if self.or_tree else []

    def describe(self) -> dict[str, Any]:
        depth = max(len(branch.variables) for branch in self.branches)
        return {"leaves": len(self.branches), "depth": depth}

    def check(self, n_features: int, n_labels: int) -> None:
        size = n_labels + self.binarizer.width
        require(self.branches, "at least one branch")
        for branch in self.branches:
            require(len(branch.leaf.parent) == size, "every variable in every leaf")
            require(within(branch.variables, size), "splits on known variables")
            require(len(set(branch.variables)) == len(branch.variables), "no repeated split")
        paths = [list(zip(b.variables, b.values, strict=True)) for b in self.branches]
        require(not any(paths) or _is_tree(paths), "branches that form a tree")

    def _parts(self, numbers: Ints, bits: Bits, missing: Bools | None) -> list[Part]:
        """Rows that reach the same branches share a posterior."""
        reachable = self.reachable(bits, missing)
        if len(numbers) == 1:
            absent = missing if missing is not None and np.count_nonzero(missing) else None
            return [Part(numbers, self._mix(reachable[0].nonzero()[0], bits, absent))]
        incomplete = np.zeros(len(numbers), bool) if missing is None else any_along(missing)
        keys = set_keys(np.column_stack([reachable, incomplete]))
        parts = []
        for rows in (np.flatnonzero(keys == key) for key in np.unique(keys)):
            absent = missing[rows] if missing is not None and incomplete[rows[0]] else None
            posterior = self._mix(reachable[rows[0]].nonzero()[0], bits[rows], absent)
            parts.append(Part(numbers[rows], posterior))
        return parts

    def _mix(self, branches: Ints, bits: Bits, missing: Bools | None) -> Posterior:
        components: list[Posterior] = []
        for branch in branches:
            posterior = self.inference[branch].posterior(bits, missing)
            if self._splits_labels:
                known = self._paths[[branch], : self.n_labels].repeat(bits.shape[0], axis=0)
                posterior = posterior.given(known)
            components.append(posterior)
        if len(components) == 1:
            return components[0]
        log_weights = np.zeros((len(branches), bits.shape[0]))
        if missing is not None:
            # A leaf sums over both values of a missing bit on its path, and only one belongs to it.
            on_path = self._paths[branches, self.n_labels :] != 0
            log_weights -= np.log(2) * (on_path.astype(np.float64) @ missing.T)
        disjoint = missing is None and self._splits_labels
        return MixturePosterior(components, log_weights, disjoint)

    @cached_property
    def _paths(self) -> Annotated[Signs, "branches variables"]:
        paths = np.zeros((len(self.branches), len(self.branches[0].leaf.parent)), np.int8)
        for path, branch in zip(paths, self.branches, strict=True):
            path[branch.variables] = np.where(branch.values, 1, -1)
        return paths

    @cached_property
    def _weighers(self) -> list[LeafWeigher]:
        return [LeafWeigher(branch.leaf, self.binarizer) for branch in self.branches]

    @cached_property
    def _splits_labels(self) -> bool:
        return bool(self._paths[:, : self.n_labels].any())

    @cached_property
    def _tests(self) -> tuple[Ints, Floats, Floats]:
        wanted = self._paths[:, self.n_labels :].T
        tested = np.flatnonzero(wanted.any(axis=1))
        return (
            tested,
            np.where(wanted[tested] > 0, 1.0, 0.0),
            np.where(wanted[tested] < 0, 1.0, 0.0),
        )


def or_tree_of(predictor: Predictor) -> OrTree | None:
    """None unless it is a cutset network that splits at least once."""
    return predictor.or_tree if isinstance(predictor, CutsetNetwork) else None


def _is_tree(paths: list[list[tuple[int, bool]]]) -> bool:
    if not all(paths):
        return len(paths) == 1
    sides = [[path[1:] for path in paths if path[0][1] == value] for value in (False, True)]
    return len({path[0][0] for path in paths}) == 1 and all(s and _is_tree(s) for s in sides)
