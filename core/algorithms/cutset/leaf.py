"""A tree over labels and bits, and what is left of it once the bits are known."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from core.algorithms.counts import Bits
from core.arrays import Bools, Floats, Ints, Signs, log_sigmoid, to_dense
from core.explanation import sum_by_feature
from core.features.binarizer import Binarizer
from core.posterior.base import Posterior, forcing
from core.posterior.forest import ROOT, Forest, is_forest, sum_message
from core.posterior.hidden import HiddenTreePosterior
from core.posterior.tree import TreePosterior
from core.predictor import Weighing
from core.state import Stored, require

_SPARSE_FROM_CELLS = 1 << 19


@dataclass(frozen=True)
class Leaf(Stored, kind="leaf"):
    """log P(z) = constant + sum(unary[i] * z[i] + coupling[i] * z[i] * z[parent[i]])."""

    parent: Annotated[Ints, "variables"]
    unary: Annotated[Floats, "variables"]
    coupling: Annotated[Floats, "variables"]
    constant: float

    def log_probability(self, values: Annotated[Bools, "rows variables"]) -> Floats:
        with_parent = values & values.take(self.parent, axis=1)
        return self.constant + values @ self.unary + with_parent @ self.coupling

    def check(self, n_features: int, n_labels: int) -> None:
        require(is_forest(self.parent, self.coupling), "a forest in each leaf")
        require(not self.coupling[self.parent == ROOT].any(), "no coupling at a root")
        require(abs(self.constant) < 1e39, "a moderate constant")


@dataclass(frozen=True)
class Branch(Stored, kind="branch"):
    """The leaf's constant includes the log of the branch's share of the rows."""

    variables: Annotated[Ints, "depth"]
    values: Annotated[Bools, "depth"]
    share: float
    leaf: Leaf


class _Collapsed(NamedTuple):
    forest: Forest
    weights: Annotated[Floats | csr_array, "nodes+1 bits"]
    """What each bit adds to each label's unary term, and last to the offset."""
    bias: Annotated[Floats, "nodes+1 1"]
    pairs: Annotated[Ints, "2 pairs"]
    pair_weights: Annotated[Floats, "pairs"]


class _Reduced(NamedTuple):
    whole: Forest
    forest: Forest
    kept: Ints
    """The labels, then the bits that lie between labels."""
    outer_nodes: Ints


class LeafInference:
    """Turns rows of bits into posteriors, with whatever can be prepared once."""

    def __init__(self, leaf: Leaf, n_labels: int) -> None:
        self.leaf, self.n_labels = leaf, n_labels

    def posterior(self, bits: Bits, missing: Bools | None) -> Posterior:
        """Both are rows by bits. Only complete rows may be sparse."""
        if missing is None or isinstance(bits, csr_array):
            return self._given_all(bits)
        return self._given_some(np.where(missing, 0, np.where(bits, 1, -1)).astype(np.int8))

    def _given_all(self, bits: Bits) -> TreePosterior:
        forest, weights, bias, pairs, pair_weights = self.collapsed
        product: Any = weights @ bits.astype(np.float64).T
        terms = to_dense(product) + bias
        if len(pair_weights):
            terms[-1] += (bits[:, pairs[0]] * bits[:, pairs[1]]) @ pair_weights
        return TreePosterior(forest, terms[:-1], terms[-1])

    def _given_some(self, signs: Annotated[Signs, "rows bits"]) -> Posterior:
        """Sum out the branches that hold no label, which leaves a small tree."""
        whole, forest, kept, outer = self._reduced
        known = np.pad(signs, ((0, 0), (self.n_labels, 0)))
        states = known.T[whole.variables]
        unary = self.leaf.unary[whole.variables, None]
        beliefs = whole.upward(unary + forcing(states), sum_message)
        unary = unary + whole.sent_to_parents(beliefs, outer)

        odds, seen = unary[outer], states[outer]
        masses = np.where(seen == 0, -log_sigmoid(-odds), odds * (seen > 0))
        offset = self.leaf.constant + masses.sum(axis=0)
        tree = TreePosterior(forest, unary[whole.nodes[kept[forest.variables]]], offset)
        if len(kept) == self.n_labels:
            return tree
        return HiddenTreePosterior(tree.given(known[:, kept]), self.n_labels)

    @cached_property
    def collapsed(self) -> _Collapsed:
        """Given every bit, each edge to a bit is a term that is linear in it."""
        leaf, n_labels = self.leaf, self.n_labels
        above = leaf.parent[:n_labels]
        forest = Forest(np.where(above < n_labels, above, ROOT), leaf.coupling[:n_labels])
        children = np.flatnonzero(leaf.parent != ROOT)
        low, high = np.sort([children, leaf.parent[children]], axis=0)
        mixed, among_bits = (low < n_labels) & (high >= n_labels), low >= n_labels

        n_bits = len(leaf.parent) - n_labels
        places = forest.nodes[low[mixed]], high[mixed] - n_labels
        to_labels = csr_array((leaf.coupling[children[mixed]], places), (n_labels, n_bits))
        sparse = csr_array(vstack([to_labels, csr_array(leaf.unary[None, n_labels:])]))
        weights = sparse if n_labels * n_bits >= _SPARSE_FROM_CELLS else sparse.toarray()
        bias = np.append(leaf.unary[forest.variables], leaf.constant)[:, None]
        pairs = np.stack([low[among_bits], high[among_bits]]) - n_labels
        return _Collapsed(forest, weights, bias, pairs, leaf.coupling[children[among_bits]])

    @cached_property
    def _reduced(self) -> _Reduced:
        parent = self.leaf.parent
        whole = Forest(parent, self.leaf.coupling)
        is_kept = np.arange(len(parent)) < self.n_labels
        for variable in whole.variables[whole.n_roots :][::-1]:
            is_kept[parent[variable]] |= is_kept[variable]
        kept = np.flatnonzero(is_kept)
        renumbered = np.where(parent[kept] == ROOT, ROOT, kept.searchsorted(parent[kept]))
        forest = Forest(renumbered, self.leaf.coupling[kept])
        return _Reduced(whole, forest, kept, whole.nodes[~is_kept])


# The log-odds in a leaf as a sum of terms, for explanations.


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
