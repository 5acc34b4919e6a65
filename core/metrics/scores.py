"""The scores that are reported, and those that compare one set with another."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats, Ints
from core.state import Stored

Rows = Annotated[Bools, "rows labels"]


@dataclass(frozen=True)
class Scores(Stored, kind="scores"):
    exact_match: float
    hamming: float
    jaccard: float
    f1: float
    micro_f1: float
    macro_f1: float
    log_loss: float | None = None
    """The mean of -ln P(true set); None if that is infinite or known only through samples."""
    roc_auc: float | None = None
    """The mean over the labels that are on in some row and off in another; None if none is."""
    average_precision: float | None = None
    """The mean over the labels that are on in some row."""
    precision_at_1: float | None = None
    precision_at_3: float | None = None
    precision_at_5: float | None = None


@dataclass(frozen=True)
class LabelCounts(Stored, kind="label_counts"):
    """A ratio with nothing to count is 0, as in scikit-learn, so an unused label earns nothing."""

    hits: Annotated[Ints, "labels"]
    support: Annotated[Ints, "labels"]
    predicted: Annotated[Ints, "labels"]

    def first(self, n_labels: int) -> "LabelCounts":
        return LabelCounts(self.hits[:n_labels], self.support[:n_labels], self.predicted[:n_labels])

    @property
    def precision(self) -> Floats:
        return ratio(self.hits, self.predicted)

    @property
    def recall(self) -> Floats:
        return ratio(self.hits, self.support)

    @property
    def f1(self) -> Floats:
        return ratio(2 * self.hits, self.support + self.predicted)


def exact_match(truth: Rows, predicted: Rows) -> float:
    return float((truth == predicted).all(axis=1).mean())


def hamming_score(truth: Rows, predicted: Rows) -> float:
    return float((truth == predicted).mean())


def ratio(part: Ints | Floats, total: Ints | Floats, if_none: float = 0) -> Floats:
    return np.where(total > 0, part / np.where(total > 0, total, 1), if_none)
