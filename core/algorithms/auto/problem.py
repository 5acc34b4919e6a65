"""From examples to the problem that the experts solve: scaled features, and splits of the rows."""

import numpy as np

from core.algorithms.auto.experts.base import Problem
from core.algorithms.auto.experts.linear import first_split_loss
from core.algorithms.auto.heads import commonest_sets, frequent_members
from core.algorithms.auto.plan import FEWEST_FOLDS, Plan
from core.arrays import Matrix, row_blocks, stack_rows, to_dense, to_sparse
from core.examples import Examples
from core.features.base import FeatureMap
from core.features.scaling import BlockScaler, Standardiser, TermWeighter, fit_scaling
from core.folds import Split, splits
from core.monitor import SILENT, Monitor

_MANY_FOLDS = 10
_FEWEST_PARTS, _MOST_HELD_OUT = 8, 25_000
_PILOT_ROWS, _PILOT_COLUMNS = 1_000, 2_000
# The other scaling must beat the likelier one by this share, as the pilot is small.
_UPSET = 0.05


def build_problem(examples: Examples, plan: Plan, seed: int, monitor: Monitor = SILENT) -> Problem:
    features = _best_scaling(examples, plan, seed)
    matrix = _scaled(features, examples.values)
    n_sets = plan.sets if examples.known is None and plan.kernels else 0
    members = frequent_members(examples.labels, commonest_sets(examples.labels, n_sets))
    if len(examples) < plan.one_split_from[features.is_sparse]:
        counts = FEWEST_FOLDS, plan.linear_folds, _MANY_FOLDS
        few, usual, many = (_splits(examples, count, seed) for count in counts)
        few, usual = (_first(own, plan.enough_held_out) for own in (few, usual))
        return Problem(examples, plan, features, matrix, members, few, usual, many, seed, monitor)
    parts = max(_FEWEST_PARTS, len(examples) // _MOST_HELD_OUT)
    # Splits by time test only the later half of the rows.
    one = splits(examples, parts if examples.times is None else parts // 2, seed)[:1]
    return Problem(examples, plan, features, matrix, members, one, one, one, seed, monitor)


def _splits(examples: Examples, count: int, seed: int) -> list[Split]:
    return splits(examples, min(count, len(examples)), seed) if len(examples) > 1 else []


def _first(folds: list[Split], rows: int) -> list[Split]:
    """As many as it takes to hold out that many rows."""
    held_out = np.cumsum([len(fold.test) for fold in folds])
    return folds[: int(held_out.searchsorted(rows)) + 1]


def _best_scaling(examples: Examples, plan: Plan, seed: int) -> FeatureMap:
    """Plain columns that are mostly zero may be counts of terms, or amounts and flags."""
    likeliest = fit_scaling(examples)
    if isinstance(likeliest, Standardiser):
        return BlockScaler.fit(examples)
    if (
        not isinstance(likeliest, TermWeighter)
        or examples.n_features > _PILOT_COLUMNS
        or plan.trust < 1
    ):
        return likeliest
    split = splits(examples, FEWEST_FOLDS, seed)[0]
    train, test = (rows[:: -(-len(rows) // _PILOT_ROWS)] for rows in split)
    sample = examples.take(np.append(train, test))
    own = [Split(np.arange(len(train)), len(train) + np.arange(len(test)))]

    def loss(features: FeatureMap) -> float:
        return first_split_loss(
            Problem(
                sample,
                plan,
                features,
                _scaled(features, sample.values),
                sample.labels,
                own,
                own,
                own,
                seed,
            )
        )

    other = BlockScaler.fit(examples)
    return other if loss(other) < loss(likeliest) * (1 - _UPSET) else likeliest


def _scaled(features: FeatureMap, values: Matrix) -> Matrix:
    if features.is_sparse:
        return to_sparse(features.transform(values, np.float32))
    parts = row_blocks(values, 1 << 17)
    return stack_rows([to_dense(features.transform(values[rows], np.float32)) for rows in parts])
