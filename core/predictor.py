"""What every algorithm learns."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, Matrix
from core.features.base import FeatureMap
from core.frame import Frame
from core.posterior.base import Posterior
from core.state import Stored


class Part(NamedTuple):
    """Rows, in increasing order, whose posteriors have the same structure."""

    rows: Ints
    posterior: Posterior


class Weighing(NamedTuple):
    """The terms behind each predicted label's log P(answer) - log P(answer without the label)."""

    log_odds: Annotated[Floats, "predicted"]
    features: Annotated[Ints, "features"]
    """Those that were weighed."""
    of_features: Annotated[Floats, "predicted features"]
    of_labels: Annotated[Floats, "predicted labels"]
    baseline: Annotated[Floats, "predicted"] | None = None
    """What the terms leave of the log-odds; None unless they add up."""


class Predictor(Stored, ABC):
    """Turns rows into posteriors over label sets."""

    generative: ClassVar[bool] = False
    """Scores are log P(x, y)."""

    @abstractmethod
    def posteriors(self, values: Matrix) -> list[Part]:
        """Parts that hold each row of `values` (rows by features) once."""

    def posteriors_with(self, values: Matrix, frame: Frame | None) -> list[Part]:
        """Given also the typed rows that `values` encodes, which an expert may read."""
        return self.posteriors(values)

    @abstractmethod
    def log_odds(self, values: Matrix) -> Annotated[Floats, "rows labels"]:
        """A quick measure of how strongly each row speaks for each label on its own."""

    @property
    @abstractmethod
    def feature_map(self) -> FeatureMap:
        """How it reads a row: what maps to zero is unremarkable."""

    @abstractmethod
    def couplings(self) -> Annotated[Floats | csr_array, "labels labels"]:
        """What each label (a column) adds to the log-odds of one that reads it (a row)."""

    def weigh(self, row: Matrix, answer: Annotated[Bools, "labels"]) -> Weighing | None:
        """For one row; None unless the log-odds of the answer's labels are sums of terms."""
        return None

    @property
    def row_width(self) -> int:
        """Roughly how many numbers one row needs on its way to a posterior."""
        return 1

    @property
    def encodes_texts(self) -> bool:
        """Whether `posteriors_with` runs an encoder, at milliseconds for each text."""
        return False

    def describe(self) -> dict[str, Any]:
        """What was learned, as JSON. Under the key "order", integers are label numbers."""
        return {}


def whole(posterior: Posterior) -> list[Part]:
    return [Part(np.arange(posterior.n_rows), posterior)]
