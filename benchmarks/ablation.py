"""What each part of `auto` is worth: the rise in held-out log-loss when it is left out.

Only training rows are used. The experts are trained once, and then pooled again without each.
"""

import time
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.data import DataFolder, arguments
from benchmarks.output import print_platform, print_table
from benchmarks.samples import read_table
from benchmarks.svm_peer import COLUMNS
from core.algorithms.auto.estimator import FAMILIES
from core.algorithms.auto.experts.base import Problem, Trained, Trial
from core.algorithms.auto.heads import commonest_sets
from core.algorithms.auto.mixing import fit_heads
from core.algorithms.auto.plan import plan_for
from core.algorithms.auto.pooling import Choice, choose_experts
from core.algorithms.auto.race import build_problem, race
from core.arrays import log_sigmoid, to_signs
from core.examples import Examples
from core.features.encoding import Encoding


def label_loss(problem: Problem, choice: Choice) -> float:
    return -log_sigmoid(choice.pooled.logits * to_signs(problem.labels[choice.tested])).sum()


def set_loss(problem: Problem, choice: Choice, **changes: object) -> tuple[float, float]:
    """Of the heads under a changed plan, and their CPU seconds."""
    plan, start = replace(problem.plan, **changes), time.process_time()
    tested, sets = problem.examples.take(choice.tested), commonest_sets(problem.labels, plan.sets)
    candidates = fit_heads(tested, choice.pooled, sets, plan, problem.seed).candidates
    return min(c.log_loss or np.inf for c in candidates if c.chosen), time.process_time() - start


def ablate(examples: Examples) -> dict[str, tuple[float, float]]:
    """For each part that was tried: the relative rise in loss, and its CPU seconds."""
    encoding = Encoding.fit(examples)
    examples = encoding.encode(examples) if encoding else examples
    plan, seconds = plan_for("balanced", examples.size), Counter[str]()
    problem = build_problem(examples, plan, seed=0)

    def timed(part: str, trial: Trial, share: float) -> Trained:
        start, trained = time.process_time(), trial.train(share)
        seconds[part] += time.process_time() - start
        return trained

    parts, trials = [], []
    for family in (family for family in FAMILIES if family.suits(examples.size, plan)):
        for number, trial in enumerate(family.trials(problem), 1):
            parts.append(type(family).__name__ + f" {number}" * (number > 1))
            trials.append(trial._replace(train=partial(timed, parts[-1], trial)))
    trained, choice = race(problem, trials)

    found = {}
    for place, part in enumerate(parts):
        others = [own.held_out for number, own in enumerate(trained) if number != place]
        without = choose_experts(others, problem) if place in choice.experts else choice
        found[part] = label_loss(problem, without) / label_loss(problem, choice) - 1, seconds[part]
    loss, total = set_loss(problem, choice)
    without, rest = set_loss(problem, choice, sets=0)
    found["Common sets"] = without / loss - 1, total - rest
    return found


def main() -> None:
    options, results = arguments(__doc__).parse_args(), {}
    folder = DataFolder(options.data)
    print_platform()
    with threadpool_limits(1):
        for name in options.only or [*COLUMNS, *folder.names("raw")]:
            results[name] = ablate(
                read_table(options.data, name).examples()
                if name in COLUMNS
                else folder.load("raw", name).splits()[0][0]
            )
    rows = []
    for part in dict.fromkeys(part for own in results.values() for part in own):
        names = [name for name, own in results.items() if part in own]
        rises, seconds = np.array([results[name][part] for name in names]).T
        most = f"{rises.max():.1%} ({names[rises.argmax()]})"
        rows.append(
            [
                part,
                len(names),
                (rises > 0.01).sum(),
                f"{rises.mean():.1%}",
                most,
                f"{seconds.sum():.0f}",
            ]
        )
    header = ["Left out", "Tables", "Rise over 1%", "Mean rise", "Largest rise", "CPU s"]
    print_table("Ablation", header, rows)


if __name__ == "__main__":
    main()
