"""Columns that would make validation flatter a model."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from core.arrays import to_dense
from core.duplicates import Hashes, clusters, is_coarse, one_of_each, row_hashes
from core.examples import Examples
from core.frame import Frame

_MOST_ROWS, _MOST_CELLS = 50_000, 1 << 22
_FEWEST_CASES = 25
# Among more binary columns than this, such as words, one may rightly decide a label.
_MOST_FLAGS = 256
_LEAST_REPEATED = 0.2
_MOST_ROWS_PER_ENTITY = 50
# How often rows with one value must have one set, corrected for chance as Cohen's kappa is.
_ENTITY_AGREEMENT, _LEAK_AGREEMENT = 0.7, 0.98


class Leak(NamedTuple):
    feature: int
    kind: Literal["entity", "labels"]
    """It looks like the id of something that has several rows, or it gives the labels away."""


def leaks(examples: Examples) -> list[Leak]:
    """At most one entity is named, as its other columns repeat with it.

    Repeats within a group, and copies, are not counted: the splits allow for those.
    """
    if is_coarse(examples):  # With nothing else to go by, a column that settles labels is the rule.
        return []
    examples = examples.take(np.arange(min(len(examples), _MOST_ROWS)))
    rows = np.random.default_rng(0).permutation(one_of_each(clusters(examples)))
    examples = examples.take(rows)
    sets = row_hashes(Frame(examples.sparse_labels))
    sizes = np.unique(sets, return_counts=True)[1]
    if len(sets) - sizes.max() < _FEWEST_CASES:
        return []
    chance = ((sizes / len(sets)) ** 2).sum()

    found, entities = [], []
    for feature, cells in _columns(examples):
        order = cells.argsort(kind="stable")
        repeats = np.flatnonzero(cells[order[1:]] == cells[order[:-1]])
        distinct = len(cells) - len(repeats)
        if len(repeats) < max(_FEWEST_CASES, _LEAST_REPEATED * len(cells)):
            continue
        same_set = sets[order[repeats]] == sets[order[repeats + 1]]
        agreement = (same_set.mean() - chance) / (1 - chance)
        is_fine = distinct >= max(_FEWEST_CASES, len(cells) / _MOST_ROWS_PER_ENTITY)
        is_flag = distinct == 2 and examples.n_features <= _MOST_FLAGS
        if is_fine and distinct > len(sizes) and agreement >= _ENTITY_AGREEMENT:
            is_name = feature in examples.categorical or feature in examples.typed
            entities.append((distinct, is_name, -feature))
        elif agreement >= _LEAK_AGREEMENT or (is_flag and _copies_a_label(cells, examples)):
            found.append(Leak(feature, "labels"))
    return [Leak(-max(entities)[2], "entity"), *found] if entities else found


def _columns(examples: Examples) -> Iterator[tuple[int, Hashes]]:
    """Typed columns and categories, and then plain numbers as far as the budget goes."""
    blank = np.zeros((len(examples), 1), np.float32)
    for feature, column in examples.typed.items():
        yield feature, row_hashes(Frame(blank, {0: column}))
    features: list[int] = list(examples.categorical)
    if isinstance(examples.values, np.ndarray):
        features += sorted(set(range(examples.n_features)) - {*features, *examples.typed})
    for feature in features[: _MOST_CELLS // len(examples)]:
        yield feature, row_hashes(Frame(to_dense(examples.values[:, [feature]])))


def _copies_a_label(cells: Hashes, examples: Examples) -> bool:
    """Whether a column of two values marks just the rows that have some one label, or any."""
    labels, marked = examples.sparse_labels, cells == cells[0]
    has_any = np.diff(labels.indptr) > 0
    support = np.append(labels.sum(axis=0), has_any.sum())
    differences = support + marked.sum() - 2 * np.append(marked @ labels, has_any[marked].sum())
    errors = np.minimum(differences, len(cells) - differences).min()
    cases = min(marked.sum(), (~marked).sum())
    return bool(cases >= _FEWEST_CASES and errors <= (1 - _LEAK_AGREEMENT) * cases)
