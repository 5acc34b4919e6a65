"""The record of one thing that was tried."""

from dataclasses import dataclass

from core.state import Stored


@dataclass(frozen=True)
class Candidate(Stored, kind="candidate"):
    name: str
    layer: str
    """Losses compare within a layer: experts score labels one by one, heads score whole sets."""
    settings: str
    log_loss: float | None
    """Per held-out row; None if some row's set was impossible."""
    chosen: bool
    share: float | None = None
