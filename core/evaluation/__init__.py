"""Judging models on rows that they have not seen, and the rows themselves."""

from core.evaluation.data_drift import Drift, drift
from core.evaluation.label_errors import Suspects, audit
from core.evaluation.leakage import Leak, leaks
from core.evaluation.scoring import Baseline, Difference, Evaluation, evaluate, try_split

__all__ = [
    "Baseline",
    "Difference",
    "Drift",
    "Evaluation",
    "Leak",
    "Suspects",
    "audit",
    "drift",
    "evaluate",
    "leaks",
    "try_split",
]
