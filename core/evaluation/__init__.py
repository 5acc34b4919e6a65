"""Judging models on rows that they have not seen, and the rows themselves."""

from core.evaluation.comparison import Difference
from core.evaluation.leakage import Leak, leaks
from core.evaluation.scoring import Baseline, Evaluation, evaluate, try_split
from core.evaluation.shifts import Drift, drift
from core.evaluation.suspects import Suspects, audit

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
