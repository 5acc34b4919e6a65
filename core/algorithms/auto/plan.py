"""What `auto` tries, by the effort that is asked for and the size of the table.

`plan_for` is the whole policy. Budgets count work, never time, so results are repeatable.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from core.estimator import MOST_PAIRED_LABELS
from core.examples import Size

Effort = Literal["fast", "balanced", "best"]

FEWEST_FOLDS = 3
_TRUSTED_ROWS, _RACES_FROM, _FEW_ROWS = 40, 1_500, 3_000
_TRUSTED_BESIDE_NAMES = 100
_FEW_VALUES, _FEWEST_CENTRES = 2_000_000, 128
_MOST_LABEL_CELLS, _MOST_HEAD_WORK = 20_000_000, 1 << 32
MOST_SPARSE_LABELS, _SPARSE_BELOW = 300, 0.15


class Schedule(NamedTuple):
    """How the neural network learns."""

    batch: int
    peak_rate: float
    decay: float = 0
    lasso: float = 0


@dataclass(frozen=True)
class Plan:
    rows: int
    """Beyond this many, a random sample stands for the training set."""
    one_split_from: tuple[int, int]
    """From this many rows, dense and sparse, one held-out split serves as well as several."""
    enough_held_out: int
    """Below that, folds are fitted only until they have held out this many rows."""
    races: bool
    """Whether an expert must show promise before it gets its whole budget."""
    linear_focus: tuple[float, ...]
    linear_folds: int
    logistic_work: int
    """Sparse columns that are not terms get a logistic fit, if that takes no more than this."""
    kernels: int
    centres: int
    kernel_rows: int
    """Beyond this many rows, centres are given up to keep the work level."""
    tree_samples: int
    """The rows that all random trees see together."""
    boosted_trees: int
    """For each split, shared among the labels."""
    neural_samples: int
    """The rows that all networks see together, counting each epoch."""
    sets: int
    chain_penalties: tuple[float, ...]
    validation_rows: int
    """Heads are tried on as many folds as it takes to hold out this many rows."""
    trust: float = 1
    """What a held-out row counts for. Near 0, penalties and weights stay at their first guesses."""
    kernels_race: bool = True
    solves_in_rows: bool = True
    """Whether the SVM is solved in the rows' space, where every step reads every stored value."""
    schedule: Schedule = Schedule(batch=128, peak_rate=5e-3, decay=0.08)  # noqa: RUF009


_PLANS: dict[Effort, Plan] = {
    "fast": Plan(
        rows=50_000,
        one_split_from=(15_000, 30_000),
        enough_held_out=12_000,
        races=False,
        linear_focus=(1,),
        linear_folds=3,
        logistic_work=0,
        kernels=1,
        centres=300,
        kernel_rows=5_000,
        tree_samples=0,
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
        races=True,
        linear_focus=(1,),
        linear_folds=5,
        logistic_work=20_000_000,
        kernels=2,
        centres=2_000,
        kernel_rows=10_000,
        tree_samples=120_000,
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
        races=False,
        linear_focus=(0, 1, 2),
        linear_folds=10,
        logistic_work=200_000_000,
        kernels=5,
        centres=4_000,
        kernel_rows=15_000,
        tree_samples=500_000,
        boosted_trees=8_000,
        neural_samples=2_000_000,
        sets=512,
        chain_penalties=(0.1, 0.3, 1, 3, 10, 30),
        validation_rows=10_000,
    ),
}


def suits_shortlist(size: Size) -> bool:
    """Sparse rows suit it sooner, as an expert holds a weight for each column and label."""
    is_sparse = size.terms > 0 or size.stored < _SPARSE_BELOW * size.rows * size.features
    if size.is_declared and size.rows < size.labels:  # Only the stack reads the labels' names.
        is_sparse = False
    return size.labels > (MOST_SPARSE_LABELS if is_sparse else MOST_PAIRED_LABELS)


def plan_for(effort: Effort, size: Size) -> Plan:
    plan = _PLANS[effort]
    rows = min(size.rows, plan.rows, _MOST_LABEL_CELLS // size.labels)
    # On terms a kernel only corrects the linear expert, for which fewer centres are enough.
    centres = plan.centres * min(0.6 if size.terms else 1, (plan.kernel_rows / max(rows, 1)) ** 0.5)
    # Beside the labels' names, the first guesses are good, and it takes more rows to better them.
    trusted = _TRUSTED_BESIDE_NAMES if size.is_declared and size.letters else _TRUSTED_ROWS
    plan = replace(
        plan,
        rows=rows,
        solves_in_rows=rows <= _FEW_ROWS and size.stored <= _FEW_VALUES,
        kernels_race=rows > _FEW_ROWS or size.terms > 0,
        trust=min(rows / trusted, 1) ** 2,
        centres=max(int(centres), _FEWEST_CENTRES),
        neural_samples=int(plan.neural_samples * max(1, rows / 10_000) ** 0.6),
    )
    if rows < trusted:  # Too few to choose among experts.
        plan = replace(plan, kernels=0, tree_samples=0, boosted_trees=0, neural_samples=0)
    if max(rows, size.columns) < _RACES_FROM:  # A whole budget costs little here.
        plan = replace(plan, races=False)
    if rows > _FEW_ROWS:  # A fit to fewer of the rows now foretells the fit to all of them.
        folds = max(plan.linear_folds // 2, FEWEST_FOLDS)
        schedule = Schedule(batch=256, peak_rate=12e-3, decay=0.08)
        plan = replace(plan, linear_folds=folds, schedule=schedule)
    if rows > 6 * plan.kernel_rows and plan.neural_samples:
        # The network now learns more than a kernel, in less memory. A lasso finds the few inputs
        # that a unit needs, and larger batches cost less for each row.
        schedule = Schedule(batch=max(256, min(rows // 500, 1024)), peak_rate=16e-3, lasso=0.03)
        plan = replace(plan, kernels=0, races=True, schedule=schedule)
    if rows * size.labels**2 > _MOST_HEAD_WORK:
        plan = replace(plan, chain_penalties=(3,), validation_rows=1)
    return plan
