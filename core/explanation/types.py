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


class Split(NamedTuple):
    """What an OR node asks: is a feature above `cut`, is it `category`, or is a label on?"""

    variable: Variable
    cut: np.float32 | None = None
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
