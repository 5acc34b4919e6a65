"""Taking turns, and stating a result as a ratio."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.data import DataFolder
from core.arrays import Floats


class Plan(NamedTuple):
    folder: DataFolder
    repeats: int
    seconds: float
    """Of one turn over HTTP."""
    beside: str | None
    """The `labelset` command of another installation."""


class Finding(NamedTuple):
    work: str
    beside: str
    result: str


def ratio(work: str, beside: str, value: float, unit: str) -> Finding:
    return Finding(work, beside, f"{value:.{2 if value < 2 else 1}f} times {unit}")


def in_turns(repeats: int, *measures: Callable[[], ArrayLike]) -> Floats:
    """The median of each measure. A busy moment then falls on all of them alike."""
    return np.median([[measure() for measure in measures] for _ in range(repeats)], axis=0)


def timed(work: Callable[..., object], *arguments: object) -> Callable[[], float]:
    def measure() -> float:
        start = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - start

    return measure
