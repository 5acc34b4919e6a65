"""Guarantees from held-out rows: `accept`, `precision` and `coverage`."""

from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, log
from typing import Annotated, NamedTuple

import numpy as np
import scipy
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints
from core.calibration.confidence import LOWEST_LOG, Calibration
from core.errors import CoreError
from core.query.types import Objective
from core.state import Stored, require

LEVELS = (0.999, 0.998, 0.995, *(percent / 100 for percent in range(99, 0, -1)))
"""The round ones, from the highest."""
OUT_OF_REACH = 2.0
"""The conformal score of a row with a label that the model does not have."""

_RISK = 0.1
"""The chance, over the draw of the held-out rows, that the promise is broken."""
# Where the tests start, in multiples of a first count, and each start's share of the risk.
_SPREAD = {1: 0.25, 3: 0.25, 9: 0.25, 27: 0.25}
_FOCUSED = {1: 0.8, 3: 0.1, 9: 0.1}
_CLOSE_CALL = 3.0
"""A test that should pass by more standard deviations has many rows, or an overconfident model."""
_GROWTH = 1.02
_OUTLIERS, _OUTLIERS_FROM = 2, 50
"""From so many rows, no cutoff reaches the least sure few, which can lie far below the rest."""
_CACHED_LEVELS = 256


def rows_needed(level: float, risk: float = _RISK) -> int:
    """The fewest that can guarantee the level, which they do only if all are right."""
    return ceil(log(risk) / log(level))


@dataclass(frozen=True)
class _BinomialTests:
    """Learn then Test (Angelopoulos et al., 2021), over ever lower cutoffs.

    Each cutoff is a hypothesis, "the answers above it are right less often than the level", with
    p = P(Binomial(trials, 1 - level) <= errors). Only a rejected one is ever used.
    """

    trials: Annotated[Floats, "cutoffs"]
    errors: Annotated[Floats, "cutoffs"]
    expected_errors: Annotated[Floats, "cutoffs"]
    """By the model's own probabilities. They read no label, so they may plan the tests."""
    _lowest: dict[float, int | None] = field(default_factory=dict)

    def lowest(self, level: float) -> int | None:
        """The place of the lowest cutoff that is guaranteed; None if none is."""
        if level in self._lowest:
            return self._lowest[level]
        place = self._fallback_procedure(level)
        if len(self._lowest) < _CACHED_LEVELS:
            self._lowest[level] = place
        return place

    @cached_property
    def best_level(self) -> float | None:
        return next((level for level in LEVELS if self.lowest(level) is not None), None)

    def _fallback_procedure(self, level: float) -> int | None:
        """A test that passes hands its risk to the next; one that fails loses it (Wiens, 2003)."""
        if not len(self.trials) or level ** self.trials.max() > _RISK:
            return None
        places, stakes = self._plan(level)
        right, wrong = (self.trials - self.errors)[places], self.errors[places]
        p_values = np.where(
            right > 0, scipy.special.betainc(np.maximum(right, 1e-9), wrong + 1, level), 1
        )
        lowest, risk = None, 0.0
        for place, p_value, stake in zip(places.tolist(), p_values, stakes, strict=True):
            risk += stake
            if risk and p_value <= risk:
                lowest = place
            else:
                risk = 0.0
        return lowest

    def _plan(self, level: float) -> tuple[Ints, Floats]:
        """The cutoffs to test, which are those that allow one more error, and the risk on each.

        In a close call, most of the risk starts where a pass is likeliest. Otherwise it is spread
        evenly, so that poor probabilities cannot put it all in the wrong place.
        """
        trials, risk = np.maximum.accumulate(self.trials), _RISK * _FOCUSED[1]
        allowed = np.where(
            level**trials <= risk, scipy.special.bdtrik(risk, np.ceil(trials), 1 - level) // 1, -1
        )
        places = np.union1d(np.flatnonzero(np.diff(allowed, prepend=-1) > 0), [len(trials) - 1])
        expected, trials = self.expected_errors[places], trials[places]
        slack = allowed[places] + 0.5 - expected
        best = (slack / np.sqrt(expected + 0.25)).argmax()
        first, shares = rows_needed(level, _RISK * _SPREAD[1]), _SPREAD
        if slack[best] <= _CLOSE_CALL * np.sqrt(trials[best] * level * (1 - level)):
            first, shares = trials[best], _FOCUSED
        starts = np.minimum(trials.searchsorted([first * n for n in shares]), len(places) - 1)
        stakes = np.bincount(starts, [*shares.values()], len(places)).astype(np.float64)
        return places, _RISK * stakes


