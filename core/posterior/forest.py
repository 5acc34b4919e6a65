"""Message passing on a forest of binary variables.

An assignment z scores `sum(unary[i] * z[i] + coupling[i] * z[i] * z[parent[i]])`. One upward pass
turns the unary terms into beliefs, after which `beliefs[i] + coupling[i] * z[parent[i]]` is the
log-odds of z[i] given its parent (for sums), or its advantage over being off (for maxima).
"""

import math
from collections.abc import Callable
from itertools import count
from typing import Annotated, NamedTuple

import numpy as np
import scipy
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, sigmoid

ROOT = -1
"""The parent of a variable that has none."""

_LARGEST_COUPLING = 300.0
_NODES_PER_ARRAY_CALL = 20


class Message(NamedTuple):
    """What a subtree adds to its parent's log-odds, given its belief and their coupling.

    Infinite beliefs are fine. For a single row, plain floats are several times quicker.
    """

    of_arrays: Callable[[Floats, Floats], Floats]
    of_floats: Callable[[float, float], float]

    def __call__(self, beliefs: Floats, coupling: Floats) -> Floats:
        return self.of_arrays(beliefs, coupling)


class _Level(NamedTuple):
    nodes: slice
    coupling: Annotated[Floats, "nodes 1"]
    parents: Annotated[Ints, "nodes"]
    distinct_parents: Ints
    first_children: Ints


def _sums(beliefs: Floats, coupling: Floats) -> Floats:
    odds = np.exp(np.minimum(beliefs, _LARGEST_COUPLING))
    message: Floats = np.log((1 + odds * np.exp(coupling)) / (1 + odds))
    return message


def _maxima(beliefs: Floats, coupling: Floats) -> Floats:
    capped = np.minimum(beliefs, _LARGEST_COUPLING)
    return np.maximum(capped + coupling, 0) - np.maximum(capped, 0)


def _sum(belief: float, coupling: float) -> float:
    odds = math.exp(min(belief, _LARGEST_COUPLING))
    return math.log((1 + odds * math.exp(coupling)) / (1 + odds))


def _maximum(belief: float, coupling: float) -> float:
    capped = min(belief, _LARGEST_COUPLING)
    return max(capped + coupling, 0) - max(capped, 0)


sum_message, max_message = Message(_sums, _sum), Message(_maxima, _maximum)


def breadth_first(parent: Ints) -> Ints:
    """The variables that a root reaches, level by level, siblings together."""
    size = len(parent)
    edges = (np.where(parent == ROOT, size, parent), np.arange(size))
    graph = csr_array((np.ones(size), edges), shape=(size + 1, size + 1))
    return scipy.sparse.csgraph.breadth_first_order(graph, size, return_predecessors=False)[
        1:
    ].astype(np.int64)


def is_forest(parent: Ints, coupling: Floats) -> bool:
    """Whether `Forest` can take these arrays."""
    in_range = ((parent >= ROOT) & (parent < len(parent))).all()
    moderate = (np.abs(coupling) < _LARGEST_COUPLING / 2).all()
    return bool(in_range and moderate and len(breadth_first(parent)) == len(parent))


class Forest:
    """Nodes are the variables in breadth-first order, so that each level is a slice."""

    def __init__(self, parent: Ints, coupling: Floats) -> None:
        self.variables = breadth_first(parent)
        self.nodes = self.variables.argsort()
        is_root = parent[self.variables] == ROOT
        # A root points at node 0 with no strength, which spares every formula a special case.
        self.parents = np.where(is_root, 0, self.nodes[parent[self.variables]])
        self.coupling = np.where(is_root, 0.0, coupling[self.variables])[:, None]
        self.n_roots = int(is_root.sum())
        self._levels = self._split_levels()
        edges = zip(count(), self.parents.tolist(), self.coupling[:, 0].tolist())
        self._edges: list[tuple[int, int, float]] = list(edges)[self.n_roots :]
        self._is_thin = len(self._edges) < _NODES_PER_ARRAY_CALL * len(self._levels)

    def __len__(self) -> int:
        return len(self.variables)

    def upward(self, unary: Annotated[Floats, "nodes rows"], message: Message) -> Floats:
        if self._is_thin and unary.shape[1] == 1:
            numbers = unary[:, 0].tolist()
            for node, parent, coupling in reversed(self._edges):
                numbers[parent] += message.of_floats(numbers[node], coupling)
            return np.array(numbers)[:, None]
        beliefs = unary.copy()
        for level in reversed(self._levels):
            sent = message(beliefs[level.nodes], level.coupling)
            if len(level.distinct_parents) < len(sent):
                sent = np.add.reduceat(sent, level.first_children)
            beliefs[level.distinct_parents] += sent
        return beliefs

    def sent_to_parents(self, beliefs: Annotated[Floats, "nodes rows"], senders: Ints) -> Floats:
        """The sum that each node receives from its children among `senders`."""
        received = np.zeros_like(beliefs)
        sent = sum_message(beliefs[senders], self.coupling[senders])
        np.add.at(received, self.parents[senders], sent)
        return received

    def downward(self, beliefs: Annotated[Floats, "nodes items"]) -> Bools:
        """Turn each node on if its log-odds, given its parent, is positive."""
        if self._is_thin and beliefs.shape[1] == 1:
            odds = beliefs[:, 0].tolist()
            for node, parent, coupling in self._edges:
                odds[node] += coupling * (odds[parent] > 0)
            return np.array(odds)[:, None] > 0
        values = beliefs > 0
        for level in self._levels:
            pull = level.coupling * values[level.parents]
            values[level.nodes] = beliefs[level.nodes] + pull > 0
        return values

    def marginals(self, beliefs: Annotated[Floats, "nodes rows"]) -> Floats:
        marginals = sigmoid(beliefs)
        for level in self._levels:
            parent_on = marginals[level.parents]
            marginals[level.nodes] *= 1 - parent_on
            marginals[level.nodes] += parent_on * sigmoid(beliefs[level.nodes] + level.coupling)
        return marginals

    def pulls(self, values: Annotated[Bools, "nodes items"]) -> Floats:
        """What each node's parent adds to its log-odds."""
        pulls: Floats = self.coupling * values[self.parents]
        return pulls

    def _split_levels(self) -> list[_Level]:
        levels, start = [], self.n_roots
        while start < len(self):
            stop = start + int(np.searchsorted(self.parents[start:], start))
            parents = self.parents[start:stop]
            distinct, first = np.unique(parents, return_index=True)
            nodes = slice(start, stop)
            levels.append(_Level(nodes, self.coupling[nodes], parents, distinct, first))
            start = stop
        return levels
