"""The estimate of a fit's memory beside its measured peak, on generated data of many shapes.

Each fit runs in a process of its own, on one thread. The exit code is 1 if any estimate is short.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

import app.services.tasks  # noqa: F401  (a worker holds these libraries too)
from benchmarks.output import print_platform, print_table
from benchmarks.service import peak_megabytes
from core import ALGORITHMS
from core.estimator import memory_needed
from core.examples import Examples
from core.frame import Frame, Texts, objects


class Shape(NamedTuple):
    kind: str
    rows: int
    features: int
    """For text, the words of the language."""
    labels: int
    filled: int = 0
    """The values or words in a row."""


SHAPES = {
    "tall": Shape("dense", 1_000_000, 10, 4),
    "broad": Shape("dense", 20_000, 1_000, 3),
    "square": Shape("dense", 500, 1_200, 4),
    "labels": Shape("dense", 10_000, 10, 300),
    "categories": Shape("categories", 60_000, 4, 3),
    "unknown": Shape("unknown", 200_000, 10, 6),
    "wide": Shape("sparse", 500, 1_000_000, 20, 100),
    "terms": Shape("sparse", 2_000, 30_000, 20, 100),
    "sparse": Shape("sparse", 50_000, 20_000, 5, 60),
    "text": Shape("text", 15_000, 30_000, 10, 40),
    "many labels": Shape("sparse", 10_000, 50_000, 5_000, 60),
}
QUICK = {"m2cc": {"order_iterations": 3}, "tree_mixture": {"iterations": 2}}
# One algorithm for each way of using memory, on the shapes that strain it.
FITS: list[tuple[str, dict[str, Any], list[str]]] = [
    ("br", {}, ["tall", "broad", "labels", "categories", "wide", "sparse", "text"]),
    ("pcc", {"calibrate": True}, ["broad", "sparse"]),
    ("pcc", {}, ["unknown"]),
    ("m2cc", {}, ["tall", "labels"]),
    ("ecc", {}, ["sparse"]),
    ("bcc", {}, ["tall", "broad", "wide", "sparse", "text"]),
    ("cc", {"base": "tan"}, ["square", "text"]),
    ("rcnet", {}, ["tall", "broad", "labels", "categories", "wide", "sparse", "text"]),
    ("chow_liu", {}, ["broad", "text"]),
    ("cnet", {"max_depth": 1}, ["square"]),
    ("tree_mixture", {}, ["tall", "square"]),
    ("auto", {}, list(SHAPES)),
]


def generated(shape: Shape) -> Examples:
    random, (kind, rows, features, n_labels, filled) = np.random.default_rng(0), shape
    topics = random.integers(n_labels, size=(rows, 2))
    places = np.arange(rows).repeat(2), topics.ravel()
    targets = csr_array((np.ones(2 * rows), places), (rows, n_labels)) > 0
    if kind in ("sparse", "text"):
        # A few words of each row go with its labels, and the rest follow Zipf's law.
        words = (features ** random.random((rows, filled))).astype(np.int32) - 1
        words[:, :6] = (
            3 * topics.repeat(3, axis=1) + random.integers(9, size=(rows, 6))
        ) % features
        if kind == "text":
            texts = Texts(objects(" ".join(f"{7919 * w:x}" for w in row.tolist()) for row in words))
            frame = Frame(np.zeros((rows, 1), np.float32), {0: texts})
            return Examples(frame.values, targets, typed=frame.typed)
        cells = np.ones(words.size, np.float32), (np.arange(rows).repeat(filled), words.ravel())
        return Examples(csr_array(cells, (rows, features)), targets)
    values = random.standard_normal((rows, features), np.float32)
    values[np.arange(rows), topics[:, 0] % features] += 2
    if kind == "categories":
        return Examples((values * 40 % 250).round(), targets.toarray(), tuple(range(features)))
    known = random.random((rows, n_labels)) < 0.9 if kind == "unknown" else None
    return Examples(values, targets.toarray() & (True if known is None else known), known=known)


def measure(algorithm: str, params: dict[str, Any], shape: str) -> tuple[float, float, float]:
    """The estimate and the peak, in megabytes, and the CPU seconds."""
    examples = generated(SHAPES[shape])
    estimator = ALGORITHMS[algorithm](**QUICK.get(algorithm, {}), **params)
    estimate = memory_needed(estimator, examples) / 1e6
    start = time.process_time()
    with threadpool_limits(1):
        estimator.fit_examples(examples).to_state()
    return estimate, peak_megabytes(os.getpid()), time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="ALGORITHM", help="just these algorithms")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    options, rows = parser.parse_args(), []
    print_platform()
    for algorithm, params, shapes in FITS:
        if options.only and algorithm not in options.only:
            continue
        for shape in (shape for shape in shapes if shape in options.shapes):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                estimate, peak, seconds = pool.submit(measure, algorithm, params, shape).result()
            name = " ".join([algorithm, *(f"{key}={value}" for key, value in params.items())])
            ratio = round(estimate / peak, 2)
            rows.append([name, shape, round(estimate), round(peak), ratio, round(seconds, 1)])
            print(*rows[-1], file=sys.stderr)
    print_table(
        "Memory", ["Algorithm", "Shape", "Estimate, MB", "Peak, MB", "Ratio", "CPU s"], rows
    )
    sys.exit(any(estimate < peak for _, _, estimate, peak, *_ in rows))


if __name__ == "__main__":
    main()
