"""What can be asked about a batch of rows, and what comes back."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import numpy as np

from core.arrays import Bools, Floats, Ints, Signs
from core.errors import CoreError

SetObjective = Literal["exact_match", "hamming", "jaccard", "f1"]
"""A score of one row, whose best set follows from that row's posterior."""
Objective = Literal[SetObjective, "micro_f1", "macro_f1"]
"""The last two pool many rows, so they need thresholds that were fitted on held-out rows."""

OBJECTIVES: tuple[Objective, ...] = get_args(SetObjective)
ALL_OBJECTIVES: tuple[Objective, ...] = get_args(Objective)
MAX_TOP_K = 1000


@dataclass(frozen=True, kw_only=True)
class Query:
    objective: Objective = "exact_match"
    top_k: int = 1
    marginals: bool = False
    allow_empty: bool | None = None
    """None leaves it to the model: whether any training row had no label."""
    known: Annotated[Signs, "rows labels"] | None = None
    """1 confirms a label, -1 rejects it, 0 leaves it open."""
    thresholds: Annotated[Floats, "labels"] | None = None
    """Answer with the labels whose marginals reach these, and not by the objective."""
    top_labels: int | None = None
    """How many of the most probable single labels to rank."""
    accept: float | None = None
    """The share of accepted rows that must have exactly the right set."""
    coverage: float | None = None
    """The share of rows whose true set must lie between `sure` and `sure | possible`."""
    precision: float | None = None
    """The share of all `applied` labels that must be right."""

    def __post_init__(self) -> None:
        if self.objective not in ALL_OBJECTIVES:
            raise CoreError(f"objective must be one of {', '.join(ALL_OBJECTIVES)}.")
        if not 1 <= self.top_k <= MAX_TOP_K:
            raise CoreError(f"top_k must be between 1 and {MAX_TOP_K:,}.")
        if self.top_labels is not None and self.top_labels < 1:
            raise CoreError("top_labels must be at least 1.")
        for name, share in self.guarantees.items():
            if not 0 < share < 1:
                raise CoreError(f"{name} must be above 0 and below 1.")
        if self.thresholds is not None:
            if not ((self.thresholds >= 0) & (self.thresholds <= 1)).all():
                raise CoreError("thresholds must be between 0 and 1.")
            if self.objective in ("f1", "jaccard"):
                raise CoreError(f"Give thresholds or the objective {self.objective}, not both.")

    @property
    def guarantees(self) -> dict[str, float]:
        """The level of each that is asked for."""
        levels = {"accept": self.accept, "coverage": self.coverage, "precision": self.precision}
        return {name: level for name, level in levels.items() if level is not None}

    @property
    def is_by_label(self) -> bool:
        """Whether the answer compares each label's marginal with a threshold."""
        return self.objective == "hamming" or self.thresholds is not None

    @property
    def needs_marginals(self) -> bool:
        return self.is_by_label or self.marginals or self.top_labels is not None


@dataclass(kw_only=True)
class Answers:
    """One entry for each row. An optional field is None for all rows or for none.

    The optional fields are filled in place, as copies would slow a one-row request by a twentieth.
    """

    sets: Annotated[Bools, "rows labels"]
    log_probability: Annotated[Floats, "rows"]
    exact: Annotated[Bools, "rows"]
    """The answer is proven optimal under the model."""
    probability_estimated: Annotated[Bools, "rows"]
    """The probabilities of the answer and its alternatives come from sampling."""
    log_joint: Annotated[Floats, "rows"] | None = None
    alternatives: Annotated[Bools, "rows alternatives labels"] | None = None
    alternative_log_probabilities: Annotated[Floats, "rows alternatives"] | None = None
    """-inf where a row has no further alternative."""
    marginals: Annotated[Floats, "rows labels"] | None = None
    marginals_estimated: Annotated[Bools, "rows"] | None = None
    """Given with `marginals` or `ranked`."""
    confidence: Annotated[Floats, "rows"] | None = None
    """None without calibration; NaN with too few rows, or for a query that it does not cover."""
    ranked: Annotated[Ints, "rows ranks"] | None = None
    """The labels with the highest marginals, best first."""
    ranked_probabilities: Annotated[Floats, "rows ranks"] | None = None
    accepted: Annotated[Bools, "rows"] | None = None
    sure: Annotated[Bools, "rows labels"] | None = None
    possible: Annotated[Bools, "rows labels"] | None = None
    """Disjoint from `sure`."""
    applied: Annotated[Bools, "rows labels"] | None = None
    unfamiliar: Annotated[Bools, "rows"] | None = None
    unfamiliar_features: Annotated[Ints, "rows causes"] | None = None
    """The features that make a row unfamiliar, padded with -1."""

    def __len__(self) -> int:
        return len(self.sets)

    def __getitem__(self, rows: slice) -> "Answers":
        return Answers(**{name: array[rows] for name, array in self._arrays().items()})

    @staticmethod
    def gather(parts: list[tuple[Ints, "Answers"]]) -> "Answers":
        """Put answers for disjoint, increasing row numbers back in row order."""
        if len(parts) == 1:
            return parts[0][1]
        order = np.concatenate([rows for rows, _ in parts]).argsort()
        columns = [answers._arrays() for _, answers in parts]
        return Answers(**{n: np.concatenate([c[n] for c in columns])[order] for n in columns[0]})

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if array is not None}
