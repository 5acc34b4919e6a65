"""Moved to core.algorithms.cutset."""

from core.algorithms.cutset.network import or_tree_of
from core.algorithms.cutset.or_tree import Fork, Node, branches_under, label_rates  # noqa: F401


class OrTree:
    of = staticmethod(or_tree_of)
