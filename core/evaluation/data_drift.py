"""How far a batch of rows has drifted from the training rows."""

from typing import NamedTuple

import numpy as np

from core.arrays import Floats
from core.calibration.profile import Profile, compare_histograms, measures
from core.duplicates import independent_rows
from core.errors import CoreError
from core.frame import Frame, Lists, Texts
from core.model import Model
from core.query.answering import answer
from core.query.types import Query

_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 20_000, 1_000, 1 << 22
_RISK = 0.01
"""The chance of calling any column, or any label, drifted when none has changed."""
_LEAST_DISTANCE = 0.1
_LEAST_FACTOR = 1.25


class Shift(NamedTuple):
    feature: int
    score: float
    """The share of rows that would have to move for the two histograms to agree."""
    drifted: bool


class LabelShift(NamedTuple):
    label: int
    expected: float
    observed: float
    """Shares of rows that are given the label."""
    drifted: bool


class Drift(NamedTuple):
    """The lists are worst first."""

    columns: list[Shift]
    labels: list[LabelShift]
    unfamiliar: float
    """A share of the rows."""


def drift(model: Model, frame: Frame) -> Drift:
    """A change counts if it is both large and beyond chance. A long file is sampled."""
    if (profile := model.profile) is None:
        raise CoreError("This model keeps no summary of its training rows. Train it again.")
    width = max(len(profile.features), model.n_labels)
    size = min(len(frame), np.clip(_MOST_CELLS // width, _FEWEST_ROWS, _MOST_ROWS))
    frame = frame[np.sort(np.random.default_rng(0).choice(len(frame), size, replace=False))]
    distinct = frame[independent_rows(frame, profile.coarse)]
    unfamiliar = profile.unfamiliar(frame, model.encoding)[:, 0] >= 0
    return Drift(
        _column_shifts(model, profile, distinct),
        _label_shifts(model, profile, frame, len(distinct)),
        float(unfamiliar.mean()),
    )


def _column_shifts(model: Model, profile: Profile, frame: Frame) -> list[Shift]:
    n_before, histograms = profile.sampled_rows, profile.histograms
    shares = histograms.shares_of(measures(frame, profile.features, model.encoding))
    distances, p_values = compare_histograms(histograms.shares, n_before, shares, len(frame))
    for terms in profile.term_histograms:
        column, place = frame.typed[terms.feature], profile.features.searchsorted([terms.feature])
        assert isinstance(column, Texts | Lists)
        before, after = terms.shares[None], terms.shares_of(column)[None]
        distances[place], p_values[place] = compare_histograms(
            before, n_before / 2, after, len(frame)
        )
    drifted = (p_values * len(p_values) < _RISK) & (distances >= _LEAST_DISTANCE)
    return [
        Shift(int(profile.features[place]), float(distances[place]), bool(drifted[place]))
        for place in np.lexsort((-distances, ~drifted))
    ]


def _label_shifts(model: Model, profile: Profile, frame: Frame, n_after: int) -> list[LabelShift]:
    """Answers are compared with held-out answers, or else mean marginals with the true shares."""
    held_out, observed = model.held_out, np.zeros(model.n_labels)
    n_before, expected = profile.sampled_rows, profile.label_shares
    if held_out is not None and held_out.answer_shares is not None:
        n_before, expected = int(held_out.bin_rows.sum()), held_out.answer_shares
    for _, posterior in model.posteriors(frame):
        conditional = model.conditions.apply(posterior)
        given = answer(conditional, Query(), False).sets if held_out else conditional.marginals[0]
        observed += given.sum(axis=0) / len(frame)

    distances, p_values = compare_histograms(
        _on_and_off(expected), n_before, _on_and_off(observed), n_after
    )
    is_large = np.maximum(expected, observed) >= _LEAST_FACTOR * np.minimum(expected, observed)
    drifted = (p_values * len(p_values) < _RISK) & (is_large | (distances >= _LEAST_DISTANCE))
    return [
        LabelShift(int(label), float(expected[label]), float(observed[label]), bool(drifted[label]))
        for label in np.lexsort((-distances, ~drifted))
    ]


def _on_and_off(shares: Floats) -> Floats:
    return np.column_stack([shares, 1 - shares]).clip(0, 1)
