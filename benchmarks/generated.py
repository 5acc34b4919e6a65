"""Large generated tables, each with another kind of structure."""

from collections.abc import Callable

import numpy as np

from core.arrays import Bools, Floats
from core.examples import Examples

FEATURES, LABELS = 20, 8


def products(random: np.random.Generator, rows: int) -> Examples:
    """Smooth interactions: a product, a wave, and a slope that another feature switches on."""
    x = random.normal(size=(rows, FEATURES))
    a, b, c, d, e = (x[:, n : n + LABELS] for n in range(5))
    return _examples(x, a * b + np.sin(2 * c) + (d > 0.5) * e + _noise(random, rows) > 0.8)


def rules(random: np.random.Generator, rows: int) -> Examples:
    """Sharp thresholds on skewed amounts and on a category, which is what trees are made for."""
    x = random.lognormal(size=(rows, FEATURES))
    x[:, -1] = random.integers(30, size=rows)
    a, b, c, d = (x[:, n : n + LABELS] for n in (0, 2, 5, 9))
    is_listed = (x[:, -1:] + np.arange(LABELS)) % 5 == 0
    is_on = (a > 2) & (b < 1) | is_listed & (c > 0.8) | (d > 1.1) & (d < 1.4) & (a < 1)
    return _examples(x, is_on ^ (random.random(is_on.shape) < 0.03), categorical=[FEATURES - 1])


def clusters(random: np.random.Generator, rows: int) -> Examples:
    """Overlapping groups of rows, each with its own habits of labelling; a tenth of cells blank."""
    centres, habits = random.normal(size=(200, FEATURES)), 3 * random.normal(size=(200, LABELS))
    group = random.integers(len(centres), size=rows)
    x = centres[group] + random.normal(size=(rows, FEATURES))
    labels = habits[group] + x[:, :LABELS] + _noise(random, rows) > 1
    return _examples(np.where(random.random(x.shape) < 0.1, np.nan, x), labels)


TABLES: dict[str, Callable[[np.random.Generator, int], Examples]] = {
    table.__name__: table for table in (products, rules, clusters)
}


def _noise(random: np.random.Generator, rows: int) -> Floats:
    return 0.3 * random.logistic(size=(rows, LABELS))


def _examples(x: Floats, labels: Bools, categorical: list[int] | None = None) -> Examples:
    return Examples.checked(x, labels, categorical or ())
