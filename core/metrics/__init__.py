"""How well answers match the true labels."""

from core.metrics.scores import LabelCounts, Scores, exact_match, hamming_score
from core.metrics.tally import Tally

__all__ = ["LabelCounts", "Scores", "Tally", "exact_match", "hamming_score"]
