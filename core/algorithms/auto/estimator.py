"""The `auto` algorithm."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from core.algorithms.auto.effort import FOLDS, Effort, Plan, plan_for
from core.algorithms.auto.experts.base import Trained
from core.algorithms.auto.experts.boosting import train_boosted
from core.algorithms.auto.experts.kernel_ridge import train_kernel
from core.algorithms.auto.experts.linear import train_linear
from core.algorithms.auto.experts.random_trees import train_trees
from core.algorithms.auto.heads.mixing import mix_heads
from core.algorithms.auto.heads.sets import commonest_sets, frequent_members
from core.algorithms.auto.pooling import choose_experts
from core.algorithms.auto.stack import Candidate, Selected, Stack
from core.algorithms.chains.estimators import ProbabilisticChain
from core.algorithms.chains.learners import design_for
from core.arrays import Bools
from core.estimator import Estimator
from core.examples import Examples, Size
from core.features.base import FeatureMap
from core.features.scaling import fit_scaling
from core.features.standardising import TermWeighter
from core.folds import stratified_folds
from core.model import Model
from core.monitor import Monitor
from core.parallel import in_parallel
from core.parameters import parameter
from core.predictor import Predictor

# With fewer rows, held-out scores are too noisy to build further layers on.
_FEWEST_ROWS_TO_STACK = 40
_FEWEST_ROUNDS = 20
_PLAIN_PENALTIES = (0.02, 0.1, 0.5)


@dataclass(kw_only=True, eq=False)
class Auto(Estimator):
    """Linear, kernel and tree experts under a mixture, all chosen by inner cross-validation."""

    calibrate: bool = parameter(True, "Has no effect: `auto` always has held-out scores.")
    effort: Effort = parameter("balanced", "How much is tried.")

    def _fit(self, examples: Examples, monitor: Monitor) -> Model:
        if len(examples) < _FEWEST_ROWS_TO_STACK:
            return self._plain_chain(examples)
        plan, used = plan_for(self.effort, examples.size), examples
        if plan.rows < len(examples):
            random = np.random.default_rng(self.seed)
            used = examples.take(np.sort(random.permutation(len(examples))[: plan.rows]))
        features, sets = fit_scaling(used), commonest_sets(used.labels, plan.sets)

        members = frequent_members(used.labels, sets)
        tasks = self._experts(features, used, members, plan)
        trained: list[Trained] = []
        monitor.progress(0, len(tasks) + 1)
        for result in in_parallel(call, [task for _, task in tasks]):
            trained.append(result)
            monitor.progress(len(trained), len(tasks) + 1)
        choice = choose_experts([t.held_out for t in trained], used.labels)
        pooled = choice.pooling([trained[index].held_out for index in choice.experts])
        folds = stratified_folds(used.labels, FOLDS, self.seed)
        mixed = mix_heads(used, pooled, sets, folds, plan, examples.has_empty_set)
        monitor.progress(len(tasks) + 1, len(tasks) + 1)

        experts = tuple(trained[index].expert for index in choice.experts)
        candidates = [
            Candidate(name, "expert", _in_words(result.settings), loss, index in choice.experts)
            for index, ((name, _), result, loss) in enumerate(
                zip(tasks, trained, choice.losses_alone, strict=True)
            )
        ]
        stack = Stack(features, experts, members.shape[1], choice.pooling, mixed.heads)
        selected = Selected(stack, (*candidates, *mixed.candidates), len(used))
        return replace(self._wrap(selected, examples), held_out=mixed.held_out)

    def _learn(self, examples: Examples, monitor: Monitor) -> Predictor:
        return self._fit(examples, monitor).predictor

    def _memory(self, size: Size) -> int:
        plan = plan_for(self.effort, size)
        per_row = 16 * plan.centres + 40 * plan.sets + 200 * size.labels
        weights = (8 * plan.linear_folds + 30) * size.columns * size.labels
        return plan.rows * (per_row + 24 * size.stored // size.rows) + weights

    def _experts(
        self, features: FeatureMap, examples: Examples, members: Bools, plan: Plan
    ) -> list[tuple[str, Callable[[], Trained]]]:
        labels, seed = examples.labels, self.seed
        with_ones = design_for(features, examples.values, labels[:, :0]).matrix
        matrix = with_ones[:, :-1]
        folds = stratified_folds(labels, plan.linear_folds, seed)
        kind = "weighted terms" if isinstance(features, TermWeighter) else "standard scores"
        kernel = partial(train_kernel, matrix, labels, members, n_centres=plan.centres, seed=seed)
        linear = partial(train_linear, with_ones, labels, folds)
        tasks: list[tuple[str, Callable[[], Trained]]] = [
            *((f"kernel on {kind}", partial(kernel, recipe)) for recipe in plan.kernels),
            *((f"linear on {kind}", partial(linear, focus)) for focus in plan.linear_focus),
        ]
        # Text needs trees far deeper than these.
        if isinstance(matrix, np.ndarray):
            if plan.boosted_trees >= _FEWEST_ROUNDS * examples.n_labels:
                thirds = stratified_folds(labels, 3, seed)
                boosted = partial(train_boosted, examples, thirds, plan.boosted_trees, seed)
                tasks.insert(0, ("boosted trees", boosted))  # the longest task starts first
            if plan.tree_samples:
                tasks.append(
                    ("random trees", partial(train_trees, matrix, labels, plan.tree_samples, seed))
                )
        return tasks

    def _plain_chain(self, examples: Examples) -> Model:
        chain = partial(ProbabilisticChain, seed=self.seed, calibrate=True)
        data = examples.values, examples.labels
        models = [
            chain(penalty=penalty).fit(*data, categorical=examples.categorical).model_
            for penalty in _PLAIN_PENALTIES
        ]
        losses = [model.held_out.scores.log_loss if model.held_out else None for model in models]
        best = int(np.argmin([loss or 0 for loss in losses]))
        candidates = tuple(
            Candidate("plain chain", "head", f"penalty {penalty:g}", loss, index == best)
            for index, (penalty, loss) in enumerate(zip(_PLAIN_PENALTIES, losses, strict=True))
        )
        selected = Selected(models[best].predictor, candidates, len(examples))
        return replace(models[best], predictor=selected)


def _in_words(settings: dict[str, Any]) -> str:
    return ", ".join(
        value if isinstance(value, str) else f"{name} {value:.4g}"
        for name, value in settings.items()
    )