def _candidates(scores: Annotated[Floats, "answers"], most: int) -> Ints:
    """Growing counts of the answers, which are surest first. No cutoff parts equal answers."""
    if not most:
        return np.empty(0, np.int64)
    wanted = np.append(_GROWTH ** np.arange(log(most, _GROWTH)), most)
    return np.unique((-scores).searchsorted(-scores[wanted.astype(np.int64) - 1], "right"))


class Cutoff(NamedTuple):
    level: float
    log_probability: float
    """Answers that reach it are accepted. Unlike confidence, it does not round to 1."""
    confidence: float
    share: float
    """Of the held-out rows that it accepts."""


@dataclass(frozen=True)
class Acceptance(Stored, kind="acceptance"):
    """How one objective's answers did on independent rows, surest first."""

    objective: Objective
    calibration: Calibration
    log_probabilities: Annotated[Floats, "rows"]
    correct: Annotated[Bools, "rows"]
    withheld: int = 0
    """Further rows, which are unfamiliar. They are never accepted, so they are no evidence."""

    @classmethod
    def of(
        cls,
        objective: Objective,
        calibration: Calibration,
        log_probabilities: Floats,
        correct: Bools,
        withheld: int = 0,
    ) -> "Acceptance":
        logs = np.maximum(log_probabilities, LOWEST_LOG)
        order = np.argsort(-logs, kind="stable")
        return cls(objective, calibration, logs[order], correct[order], withheld)

    @property
    def rows(self) -> int:
        return len(self.correct)

    @property
    def reach(self) -> int:
        """How many rows the lowest possible cutoff takes, but for ties."""
        return self.rows - _OUTLIERS * (self.rows >= _OUTLIERS_FROM)

    def cutoff(self, level: float) -> Cutoff | None:
        """The lowest that is guaranteed; None if none is."""
        if (place := self._tests.lowest(level)) is None:
            return None
        count = int(self._tests.trials[place])
        lowest = self.log_probabilities[count - 1 : count]
        share = count / (self.rows + self.withheld)
        return Cutoff(level, float(lowest[0]), float(self.calibration(lowest)[0]), share)

    @property
    def best_level(self) -> float | None:
        """The highest round level that is guaranteed."""
        return self._tests.best_level

    def check(self, n_features: int, n_labels: int) -> None:
        require((np.diff(self.log_probabilities) <= 0).all(), "held-out answers in order")
        require(self.withheld >= 0, "a count of withheld rows")

    @cached_property
    def _tests(self) -> _BinomialTests:
        counts = _candidates(self.log_probabilities, self.reach)
        wrong, doubt = ~self.correct, -np.expm1(np.minimum(self.log_probabilities, 0))
        errors, expected = (own.cumsum(dtype=np.float64)[counts - 1] for own in (wrong, doubt))
        return _BinomialTests(counts.astype(np.float64), errors, expected)


class LabelThreshold(NamedTuple):
    level: float
    marginal: float
    """Labels that reach it are applied."""
    labels_per_row: float
    """That it applies to the held-out rows."""


