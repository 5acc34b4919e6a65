"""Paired intervals for how much one model's scores exceed another's on the same rows."""

from dataclasses import astuple, fields
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import stdtrit

from core.arrays import Floats, Ints
from core.errors import CoreError
from core.metrics import Scores, Tally

_BUCKETS = 60
_LEVEL = 0.95


class Difference(NamedTuple):
    """The model's score less the baseline's."""

    score: str
    difference: float
    low: float
    high: float


def compare(
    model: Tally, baseline: Tally, clusters: Annotated[Ints, "rows"], weights: Floats | None
) -> tuple[Difference, ...]:
    """The delete-a-group jackknife, for each score that both models have.

    Clusters of rows are dealt into B buckets, and d_b is the difference without bucket b:
    half width = t(B - 1) * sqrt((B - 1) * variance(d_b))
    """
    n_clusters = int(clusters.max()) + 1
    if n_clusters < 2:
        raise CoreError("A comparison needs at least two different rows, of different groups.")
    count = min(_BUCKETS, n_clusters)
    buckets = np.random.default_rng(0).permutation(n_clusters)[clusters] % count
    weights = np.ones(len(clusters)) if weights is None else weights

    def differences(own: Floats) -> Floats:
        ours, theirs = (np.array(astuple(t.scores(own)), float) for t in (model, baseline))
        result: Floats = ours - theirs
        return result

    whole = differences(weights)
    partial = np.array([differences(weights * (buckets != bucket)) for bucket in range(count)])
    partial = np.where(np.isnan(partial), whole, partial)
    reach = stdtrit(count - 1, (1 + _LEVEL) / 2) * np.sqrt((count - 1) * partial.var(axis=0))
    lines = zip(fields(Scores), whole.tolist(), reach.tolist(), strict=True)
    return tuple(Difference(f.name, d, d - r, d + r) for f, d, r in lines if not np.isnan(d))
