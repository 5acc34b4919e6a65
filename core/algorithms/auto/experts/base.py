"""What a family of experts is given, and what it gives back. docs/auto.md has an example."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Annotated, Any, NamedTuple

import numpy as np

from core.algorithms.auto.plan import Plan
from core.arrays import Bools, Floats, Floats32, Ints, Matrix, sigmoid
from core.examples import Examples, Size
from core.features.base import FeatureMap, Mapped
from core.folds import Split
from core.frame import Frame
from core.monitor import SILENT, Monitor
from core.state import Stored

_SOFTENING = 0.02
_RARE_BELOW = 10


@dataclass(frozen=True)
class Problem:
    examples: Examples
    """Encoded, with the typed rows as their `source`, the labels' names and any unlabelled rows."""
    plan: Plan
    features: FeatureMap
    matrix: Annotated[Matrix, "rows width"]
    """The scaled features."""
    members: Annotated[Bools, "rows sets"]
    """Which rows have each of the commonest sets, for an expert that scores those too."""
    few_splits: Sequence[Split]
    """For experts that keep a model from each split."""
    splits: Sequence[Split]
    many_splits: Sequence[Split]
    """For experts to which a further split costs little."""
    seed: int
    monitor: Monitor = SILENT
    """For a costly trial's progress and checkpoints. Others run on threads, and must not use it."""
    _bearings: dict[bytes, "Bearing"] = field(default_factory=dict, init=False, repr=False)

    @property
    def scaling(self) -> str:
        return "weighted terms" if self.features.is_sparse else "standard scores"

    @property
    def labels(self) -> Annotated[Bools, "rows labels"]:
        return self.examples.labels

    @cached_property
    def tested(self) -> Ints:
        """The rows that all three kinds of split hold out. An expert may score only some."""
        kinds = self.few_splits, self.splits, self.many_splits
        none = np.empty(0, np.int64)
        return reduce(np.intersect1d, (np.hstack([none, *(s.test for s in own)]) for own in kinds))

    @cached_property
    def weights(self) -> Annotated[Floats32, "rows labels"]:
        """What each cell counts for; 0 where the label is unknown."""
        weights = self.examples.case_weights
        shared = np.float32(1) if weights is None else weights.astype(np.float32)
        return np.broadcast_to(shared, self.labels.shape)

    def rates(self, rows: Ints | slice = slice(None)) -> Annotated[Floats32, "labels"]:
        """How often each label is on, kept clear of 0 and 1."""
        weights = self.weights[rows]
        rates: Floats32 = ((weights * self.labels[rows]).sum(axis=0) + 0.5) / (
            weights.sum(axis=0) + 1
        )
        return rates

    def centred(self, rows: Ints | slice = slice(None)) -> Annotated[Floats32, "rows labels"]:
        """The labels less their rates; 0 where they are unknown."""
        centred: Floats32 = (self.labels[rows] - self.rates(rows)) * (self.weights[rows] > 0)
        return centred

    @property
    def suits_trees(self) -> bool:
        """Among terms and vectors alone, they find nothing that the other experts miss."""
        return not self.examples.blocks or self.examples.blocks[0].start > 0

    def relevant_columns(self, count: int) -> list[Ints]:
        """For each of the few splits, or they would fit its held-out labels by chance."""
        if self.matrix.shape[1] <= count:
            return [np.arange(self.matrix.shape[1])] * len(self.few_splits)
        return [self.bearing(rows).most_relevant(count) for rows, _ in self.few_splits]

    def bearing(self, rows: Ints) -> "Bearing":
        """Kept, as most experts ask about the same rows, and again in the race's second round."""
        if (key := rows.tobytes()) not in self._bearings:
            columns = Correlations(self.matrix[rows])
            relevance = columns.overall(self.centred(rows))
            moments = (own / np.float32(len(rows)) for own in (columns.squares, columns.scatter))
            self._bearings[key] = Bearing(relevance, *moments)
        return self._bearings[key]

    def untested(self, width: int | None = None) -> Floats:
        """Room for held-out scores, in which a row that no split tests stays NaN."""
        return np.full((len(self.labels), width or self.labels.shape[1]), np.nan)

    def without_fold_bias(self, scores: Floats, splits: Sequence[Split]) -> Floats:
        """Held-out scores, less each fold's offset on the rare labels. In place.

        A fold that holds a rare label's rows out trains on fewer of them, which shifts all of its
        scores for that label. Stacking would read the held-out labels back from that shift.

        offset = (fold's mean - mean) * max(0, 1 - variance within folds / variance between them)
        """
        counts = np.minimum(
            self.labels.sum(axis=0), (~self.labels & (self.weights > 0)).sum(axis=0)
        )
        rare, sizes = np.flatnonzero(counts < _RARE_BELOW), np.array([len(s.test) for s in splits])
        if not 1 < len(splits) < sizes.sum() or self.examples.times is not None:
            return scores
        cells = [np.ix_(split.test, rare) for split in splits]
        means = np.array([scores[own].mean(axis=0) for own in cells])
        offsets = means - sizes @ means / sizes.sum()
        within = sizes @ [scores[own].var(axis=0) for own in cells] / (sizes - 1).sum()
        between = sizes @ offsets**2 / (len(splits) - 1)
        offsets *= np.maximum(1 - within / (between + 1e-30), 0)
        for own, offset in zip(cells, offsets, strict=True):
            scores[own] -= offset
        return scores


