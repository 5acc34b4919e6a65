"""Judging models on rows that they have not seen, and the rows themselves."""

from core.evaluation.comparison import Difference
from core.evaluation.scoring import Baseline, Evaluation, evaluate, try_split

__all__ = ["Baseline", "Difference", "Evaluation", "evaluate", "try_split"]
