"""Rules that hold in all the training rows, and too often for chance."""

from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, any_along, to_sparse
from core.query.rules import Rules

_FALSE_ALARM = 0.05
_MOST_COMPARED = 1_000
_FEWEST_EXPECTED_CLASHES = 5
_FEWEST_ROWS = 30


def suggest_rules(
    labels: Annotated[Bools | csr_array, "rows labels"],
    known: Annotated[Bools, "rows labels"] | None = None,
) -> Rules:
    """Compares only the commonest labels. An unknown cell neither supports nor breaks a rule."""
    on = to_sparse(labels).astype(np.int64)
    n_rows, n_labels = on.shape
    if n_rows < _FEWEST_ROWS:
        return Rules(n_labels)
    counts, sizes = on.sum(axis=0), on.sum(axis=1)
    common = np.argsort(-counts, kind="stable")[: min(_MOST_COMPARED, np.count_nonzero(counts))]
    on = on[:, common]
    together = (on.T @ on).toarray()
    chances, rates = counts[common, None], counts[common] / n_rows
    least = sizes.min()
    if known is not None:
        chances, rates = on.T @ known[:, common], counts[common] / known[:, common].sum(axis=0)
        least = (sizes + (~known).sum(axis=1)).min()

    # Were they independent, all n rows of a child would have its parent with probability rate^n.
    is_unlikely = rates**together * len(common) ** 2 < _FALSE_ALARM
    pairs = common[np.argwhere(_direct((together == chances) & is_unlikely))]
    groups = _exclusive_groups(together == 0, chances * rates)
    return Rules(
        n_labels,
        implies=tuple(map(tuple, pairs.tolist())),
        exclusive=tuple(tuple(sorted(common[group].tolist())) for group in groups),
        min_labels=int(min(least, sizes.max())),
        max_labels=int(sizes.max()) if known is None and 0 < sizes.max() < n_labels else None,
    )


def _direct(implies: Annotated[Bools, "children parents"]) -> Annotated[Bools, "children parents"]:
    """Leave out the implications that follow from others."""
    np.fill_diagonal(implies, False)
    # Of labels that always go together, the first stands for the rest.
    twins = implies & implies.T
    is_first = ~any_along(np.tril(twins))
    strict = implies & ~twins & is_first & is_first[:, None]
    steps = strict.astype(np.float32)
    direct: Bools = (strict & (steps @ steps == 0)) | (twins & (is_first | is_first[:, None]))
    return direct


def _exclusive_groups(apart: Bools, expected: Floats) -> list[Ints]:
    """Greedy cliques of labels that never meet, though each is expected to meet the others."""
    groups, is_free = [], np.ones(len(apart), bool)
    for first in range(len(apart)):
        group, candidates = [first], apart[first] & is_free & is_free[first]
        while candidates.any():
            group.append(int(candidates.argmax()))
            candidates &= apart[group[-1]]
        clashes = (expected[np.ix_(group, group)] * apart[np.ix_(group, group)]).sum(axis=1)
        if len(members := np.array(group)[clashes >= _FEWEST_EXPECTED_CLASHES]) > 1:
            groups.append(members)
            is_free[members] = False
        is_free[first] = False
    return groups
