"""An OR tree as nested if and else, which stays narrow however deep the tree is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from app.services.explanation import Condition, condition_of, name_of
from core.algorithms.cutset.leaf import Branch
from core.algorithms.cutset.or_tree import Fork, Node, branches_under, label_rates
from labelset.tables.dataset import Schema

_LABELS_PER_LEAF = 3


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
