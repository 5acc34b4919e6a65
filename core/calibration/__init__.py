"""What a model's answers are worth, measured on rows that it has not seen."""

from core.calibration.recording import Unseen

__all__ = ["Unseen"]
