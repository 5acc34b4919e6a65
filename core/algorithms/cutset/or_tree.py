"""A cutset network's OR tree, in terms of features and labels rather than bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from core.algorithms.cutset.leaf import Branch
from core.arrays import Bools, Floats, Matrix
from core.explanation import FeatureTest, PathStep, Variable, decoded
from core.features.binarizer import Binarizer
from core.features.encoding import Encoding
from core.posterior.forest import Forest, sum_message


@dataclass(frozen=True)
class Fork:
    bit: int
    """The variable of the network that is tested: labels first, then the binarizer's columns."""
    split: FeatureTest
    inverted: bool
    """The bit is on where the split does not hold."""
    off: "Node"
    on: "Node"

    def step(self, is_on: bool) -> PathStep:
        return PathStep(self.split, is_on != self.inverted)


Node = Fork | Branch


@dataclass(frozen=True)
class OrTree:
    binarizer: Binarizer
    root: Fork

    @classmethod
    def of(cls, binarizer: Binarizer, branches: Sequence[Branch]) -> "OrTree | None":
        """None unless there is at least one split."""
        root = _grow(binarizer, branches, 0)
        return cls(binarizer, root) if isinstance(root, Fork) else None

    def path(self, row: Matrix, answer: Bools) -> list[PathStep]:
        bits, missing = self.binarizer.read(row)
        values, unknown = np.append(answer, bits), np.append(np.zeros_like(answer), missing)
        steps: list[PathStep] = []
        node: Node = self.root
        while isinstance(node, Fork):
            if unknown[node.bit]:
                return [*steps, PathStep(node.split, None)]
            steps.append(node.step(bool(values[node.bit])))
            node = node.on if values[node.bit] else node.off
        return steps


def in_user_terms(fork: Fork, encoding: Encoding | None) -> Fork:
    """With tests of features, words and items, in place of the encoding's columns."""
    off, on = (
        in_user_terms(n, encoding) if isinstance(n, Fork) else n for n in (fork.off, fork.on)
    )
    return replace(fork, split=decoded(fork.split, encoding), off=off, on=on)


def branches_under(node: Node) -> list[Branch]:
    if isinstance(node, Branch):
        return [node]
    return branches_under(node.off) + branches_under(node.on)


def label_rates(branch: Branch, n_labels: int) -> Annotated[Floats, "labels"]:
    """How often the model expects each label among the rows of a branch."""
    leaf = branch.leaf
    forest = Forest(leaf.parent, leaf.coupling)
    beliefs = forest.upward(leaf.unary[forest.variables, None], sum_message)
    rates: Floats = forest.marginals(beliefs)[forest.nodes, 0]
    rates[branch.variables] = branch.values
    return rates[:n_labels]


def _grow(binarizer: Binarizer, branches: Sequence[Branch], depth: int) -> Node:
    if len(branches[0].variables) == depth:
        return branches[0]
    off, on = (
        _grow(binarizer, [b for b in branches if b.values[depth] == value], depth + 1)
        for value in (False, True)
    )
    bit, n_labels = (
        int(branches[0].variables[depth]),
        len(branches[0].leaf.parent) - binarizer.width,
    )
    column, columns = bit - n_labels, binarizer.columns
    if column < 0:
        return Fork(bit, FeatureTest(Variable("label", bit)), False, off, on)
    feature = Variable("feature", int(columns.features[column]))
    if column < len(columns.numeric):
        split = FeatureTest(feature, cut=binarizer.cuts[column])
    else:
        split = FeatureTest(feature, category=int(columns.codes[column - len(columns.numeric)]))
    return Fork(bit, split, bool(binarizer.mostly_above[column]), off, on)
