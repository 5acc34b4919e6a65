"""The problem that the experts solve, and their race: all are tried, and the promising go on."""

from collections.abc import Sequence

import numpy as np

from core.algorithms.auto.experts.base import Problem, Trained, Trial
from core.algorithms.auto.heads import commonest_sets, frequent_members
from core.algorithms.auto.plan import FEWEST_FOLDS, Plan
from core.algorithms.auto.pooling import Choice, choose_experts, with_sole_labels
from core.arrays import Matrix, row_blocks, stack_rows, to_dense, to_sparse
from core.examples import Examples
from core.features.base import FeatureMap
from core.features.scaling import WIDEST_TABLE, BlockScaler, Standardiser, TermWeighter, fit_scaling
from core.folds import Split, splits
from core.monitor import SILENT, Monitor, WithinStep
from core.parallel import in_parallel

_MANY_FOLDS = 10
_FEWEST_PARTS, _MOST_HELD_OUT = 8, 25_000


def build_problem(examples: Examples, plan: Plan, seed: int, monitor: Monitor = SILENT) -> Problem:
    features = _scaling(examples)
    matrix = _scaled(features, examples.values) if len(examples) else examples.values
    n_sets = plan.sets if examples.known is None and plan.kernels else 0
    members = frequent_members(examples.labels, commonest_sets(examples.labels, n_sets))
    if len(examples) < plan.one_split_from[features.is_sparse]:
        counts = FEWEST_FOLDS, plan.linear_folds, _MANY_FOLDS
        few, usual, many = (_splits(examples, count, seed) for count in counts)
        few, usual = (_first(own, plan.enough_held_out) for own in (few, usual))
        many = few if len(few) == 1 else many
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


def _scaling(examples: Examples) -> FeatureMap:
    """Columns that are mostly zero are counts of terms, or beside measurements, a table's flags."""
    found = fit_scaling(examples) if len(examples) else BlockScaler.fit(examples)
    has_numbers = isinstance(found, TermWeighter) and len(found.measures) > 0
    is_table = has_numbers and examples.n_features <= WIDEST_TABLE
    return BlockScaler.fit(examples) if is_table or isinstance(found, Standardiser) else found


def _scaled(features: FeatureMap, values: Matrix) -> Matrix:
    if features.is_sparse:
        return to_sparse(features.transform(values, np.float32))
    parts = row_blocks(values, 1 << 17)
    return stack_rows([to_dense(features.transform(values[rows], np.float32)) for rows in parts])


# The share of its budget that an expert gets in the first round.
_FIRST_ROUND = 0.2
# An expert that is not close to the best still goes on if it lowers the pooled loss by this share.
_USEFUL = 0.01


def race(problem: Problem, trials: Sequence[Trial]) -> tuple[list[Trained], Choice]:
    """Costly trials come last in `trials` and in time, so the others race as if alone.

    If there are any, they report the progress. Otherwise its last step is left to the caller.
    """
    trained: dict[int, Trained] = {}
    cheap = [trial for trial in trials if not trial.is_costly]
    monitor = problem.monitor if len(cheap) == len(trials) else WithinStep(problem.monitor)
    racing = [n for n, trial in enumerate(cheap) if problem.plan.races and trial.within]
    total = len(cheap) + len(racing) + 1

    def choose() -> Choice:
        favoured = [number for number, own in trained.items() if own.sole_labels is not None]
        return choose_experts([trained[n].held_out for n in sorted(trained)], problem, favoured)

    def run(shares: dict[int, float], done: int) -> Choice:
        monitor.progress(done, total)
        results = in_parallel(lambda number: trials[number].train(shares[number]), shares)
        for step, (number, result) in enumerate(zip(shares, results, strict=True), 1):
            trained[number] = result
            monitor.progress(done + step, total)
        return choose()

    choice = run({n: _FIRST_ROUND if n in racing else 1 for n in range(len(cheap))}, 0)
    losses = choice.losses_alone
    leaders = {trials[number].name: number for number in np.argsort(losses)[::-1]}.values()
    close = [n for n in leaders if losses[n] < min(losses) * (1 + (trials[n].within or 0))]
    unfinished = [number for number in racing if not trained[number].is_complete]
    if promising := [n for n in unfinished if n in close or choice.gains[n] > _USEFUL]:
        choice = run(dict.fromkeys(promising, 1), total - 1 - len(promising))
    for number in range(len(cheap), len(trials)):
        trained[number] = trials[number].train(1)
        choice = choose()
    results = [trained[number] for number in sorted(trained)]
    return results, with_sole_labels(choice, results)
