"""What an explanation is made of.

One quantity is explained, whatever the model: a predicted label's log-odds given the row and the
answer's other labels, which is log P(answer) - log P(answer without the label).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np

from core.arrays import Bools, Matrix

Kind = Literal["feature", "label"]
Method = Literal["additive", "withheld"]


class Variable(NamedTuple):
    kind: Kind
    number: int
    term: str | None = None
    """What of the feature: a word, a list's item, or a part of a date. None for all of it."""


class Split(NamedTuple):
    """An OR node's test: above `cut`, equal to `category`, or else a term or a label being on."""

    variable: Variable
    cut: np.float32 | np.float64 | None = None
    category: int | None = None


class Step(NamedTuple):
    split: Split
    holds: bool | None
    """None where the feature is missing."""


class Term(NamedTuple):
    variable: Variable
    weight: float


@dataclass(frozen=True)
class Reason:
    label: int
    log_odds: float
    in_favour: list[Term]
    against: list[Term]
    baseline: float | None
    remainder: float | None
    """The sum of the terms that are not listed. Like the baseline, None unless terms add up."""


@dataclass(frozen=True)
class Explanation:
    method: Method
    path: list[Step]
    reasons: list[Reason]


class Branching(ABC):
    """A predictor that sends each row down a tree of tests."""

    @abstractmethod
    def path(self, row: Matrix, answer: Annotated[Bools, "labels"]) -> list[Step]:
        """It ends at a leaf, or at a missing feature, beyond which the model takes both ways."""
