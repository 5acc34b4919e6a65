"""What each level of effort tries. Budgets count work, never time, so results are repeatable."""

from dataclasses import dataclass, replace
from typing import Literal

from core.examples import Size

Effort = Literal["fast", "balanced", "best"]

FEWEST_FOLDS = 3
# From here, a fit to fewer of the rows foretells the fit to all of them well enough.
_MANY_ROWS = 4_000
_FEWEST_CENTRES = 128
# Past this many times `kernel_rows`, the network learns more than a kernel, in less memory.
_KERNEL_REACH = 6
# On text a kernel only corrects the linear expert, for which this share of the centres is enough.
_BESIDE_TERMS = 0.6
_MOST_LABEL_CELLS = 20_000_000
_MOST_HEAD_WORK = 1 << 32


@dataclass(frozen=True)
class Plan:
    rows: int
    """Beyond this many, a random sample stands for the training set."""
    one_split_from: tuple[int, int]
    """From this many rows, dense and sparse, one held-out split serves as well as several."""
    enough_held_out: int
    """Below that, folds are fitted only until they have held out this many rows."""
    races_from: int
    """From this many rows or columns, an expert must show promise before it gets its budget."""
    linear_focus: tuple[float, ...]
    linear_folds: int
    logistic_work: int
    """Sparse rows get a logistic fit, if that takes no more than this."""
    kernels: int
    centres: int
    kernel_rows: int
    """Beyond this many rows, centres are given up to keep the work level."""
    boosted_trees: int
    """For each split, shared among the labels."""
    neural_samples: int
    """The rows that all networks see together, counting each epoch. It grows with a large table."""
    sets: int
    chain_penalties: tuple[float, ...]
    validation_rows: int
    """Heads are tried on as many folds as it takes to hold out this many rows."""
    races: bool = False
    kernels_race: bool = False
    solves_in_rows: bool = False


_PLANS: dict[Effort, Plan] = {
    "fast": Plan(
        rows=50_000,
        one_split_from=(15_000, 30_000),
        enough_held_out=12_000,
        races_from=1_000_000,
        linear_focus=(1,),
        linear_folds=3,
        logistic_work=0,
        kernels=1,
        centres=300,
        kernel_rows=5_000,
        boosted_trees=0,
        neural_samples=0,
        sets=0,
        chain_penalties=(2,),
        validation_rows=800,
    ),
    "balanced": Plan(
        rows=1_000_000,
        one_split_from=(15_000, 100_000),
        enough_held_out=12_000,
        races_from=1_500,
        linear_focus=(1,),
        linear_folds=5,
        logistic_work=20_000_000,
        kernels=2,
        centres=2_000,
        kernel_rows=10_000,
        boosted_trees=1_200,
        neural_samples=500_000,
        sets=256,
        chain_penalties=(0.3, 3),
        validation_rows=2_000,
    ),
    "best": Plan(
        rows=2_000_000,
        one_split_from=(100_000, 300_000),
        enough_held_out=300_000,
        races_from=20_000,
        linear_focus=(0, 1, 2),
        linear_folds=10,
        logistic_work=200_000_000,
        kernels=5,
        centres=4_000,
        kernel_rows=15_000,
        boosted_trees=8_000,
        neural_samples=2_000_000,
        sets=512,
        chain_penalties=(0.1, 0.3, 1, 3, 10, 30),
        validation_rows=10_000,
    ),
}


def plan_for(effort: Effort, size: Size) -> Plan:
    plan = _PLANS[effort]
    rows = min(size.rows, plan.rows, _MOST_LABEL_CELLS // size.labels)
    centres = plan.centres * min(
        _BESIDE_TERMS if size.terms else 1, (plan.kernel_rows / rows) ** 0.5
    )
    plan = replace(
        plan,
        rows=rows,
        races=max(rows, size.columns) >= plan.races_from,
        solves_in_rows=rows <= 3_000,
        kernels_race=rows > 2_500,
        centres=max(int(centres), _FEWEST_CENTRES),
        neural_samples=int(plan.neural_samples * max(1, rows / 10_000) ** 0.6),
    )
    if plan.neural_samples and rows > _KERNEL_REACH * plan.kernel_rows:
        plan = replace(plan, kernels=0)
    if rows >= _MANY_ROWS:
        plan = replace(plan, linear_folds=max(plan.linear_folds // 2, FEWEST_FOLDS))
    if rows * size.labels**2 > _MOST_HEAD_WORK:
        plan = replace(plan, chain_penalties=(3,), validation_rows=1)
    return plan
