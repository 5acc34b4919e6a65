"""What a rule, an objective or `top_k` costs, as a multiple of a plain answer. Generated rows."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from benchmarks.output import print_platform, print_table
from core import ALGORITHMS, Query
from core.examples import Examples
from core.query.rules import Rules

ROWS, ASKED = 1_000, 100


def topics(n_labels: int, is_sparse: bool) -> Examples:
    """About three labels a row, each of which brings its own terms or shifts the numbers."""
    random = np.random.default_rng(0)
    rates = 1 / np.arange(5, n_labels + 5)
    labels = random.random((ROWS + ASKED, n_labels)) < 3 * rates / rates.sum()
    if is_sparse:
        terms = labels @ (0.5 * (random.random((n_labels, 3_000)) < 0.003))
        return Examples.checked(csr_array(random.poisson(0.005 + terms)), labels)
    values = labels @ random.normal(size=(n_labels, 40))
    return Examples.checked(values + random.normal(size=values.shape), labels)


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def cost_of_a_rule(is_sparse: bool) -> list[str]:
    seen, unseen = topics(400, is_sparse).split(np.arange(ROWS + ASKED) >= ROWS)
    fits, answers = [], []
    for rules in (None, Rules(400, implies=((150, 250),))):
        start = time.process_time()
        model = ALGORITHMS["auto"](effort="fast").fit_examples(seen, rules)
        fits.append(time.process_time() - start)
        answers.append(min(seconds(partial(model.answer, unseen.frame)) for _ in range(3)))
    return [f"{ruled / plain:.1f}" for plain, ruled in (fits, answers)]


def cost_of_queries() -> list[list[str]]:
    seen, unseen = topics(90, True).split(np.arange(ROWS + ASKED) >= ROWS)
    ask = partial(ALGORITHMS["auto"](effort="fast").fit_examples(seen).answer, unseen.frame)
    plain = min(seconds(ask) for _ in range(5))
    queries = [{"objective": "hamming"}, {"objective": "f1"}, {"objective": "jaccard"}]
    queries += [{"top_k": 10}, {"top_k": 1_000}]
    times = [seconds(partial(ask, Query(**query))) for query in queries]
    return [
        [str(query), f"{1e3 * own / ASKED:.2f}", f"{own / plain:.0f}"]
        for query, own in zip(queries, times, strict=True)
    ]


def main() -> None:
    print_platform()
    with threadpool_limits(1):
        print_table("At 90 labels", ["Query", "CPU ms a row", "Plain answers"], cost_of_queries())
        rows = [["Terms", *cost_of_a_rule(True)], ["Numbers", *cost_of_a_rule(False)]]
        print_table("One implication among 400 labels", ["Rows of", "Fit", "Prediction"], rows)


if __name__ == "__main__":
    main()