@dataclass(frozen=True)
class Precision(Stored, kind="precision"):
    """How single labels did on independent rows, at ever lower thresholds on their marginals.

    A row's labels may be right or wrong together. So the binomial tests divide the counts by the
    design effect (Korn and Graubard, 1998). With a and w a row's applied and wrong labels:

    effect = (sum (w - p a)^2 / (1 - p) + m^2) / (sum w + m),  p = sum w / sum a

    m = sum a^2 / sum a is one more row, wholly wrong. It makes rows count as single trials until
    there are errors enough to show that their labels fail apart.
    """

    rows: int
    marginals: Annotated[Floats, "thresholds"]
    applied: Annotated[Floats, "thresholds"]
    wrong: Annotated[Floats, "thresholds"]
    expected_wrong: Annotated[Floats, "thresholds"]
    design_effects: Annotated[Floats, "thresholds"]

    @classmethod
    def of(cls, marginals: csr_array, right: csr_array, rows: int) -> "Precision":
        """`right` holds those of the `marginals` whose labels are known to be on."""
        ordered = np.sort(marginals.data)[::-1]
        counts = _candidates(ordered, len(ordered))
        thresholds = ordered[counts - 1]

        def reaching(cells: csr_array) -> Annotated[Floats, "rows thresholds"]:
            firsts, size = (-thresholds).searchsorted(-cells.data), (cells.shape[0], len(counts))
            ones = csr_array((np.ones(cells.nnz, np.float32), firsts, cells.indptr), size)
            return ones.toarray().cumsum(axis=1, dtype=np.float64)

        applied = reaching(marginals)
        wrong = applied - reaching(right)
        n_wrong, typical = wrong.sum(axis=0), (applied**2).sum(axis=0) / counts
        rates = n_wrong / counts
        scatter = ((wrong - rates * applied) ** 2).sum(axis=0) / np.maximum(1 - rates, 1e-9)
        effects = np.maximum((scatter + typical**2) / (n_wrong + typical), 1)
        expected = np.maximum(1 - ordered, 0).cumsum()[counts - 1]
        return cls(rows, thresholds, counts.astype(np.float64), n_wrong, expected, effects)

    def threshold(self, level: float) -> LabelThreshold | None:
        """The lowest that is guaranteed; None if none is."""
        if (place := self._tests.lowest(level)) is None:
            return None
        per_row = float(self.applied[place] / self.rows)
        return LabelThreshold(level, float(self.marginals[place]), per_row)

    @property
    def best_level(self) -> float | None:
        """The highest round level that is guaranteed."""
        return self._tests.best_level

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.rows > 0 and (self.design_effects >= 1).all(), "rows behind the precision")
        require(((self.wrong >= 0) & (self.wrong <= self.applied)).all(), "counts of wrong labels")
        require((self.expected_wrong >= 0).all(), "expected counts that are not negative")

    @cached_property
    def _tests(self) -> _BinomialTests:
        counts = self.applied, self.wrong, self.expected_wrong
        trials, errors, expected = (own / self.design_effects for own in counts)
        return _BinomialTests(trials, errors, expected)


def worst_errors(
    marginals: Floats, truth: Bools, known: Bools | bool = True
) -> Annotated[Floats, "rows"]:
    """An unknown label is taken to be whichever is worse."""
    errors: Floats = np.where(
        known, np.abs(truth - marginals), np.maximum(marginals, 1 - marginals)
    ).max(axis=1)
    return errors


@dataclass(frozen=True)
class Coverage(Stored, kind="coverage"):
    """Sure and possible labels, by split conformal prediction.

    A row's score is its worst label, max_l |truth_l - marginal_l|. With q a quantile of the
    held-out scores, a new row's true set holds every label above q and none below 1 - q.
    """

    scores: Annotated[Floats, "rows"]
    """Of independent rows, in increasing order."""

    def bounds(
        self, marginals: Annotated[Floats, "rows labels"], level: float
    ) -> tuple[Bools, Bools]:
        """The sure labels, and the others that are possible."""
        quantile = self.quantile(level)
        sure = marginals > quantile
        return sure, ~sure & (1 - marginals <= quantile)

    def quantile(self, level: float) -> float:
        """q = the ceil((rows + 1) * level)-th score.

        With too few rows for that, every label is possible. Below a half, a label could be both
        needed and barred.
        """
        place = ceil((len(self.scores) + 1) * level)
        quantile = float(self.scores[min(place, len(self.scores)) - 1]) if len(self.scores) else 1
        if quantile >= OUT_OF_REACH:
            raise CoreError(
                f"`coverage={level:g}` is out of reach, as too many calibration rows have labels "
                "that the model lacks. Train it on those labels, or lower it."
            )
        return max(quantile, 0.5) if place <= len(self.scores) else 1.0

    def check(self, n_features: int, n_labels: int) -> None:
        require((np.diff(self.scores) >= 0).all(), "conformal scores in order")
