"""Every algorithm by name. The service's choices and the contract tests follow from this."""

from core.algorithms.auto.estimator import Auto
from core.algorithms.chains.estimators import (
    M2CC,
    MCC,
    BayesianChain,
    BinaryRelevance,
    ChainEnsemble,
    ClassifierChain,
    ConditionalDependencyNetwork,
    ProbabilisticChain,
)
from core.algorithms.cutset.estimators import ChowLiuTree, CNet, RCNet, TreeMixture
from core.estimator import Estimator

ALGORITHMS: dict[str, type[Estimator]] = {
    "auto": Auto,
    "rcnet": RCNet,
    "cnet": CNet,
    "chow_liu": ChowLiuTree,
    "tree_mixture": TreeMixture,
    "br": BinaryRelevance,
    "cc": ClassifierChain,
    "pcc": ProbabilisticChain,
    "ecc": ChainEnsemble,
    "cdn": ConditionalDependencyNetwork,
    "bcc": BayesianChain,
    "mcc": MCC,
    "m2cc": M2CC,
}

DEFAULT_ALGORITHM = "auto"
