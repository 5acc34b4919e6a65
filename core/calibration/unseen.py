"""Posteriors for labelled rows, from a fit that did not see them."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from core.arrays import Floats, Ints
from core.predictor import Part


class Unseen(NamedTuple):
    """Both functions take a slice of `rows`, which may have a step, and are called only at need."""

    rows: Ints
    posteriors: Callable[[slice], list[Part]]
    """The parts number their rows within the slice."""
    marginals: Callable[[slice], Annotated[Floats, "rows labels"]] | None = None
    """Cheap, calibrated estimates of the marginals, which let thresholds learn from more rows."""
