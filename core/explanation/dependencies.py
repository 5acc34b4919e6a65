"""How strongly a model ties each pair of labels, beyond what the features account for."""

from typing import Annotated

from scipy.sparse import csr_array

from core.predictor import Predictor


def dependencies(predictor: Predictor) -> Annotated[csr_array, "labels labels"]:
    """Symmetric: what one label of a pair adds to the log-odds of the one that reads it."""
    one_way = csr_array(predictor.couplings())
    return csr_array(one_way + one_way.T)
