"""Every family of experts is tried briefly, and those that show promise are trained in full."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from core.algorithms.auto.effort import Plan
from core.algorithms.auto.experts.base import Correlations, Problem, Trained, most_relevant
from core.algorithms.auto.experts.boosting import train_boosted
from core.algorithms.auto.experts.kernel import train_kernel
from core.algorithms.auto.experts.linear import train_linear
from core.algorithms.auto.experts.neural import train_neural
from core.algorithms.auto.experts.random_trees import train_trees
from core.algorithms.auto.experts.svm import train_svm
from core.algorithms.auto.pooling import Choice, choose_experts
from core.arrays import Bools, Ints
from core.features.base import FeatureMap
from core.monitor import Monitor
from core.parallel import in_parallel

# The share of its budget that an expert gets for a trial.
_TRIAL = 0.2
# Promise is to lead a family and come this close to the best alone, or to add this much.
_CLOSE, _USEFUL = 0.03, 0.01
# A trial understates a kernel the most, so with few rows it is trained in full at once.
_CLOSE_FOR_KERNELS, _FEW_ROWS = 0.08, 2_500
_FEWEST_ROUNDS = 20
_TREE_COLUMNS = 512


class Entrant(NamedTuple):
    name: str
    train: Callable[[float], Trained]
    """With this share of its budget."""
    has_budget: bool = True
    """Otherwise its trial is all that it needs."""
    closeness: float = _CLOSE


class Standings(NamedTuple):
    names: list[str]
    trained: list[Trained]
    tested: Ints
    """The rows that every expert has scored unseen."""
    choice: Choice


def race(problem: Problem, field: Sequence[Entrant], plan: Plan, monitor: Monitor) -> Standings:
    """The last step of the progress that is reported is left to the caller."""
    trained: dict[int, Trained] = {}
    total = len(field) * (1 + plan.races) + 1

    def run(numbers: Sequence[int], share: float, done: int) -> Standings:
        monitor.progress(done, total)
        results = in_parallel(lambda number: field[number].train(share), numbers)
        for step, (number, result) in enumerate(zip(numbers, results, strict=True), done + 1):
            trained[number] = result
            monitor.progress(step, total)
        scores = [result.held_out for result in trained.values()]
        tested = np.flatnonzero(np.isfinite(sum(own.logits[:, 0] for own in scores)))
        choice = choose_experts([own.take(tested) for own in scores], problem, tested)
        return Standings([e.name for e in field], list(trained.values()), tested, choice)

    standings = run(range(len(field)), _TRIAL if plan.races else 1, 0)
    losses, gains = standings.choice.losses_alone, standings.choice.gains
    leaders = {field[number].name: number for number in np.argsort(losses)[::-1]}.values()
    close = [n for n in leaders if losses[n] < min(losses) * (1 + field[n].closeness)]
    promising = [
        number
        for number, entrant in enumerate(field)
        if plan.races and entrant.has_budget
        if number in close or gains[number] > _USEFUL
    ]
    return run(promising, 1, total - 1 - len(promising)) if promising else standings


def entrants(problem: Problem, features: FeatureMap, members: Bools, plan: Plan) -> list[Entrant]:
    """The longest tasks come first, so that threads end together."""
    kind = "weighted terms" if features.is_sparse else "standard scores"
    columns = most_relevant(Correlations(problem.matrix).overall(problem.centred()), _TREE_COLUMNS)
    field: list[Entrant] = []

    for family, train in _linear_families(problem, features, plan).items():
        field += [_unbudgeted(f"{family} on {kind}", train, problem, f) for f in plan.linear_focus]
    if plan.boosted_trees >= _FEWEST_ROUNDS * problem.labels.shape[1]:
        boosted = partial(train_boosted, problem, np.unique(features.sources[columns]))
        field.append(_budgeted("boosted trees", boosted, plan.boosted_trees))
    for recipe in plan.kernels:
        name, kernel = f"kernel on {kind}", partial(train_kernel, problem, members, recipe)
        field.append(
            _unbudgeted(name, kernel, plan.centres)
            if len(problem.labels) <= _FEW_ROWS
            else _budgeted(name, kernel, plan.centres)._replace(closeness=_CLOSE_FOR_KERNELS)
        )
    if plan.neural_samples:
        neural = partial(train_neural, problem)
        field.append(_budgeted("neural network", neural, plan.neural_samples))
    if plan.tree_samples:
        trees = partial(train_trees, problem, columns)
        field.append(_budgeted("random trees", trees, plan.tree_samples))
    return field


def _linear_families(
    problem: Problem, features: FeatureMap, plan: Plan
) -> dict[str, Callable[[Problem, float], Trained]]:
    """Logistic regression is the better, but on wide sparse rows an SVM is far cheaper."""
    if not features.is_sparse:
        return {"linear": train_linear}
    matrix, has_terms = problem.matrix, bool(problem.examples.blocks)
    if (matrix.size + 100 * matrix.shape[1]) * problem.labels.shape[1] > plan.logistic_work:
        return {"linear SVM": train_svm}
    return ({"linear SVM": train_svm} if has_terms else {}) | {"linear": train_linear}


def _budgeted(name: str, train: Callable[[int], Trained], budget: int) -> Entrant:
    return Entrant(name, lambda share: train(max(int(share * budget), 1)))


def _unbudgeted(name: str, train: Callable[..., Trained], *arguments: object) -> Entrant:
    return Entrant(name, lambda _: train(*arguments), has_budget=False)
