"""Label dependencies as an arc diagram, in which names stay level and never overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, triu
from scipy.sparse.csgraph import reverse_cuthill_mckee

from core.arrays import Floats

_MOST_LABELS = 24
_MOST_ARCS = 30
_SHORTEST_FULL_REACH = 5
_WEAKEST = 0.05
"""A tie that changes the odds by less than about 5% is not worth a line."""


class Arc(NamedTuple):
    """Between two lines of the list of labels."""

    upper: int
    lower: int
    strength: float


@dataclass(frozen=True)
class Graph:
    labels: list[str]
    arcs: list[Arc]
    """Strongest first."""
    pairs: int
    """All that are tied, whether drawn or not."""

    @classmethod
    def of(cls, strengths: Floats | csr_array, names: Sequence[str]) -> "Graph | None":
        ties = triu(csr_array(strengths), 1, format="coo")
        is_strong = np.abs(ties.data) >= _WEAKEST
        pairs = np.column_stack([ties.row, ties.col])[is_strong]
        if not len(pairs):
            return None
        ranked = pairs[np.argsort(-np.abs(ties.data[is_strong]), kind="stable")]
        labels, first_met = np.unique(ranked, return_index=True)
        shown = labels[first_met.argsort()[:_MOST_LABELS]]
        ranked = ranked[np.isin(ranked, shown).all(axis=1)][:_MOST_ARCS]

        # An order that keeps a matrix's entries near its diagonal keeps arcs short.
        links = csr_array((np.ones(len(ranked)), (ranked[:, 0], ranked[:, 1])), strengths.shape)
        everything = reverse_cuthill_mckee(links)
        order = everything[np.isin(everything, ranked)].tolist()
        arcs = []
        for one, other in ranked.tolist():
            upper, lower = sorted((order.index(one), order.index(other)))
            arcs.append(Arc(upper, lower, float(strengths[one, other])))
        return cls([names[label] for label in order], arcs, len(pairs))

    @property
    def strongest(self) -> list[Arc]:
        """About as many as fit beside the diagram, at two lines each."""
        return self.arcs[: max(len(self.labels) // 2, 4)]

    def reach(self, arc: Arc) -> float:
        """How far it bulges, in percent of the room that there is."""
        longest = max(_SHORTEST_FULL_REACH, *(other.lower - other.upper for other in self.arcs))
        return round(95 * float(np.sqrt((arc.lower - arc.upper) / longest)), 1)

    def thickness(self, arc: Arc) -> float:
        return round(0.75 + 3.25 * abs(arc.strength / self.arcs[0].strength), 2)
