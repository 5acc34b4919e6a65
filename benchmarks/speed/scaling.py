"""A fit on ten times the generated rows, each in a fresh process so that its peak is its own."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.output import print_table
from benchmarks.service import peak_megabytes
from benchmarks.speed.timing import Finding, Plan, ratio
from core import ALGORITHMS
from core.arrays import blocks

FEATURES, LABELS, ROWS = 100, 20, 1_000_000


def fit_generated(algorithm: str, rows: int) -> tuple[float, float]:
    """Seconds, and the peak megabytes above the idle process, the data included."""
    idle = psutil.Process().memory_info().rss / 1e6
    random = np.random.default_rng(0)
    to_values, to_labels = (random.normal(size=(10, width)) for width in (FEATURES, LABELS))
    values, labels = np.empty((rows, FEATURES), np.float32), np.empty((rows, LABELS), bool)
    for block in blocks(rows, FEATURES):
        causes = random.normal(size=(block.stop - block.start, 10))
        values[block] = causes @ to_values + 3 * random.normal(size=values[block].shape)
        labels[block] = causes @ to_labels + random.logistic(size=labels[block].shape) > 3
    with threadpool_limits(1):
        start = time.perf_counter()
        ALGORITHMS[algorithm]().fit(values, labels)
        return time.perf_counter() - start, peak_megabytes(os.getpid()) - idle


def scaling(plan: Plan) -> Iterator[Finding]:
    sizes, measured = (ROWS // 10, ROWS), {}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for algorithm in ("rcnet", "pcc"):
            runs = [
                [pool.submit(fit_generated, algorithm, rows).result() for rows in sizes]
                for _ in range(min(plan.repeats, 3))
            ]
            measured[algorithm] = np.median(runs, axis=0)
    rows = [
        [f"`{algorithm}`", f"{size:,}", f"{seconds:.2f}", f"{megabytes:.0f}"]
        for algorithm, pair in measured.items()
        for size, (seconds, megabytes) in zip(sizes, pair, strict=True)
    ]
    print_table("Fits on generated rows", ["Algorithm", "Rows", "Seconds", "Peak MB"], rows)
    for algorithm, (small, large) in measured.items():
        work = f"`{algorithm}` fit on {ROWS:,} rows"
        yield ratio(work, "A tenth of the rows", large[0] / small[0], "as long")
        yield ratio(work, "A tenth of the rows", large[1] / small[1], "the memory")
        yield ratio(work, "The data as float32", large[1] / (ROWS * FEATURES * 4e-6), "the memory")
