"""What a model's answers are worth, measured on rows that it has not seen."""

from core.calibration.unseen import Unseen

__all__ = ["Unseen"]
