"""How strongly a model ties each pair of labels, beyond what the features account for."""

from typing import Annotated

from core.arrays import Floats
from core.predictor import Predictor


def dependencies(predictor: Predictor) -> Annotated[Floats, "labels labels"]:
    """Symmetric: what one label of a pair adds to the log-odds of the one that reads it."""
    one_way = predictor.couplings()
    return one_way + one_way.T
