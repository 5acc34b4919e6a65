"""Which experts are tried on a problem, and how the problem is posed to them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from core.algorithms.auto.effort import Plan
from core.algorithms.auto.experts.base import Problem, Trained
from core.algorithms.auto.experts.boosting import train_boosted
from core.algorithms.auto.experts.kernel_ridge import train_kernel
from core.algorithms.auto.experts.linear import train_linear
from core.algorithms.auto.experts.margin import train_margin
from core.algorithms.auto.experts.neural import train_neural
from core.algorithms.auto.experts.random_trees import train_trees
from core.algorithms.auto.experts.relevance import Correlations, most_relevant
from core.arrays import Bools, row_blocks, stack_rows, to_dense, to_sparse
from core.examples import Examples
from core.features.base import FeatureMap
from core.features.scaling import BlockScaler, fit_scaling
from core.features.standardising import Standardiser
from core.folds import splits

_FEWEST_ROUNDS = 20
_TREE_COLUMNS = 512


class Entrant(NamedTuple):
    name: str
    train: Callable[[], Trained]


def pose(examples: Examples, plan: Plan, seed: int) -> tuple[FeatureMap, Problem]:
    features = fit_scaling(examples)
    if isinstance(features, Standardiser):
        features = BlockScaler.fit(examples)
    values = examples.values
    if features.is_sparse:
        matrix = to_sparse(features.transform(values, np.float32))
    else:
        parts = row_blocks(values, 1 << 17)
        matrix = stack_rows(
            [to_dense(features.transform(values[rows], np.float32)) for rows in parts]
        )
    few, usual, many = (splits(examples, count, seed) for count in (3, plan.linear_folds, 10))
    return features, Problem(examples, matrix, few, usual, many, seed)


def entrants(problem: Problem, features: FeatureMap, members: Bools, plan: Plan) -> list[Entrant]:

    kind = "weighted terms" if features.is_sparse else "standard scores"
    field = []
    columns = most_relevant(Correlations(problem.matrix).overall(problem.centred()), _TREE_COLUMNS)
    if plan.boosted_trees >= _FEWEST_ROUNDS * problem.labels.shape[1]:
        sources = np.unique(features.sources[columns])
        field.append(
            Entrant("boosted trees", partial(train_boosted, problem, sources, plan.boosted_trees))
        )
    for recipe in plan.kernels:
        field.append(
            Entrant(
                f"kernel on {kind}", partial(train_kernel, problem, members, recipe, plan.centres)
            )
        )
    for focus in plan.linear_focus:
        if features.is_sparse:
            field.append(Entrant(f"margin on {kind}", partial(train_margin, problem, focus)))
        if not problem.examples.blocks or not features.is_sparse:
            field.append(Entrant(f"linear on {kind}", partial(train_linear, problem, focus)))
    if plan.tree_samples:
        field.append(
            Entrant("random trees", partial(train_trees, problem, columns, plan.tree_samples))
        )
        field.append(Entrant("neural network", partial(train_neural, problem, 600_000)))
    return field