class ExpertScores(NamedTuple):
    logits: Annotated[Floats, "rows labels"]
    shares: Annotated[Floats, "rows labels"]
    """Probabilities, or estimates of them that may stray outside 0 to 1."""
    affinities: Annotated[Floats | Floats32, "rows sets"] | None = None
    """The same for each of the commonest sets."""

    def take(self, rows: Ints | slice) -> "ExpertScores":
        affinities = None if self.affinities is None else self.affinities[rows]
        return ExpertScores(self.logits[rows], self.shares[rows], affinities)


class Batch(NamedTuple):
    """The rows to score, in three forms."""

    values: Matrix
    """Encoded."""
    mapped: Mapped
    """Encoded and scaled, like `Problem.matrix`."""
    frame: Frame | None = None
    """Typed, with their texts. None in a probe of single columns, where any constant will do."""


class Expert(Stored, ABC):
    @abstractmethod
    def predict(self, batch: Batch) -> ExpertScores: ...

    @property
    def encodes_texts(self) -> bool:
        return False

    def fits(self, width: int, n_sets: int) -> bool:
        """Whether it reads that many mapped features and, if it scores sets, scores that many."""
        return True


class Trained(NamedTuple):
    expert: Expert
    held_out: ExpertScores
    """Of each training row, from a fit without that row. NaN for a row that was not tested."""
    settings: dict[str, Any]
    is_complete: bool = False
    """A larger budget would change nothing."""
    sole_labels: Annotated[Bools, "labels"] | None = None
    """Those that it knows without an example. It alone scores them, even if it is not kept.
    An expert that gives this, even with no label on, is favoured while the rows are few."""

    def in_words(self) -> str:
        return ", ".join(
            value if isinstance(value, str) else f"{name} {value:.4g}"
            for name, value in self.settings.items()
        )


class Trial(NamedTuple):
    """One expert to be trained."""

    name: str
    train: Callable[[float], Trained]
    """With this share of its budget."""
    within: float | None = None
    """In a race, it gets its whole budget if its loss comes this close to the best. If None, it
    has no budget, and is trained once."""
    is_costly: bool = False
    """It runs once, alone and last, on the thread that may use `Problem.monitor`."""


class Family(ABC):
    """A kind of expert that `auto` may try."""

    def suits(self, size: Size, plan: Plan) -> bool:
        return True

    @abstractmethod
    def memory(self, size: Size, plan: Plan) -> int:
        """At least the peak bytes of its trials. `size` is of the rows that the plan uses."""

    @abstractmethod
    def trials(self, problem: Problem) -> list[Trial]: ...


def scores_from_logits(logits: Floats) -> ExpertScores:
    return ExpertScores(logits, sigmoid(logits))


def scores_from_shares(shares: Floats, affinities: Floats | Floats32 | None = None) -> ExpertScores:
    bounded = np.minimum(np.maximum(shares, 0), 1) + _SOFTENING
    return ExpertScores(np.log(bounded / (1 + 2 * _SOFTENING - bounded)), shares, affinities)


# How much each column bears on the labels.

_ROUNDING = 1e-4


class Correlations:
    """Of some rows' columns with any labels of those rows."""

    def __init__(self, matrix: Matrix, is_seen: Bools | None = None) -> None:
        """The centred labels of a row that is not seen must be 0."""
        ones = np.ones(matrix.shape[0], np.float32) * (True if is_seen is None else is_seen)
        self._matrix = matrix
        self.squares: Floats32 = ones @ matrix**2
        self.scatter: Floats32 = np.maximum(self.squares - (ones @ matrix) ** 2 / ones.sum(), 0)
        # A constant column says nothing, but rounding would leave it a huge ratio.
        is_constant = self.scatter <= _ROUNDING * self.squares
        self._divisor = np.where(is_constant, np.float32(np.inf), self.scatter)

    def __call__(
        self, centred: Annotated[Floats32, "rows labels"]
    ) -> Annotated[Floats32, "columns labels"]:
        result: Floats32 = self._matrix.T @ centred
        result /= np.sqrt(self._divisor)[:, None]
        result /= np.sqrt((centred**2).sum(axis=0) + 1e-6)
        return result

    def overall(
        self, centred: Annotated[Floats32, "rows labels"]
    ) -> Annotated[Floats32, "columns"]:
        """The share of the labels' total variance that each column explains."""
        covariances = self._matrix.T @ centred
        explained: Floats32 = np.einsum("ij,ij->i", covariances, covariances) / self._divisor
        return explained / np.float32((centred**2).sum() + 1e-6) + np.float32(1e-9)


def prior_variances(
    correlations: Annotated[Floats32, "columns labels"], n_rows: int, focus: float
) -> Annotated[Floats32, "columns labels"]:
    """Of linear weights: (|correlation| + 1 / sqrt(rows)) ^ focus, scaled to a mean of 1."""
    variances = np.abs(correlations)
    variances += n_rows**-0.5
    variances **= focus
    variances /= variances.mean(axis=0)
    return variances


class Bearing(NamedTuple):
    """Of each column, in some rows."""

    relevance: Annotated[Floats32, "columns"]
    mean_squares: Annotated[Floats32, "columns"]
    variances: Annotated[Floats32, "columns"]

    def most_relevant(self, count: int) -> Ints:
        """In ascending order."""
        return np.sort(np.argsort(-self.relevance, kind="stable")[:count])
