"""Every expert is tried briefly, and those that show promise are trained in full."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from core.algorithms.auto.experts.base import Problem, Trained, Trial
from core.algorithms.auto.pooling import Choice, choose_experts, with_sole_labels
from core.parallel import in_parallel

# The share of its budget that an expert gets in the first round.
_FIRST_ROUND = 0.2
# An expert that is not close to the best still goes on if it lowers the pooled loss by this share.
_USEFUL = 0.01


def race(problem: Problem, trials: Sequence[Trial]) -> tuple[list[Trained], Choice]:
    """The last step of the progress that is reported is left to the caller."""
    trained: dict[int, Trained] = {}
    racing = [n for n, trial in enumerate(trials) if problem.plan.races and trial.within]
    total = len(trials) + len(racing) + 1

    def run(shares: dict[int, float], done: int) -> Choice:
        def train(number: int) -> Trained:
            return trials[number].train(shares[number])

        costly = [number for number in shares if trials[number].is_costly]
        cheap = [number for number in shares if number not in costly]
        problem.monitor.progress(done, total)
        results = chain(in_parallel(train, cheap), map(train, costly))
        for step, (number, result) in enumerate(zip(cheap + costly, results, strict=True), 1):
            trained[number] = result
            problem.monitor.progress(done + step, total)
        favoured = [number for number, own in trained.items() if own.sole_labels is not None]
        return choose_experts([trained[n].held_out for n in sorted(trained)], problem, favoured)

    choice = run({n: _FIRST_ROUND if n in racing else 1 for n in range(len(trials))}, 0)
    losses = choice.losses_alone
    leaders = {trials[number].name: number for number in np.argsort(losses)[::-1]}.values()
    close = [n for n in leaders if losses[n] < min(losses) * (1 + (trials[n].within or 0))]
    unfinished = [number for number in racing if not trained[number].is_complete]
    if promising := [n for n in unfinished if n in close or choice.gains[n] > _USEFUL]:
        choice = run(dict.fromkeys(promising, 1), total - 1 - len(promising))
    results = [trained[number] for number in sorted(trained)]
    return results, with_sole_labels(choice, results)
