"""From examples to the problem that the experts solve: scaled features, and splits of the rows."""

import numpy as np

from core.algorithms.auto.effort import Plan
from core.algorithms.auto.experts.base import Problem
from core.arrays import Matrix, row_blocks, stack_rows, to_dense, to_sparse
from core.examples import Examples
from core.features.base import FeatureMap
from core.features.scaling import BlockScaler, fit_scaling
from core.features.standardising import Standardiser
from core.folds import splits

_FEW_FOLDS, _MANY_FOLDS = 3, 10
_LEAST_SHARE, _MOST_HELD_OUT = 1 / 8, 25_000


def pose(examples: Examples, plan: Plan, seed: int) -> tuple[FeatureMap, Problem]:
    features = fit_scaling(examples)
    if isinstance(features, Standardiser):
        features = BlockScaler.fit(examples)
    matrix = _scaled(features, examples.values)
    if len(examples) < plan.one_split_from[features.is_sparse]:
        counts = _FEW_FOLDS, plan.linear_folds, _MANY_FOLDS
        return features, Problem(
            examples, matrix, *(splits(examples, n, seed) for n in counts), seed
        )
    count = max(round(1 / _LEAST_SHARE), len(examples) // _MOST_HELD_OUT)
    one = splits(examples, count // (1 if examples.times is None else 2), seed)[:1]
    return features, Problem(examples, matrix, one, one, one, seed)


def _scaled(features: FeatureMap, values: Matrix) -> Matrix:
    if features.is_sparse:
        return to_sparse(features.transform(values, np.float32))
    parts = row_blocks(values, 1 << 17)
    return stack_rows([to_dense(features.transform(values[rows], np.float32)) for rows in parts])
