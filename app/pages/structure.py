"""What a model learned, laid out for the report: label dependencies, the OR tree and rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, triu
from scipy.sparse.csgraph import reverse_cuthill_mckee

from core.algorithms.cutset.leaf import Branch
from core.algorithms.cutset.or_tree import Fork, Node, branches_under, label_rates
from core.arrays import Floats
from core.model import Model
from core.query.rules import Rules
from labelset.explanation import Condition, condition_of, name_of
from labelset.options import RuleSpec
from labelset.tables.labels.rules import describe_rules
from labelset.tables.schema import Schema

_MOST_LABELS = 24
_MOST_ARCS = 30
_SHORTEST_FULL_REACH = 5
_WEAKEST = 0.05
"""A dependency that changes the odds by less than about 5% is not worth a line."""
_LABELS_PER_LEAF = 3


class Arc(NamedTuple):
    """Between two lines of the list of labels."""

    upper: int
    lower: int
    strength: float


@dataclass(frozen=True)
class Graph:
    """Label dependencies as an arc diagram, in which names stay level and never overlap."""

    labels: list[str]
    arcs: list[Arc]
    """Strongest first."""
    pairs: int
    """All dependent pairs, whether drawn or not."""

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


class Arm(NamedTuple):
    """One arm of an if and else. It leads to further arms, or is a leaf."""

    name: str | None
    """What is tested; None in the last arm, which takes the rows that are left."""
    condition: Condition | None
    share: float
    arms: list["Arm"]
    commonest: list[tuple[str, float]]
    """In a leaf: labels and their rates."""


def arms_of(fork: Fork, schema: Schema) -> list[Arm]:
    """An OR tree as nested if and else, which stays narrow however deep the tree is."""
    return list(_arms(fork, schema))


def _arms(node: Node, schema: Schema) -> Iterator[Arm]:
    while isinstance(node, Fork):
        # Only the side with fewer leaves is indented, so the nesting is logarithmic.
        is_on = len(branches_under(node.on)) <= len(branches_under(node.off))
        name = name_of(node.split.variable, schema)
        condition = condition_of(node.step(is_on), schema)
        inner, node = (node.on, node.off) if is_on else (node.off, node.on)
        yield _arm(name, condition, inner, schema)
    yield _arm(None, None, node, schema)


def _arm(name: str | None, condition: Condition | None, node: Node, schema: Schema) -> Arm:
    share = sum(branch.share for branch in branches_under(node))
    if isinstance(node, Branch):
        rates = label_rates(node, len(schema.labels))
        likeliest = np.argsort(-rates, kind="stable")[:_LABELS_PER_LEAF]
        return Arm(name, condition, share, [], [(schema.labels[i], rates[i]) for i in likeliest])
    return Arm(name, condition, share, arms_of(node, schema), [])


class RuleListing(NamedTuple):
    given: RuleSpec | None
    suggested: RuleSpec | None
    """Only those that the given rules do not already state."""
    together: RuleSpec | None

    @classmethod
    def of(cls, model: Model, labels: Sequence[str]) -> "RuleListing":
        none = Rules(model.n_labels)
        given, found = model.rules or none, model.suggested_rules or none
        new = _beyond(found, given)
        together = replace(
            given,
            implies=given.implies + new.implies,
            exclusive=given.exclusive + new.exclusive,
            min_labels=new.min_labels or given.min_labels,
            max_labels=new.max_labels or given.max_labels,
        )
        return cls(
            *(None if r == none else describe_rules(r, labels) for r in (given, new, together))
        )


def _beyond(found: Rules, given: Rules) -> Rules:
    implied = given.closure(eye_array(given.n_labels, dtype=np.bool_, format="csr"))
    groups = list(map(set, given.exclusive))
    return Rules(
        given.n_labels,
        implies=tuple(pair for pair in found.implies if not implied[pair]),
        exclusive=tuple(new for new in found.exclusive if not any(g >= set(new) for g in groups)),
        min_labels=found.min_labels if found.min_labels > given.min_labels else 0,
        max_labels=found.max_labels if found.most < given.most else None,
    )
