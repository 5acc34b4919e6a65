"""The `auto` algorithm."""

from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from core.algorithms.auto.experts.base import Family
from core.algorithms.auto.experts.boosting import BoostedTrees
from core.algorithms.auto.experts.kernel import Kernels
from core.algorithms.auto.experts.linear import LogisticRegressions
from core.algorithms.auto.experts.names import Names
from core.algorithms.auto.experts.neural import NeuralNetworks
from core.algorithms.auto.experts.random_trees import RandomTrees
from core.algorithms.auto.experts.svm import LinearSvms
from core.algorithms.auto.heads import Heads, commonest_sets
from core.algorithms.auto.mixing import fit_heads
from core.algorithms.auto.plan import Effort, Plan, plan_for, suits_shortlist
from core.algorithms.auto.pooling import Choice
from core.algorithms.auto.race import build_problem, race
from core.algorithms.auto.stack import Candidate, Selected, Stack
from core.algorithms.shortlist.predictor import fit_shortlist, shortlist_memory
from core.estimator import Estimator, Fitted, parameter
from core.examples import Examples, Size
from core.monitor import Monitor
from core.predictor import Predictor

FAMILIES: tuple[Family, ...] = (
    Names(),
    LinearSvms(),
    LogisticRegressions(),
    BoostedTrees(),
    Kernels(),
    NeuralNetworks(),
    RandomTrees(),
)
"""The longest tasks come first, so that threads end together."""

# The heads of a table too large for kernels, which see a bounded number of held-out rows.
_HEAD_BYTES = 400 << 20


@dataclass(kw_only=True, eq=False)
class Auto(Estimator):
    """Linear, kernel, tree and neural experts under a mixture, all chosen by inner validation."""

    most_labels: ClassVar[int | None] = None

    calibrate: bool = parameter(True, "Has no effect: `auto` always has held-out scores.")
    effort: Effort = parameter("balanced", "How much is tried.")
    families: InitVar[Sequence[Family]] = FAMILIES
    """Not a parameter of requests: `Auto(families=(*FAMILIES, mine))` adds an expert."""

    def __post_init__(self, families: Sequence[Family]) -> None:
        self._families = vars(self)["families"] = families  # `replace` reads the second

    def _fit(self, examples: Examples, monitor: Monitor) -> Fitted:
        if suits_shortlist(examples.size):
            return fit_shortlist(examples, self.seed, monitor)
        plan = plan_for(self.effort, examples.size)
        used = np.sort(np.random.default_rng(self.seed).permutation(len(examples))[: plan.rows])
        if len(used) < len(examples):
            examples = examples.take(used)
        if examples.weights is not None:
            # Held-out rows choose every penalty, so only the ratios of the weights matter.
            examples = replace(examples, weights=examples.weights / examples.weights.mean())
        if examples.declared_only.any():  # No common set has such a label.
            plan = replace(plan, sets=0)
        stack_under, choice, candidates = self._choose_experts(examples, plan, monitor)
        sets = commonest_sets(examples.labels, plan.sets if examples.known is None else 0)
        mixed = fit_heads(examples.take(choice.tested), choice.pooled, sets, plan, self.seed)
        selected = Selected(stack_under(mixed.heads), (*candidates, *mixed.candidates), len(used))
        unseen = [own._replace(rows=used[choice.tested[own.rows]]) for own in mixed.unseen]
        return Fitted(selected, unseen)

    def _choose_experts(
        self, examples: Examples, plan: Plan, monitor: Monitor
    ) -> tuple[Callable[[Heads], Stack], Choice, list[Candidate]]:
        """The scaled rows and the losing experts are freed on return, before the heads' peak."""
        problem, size = build_problem(examples, plan, self.seed, monitor), examples.size
        trials = [t for f in self._families if f.suits(size, plan) for t in f.trials(problem)]
        trials.sort(key=lambda trial: trial.is_costly)
        trained, choice = race(problem, trials)
        candidates = [
            Candidate(
                trials[index].name, "expert", result.in_words(), loss, index in choice.experts
            )
            for index, (result, loss) in enumerate(zip(trained, choice.losses_alone, strict=True))
        ]
        experts, n_sets = tuple(trained[n].expert for n in choice.experts), problem.members.shape[1]
        return partial(Stack, problem.features, experts, n_sets, choice.pooling), choice, candidates

    def _learn(self, examples: Examples, monitor: Monitor) -> Predictor:
        return self._fit(examples, monitor).predictor

    def _memory(self, size: Size) -> int:
        if suits_shortlist(size):
            return shortlist_memory(size)
        plan = plan_for(self.effort, size)
        size = size._replace(rows=plan.rows, stored=size.stored * plan.rows // max(size.rows, 1))
        of_experts = sum(f.memory(size, plan) for f in self._families if f.suits(size, plan))
        return of_experts + 200 * size.rows * size.labels + (0 if plan.kernels else _HEAD_BYTES)
