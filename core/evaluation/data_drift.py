"""How far a batch of rows has drifted from the training rows."""

from typing import Annotated, NamedTuple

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
    n_rows, width = len(frame), max(len(profile.features), model.n_labels)
    size = min(n_rows, np.clip(_MOST_CELLS // width, _FEWEST_ROWS, _MOST_ROWS))
    frame = frame[np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))]
    distinct = frame[independent_rows(frame, profile.coarse)]
    unfamiliar = profile.unfamiliar(frame, model.encoding)[:, 0] >= 0
    n_after = _effective_rows(profile, len(distinct), len(distinct) * n_rows / size)
    return Drift(
        _column_shifts(model, profile, distinct, n_after),
        _label_shifts(model, profile, frame, n_after.min(initial=len(distinct))),
        float(unfamiliar.mean()),
    )


def _effective_rows(profile: Profile, sampled: float, total: float) -> Annotated[Floats, "columns"]:
    """The independent rows that a sample is worth (Kish), if its clusters are like training's.

    1 / effective = 1 / sampled + correlation * P(two rows are of one cluster)
    """
    correlations = profile.correlations
    together = min((profile.cluster_size - 1) / max(total - 1, 1), 1)
    within = np.zeros(len(profile.features)) if correlations is None else correlations
    return 1 / (1 / sampled + within * together)


def _column_shifts(model: Model, profile: Profile, frame: Frame, n_after: Floats) -> list[Shift]:
    n_before, of_half = (
        _effective_rows(profile, share * profile.sampled_rows, share * _training_rows(profile))
        for share in (1, 0.5)
    )
    shares = profile.histograms.shares_of(measures(frame, profile.features, model.encoding))
    distances, p_values = compare_histograms(profile.histograms.shares, n_before, shares, n_after)
    for terms in profile.term_histograms:
        column, place = frame.typed[terms.feature], profile.features.searchsorted([terms.feature])
        assert isinstance(column, Texts | Lists)
        after = terms.shares_of(column).mean(axis=0, keepdims=True)
        distances[place], p_values[place] = compare_histograms(
            terms.shares[None], of_half[place], after, n_after[place]
        )
    drifted = (p_values * len(p_values) < _RISK) & (distances >= _LEAST_DISTANCE)
    return [
        Shift(int(profile.features[place]), float(distances[place]), bool(drifted[place]))
        for place in np.lexsort((-distances, ~drifted))
    ]


def _label_shifts(model: Model, profile: Profile, frame: Frame, n_after: float) -> list[LabelShift]:
    """Answers are compared with held-out answers, or else mean marginals with the true shares.

    Answers may follow any column, so the rows count for as few as they do in any column.
    """
    held_out, observed = model.held_out, np.zeros(model.n_labels)
    n_before, expected = profile.sampled_rows, profile.label_shares
    if held_out is not None and held_out.answer_shares is not None:
        n_before, expected = int(held_out.bin_rows.sum()), held_out.answer_shares
    for _, posterior in model.posteriors(frame):
        conditional = model.conditions.apply(posterior)
        given = answer(conditional, Query(), False).sets if held_out else conditional.marginals[0]
        observed += given.sum(axis=0) / len(frame)

    total = _training_rows(profile)
    effective = _effective_rows(profile, min(n_before, total), total).min(initial=n_before)
    distances, p_values = compare_histograms(
        _on_and_off(expected), np.array([effective]), _on_and_off(observed), np.array([n_after])
    )
    is_large = np.maximum(expected, observed) >= _LEAST_FACTOR * np.minimum(expected, observed)
    drifted = (p_values * len(p_values) < _RISK) & (is_large | (distances >= _LEAST_DISTANCE))
    return [
        LabelShift(int(label), float(expected[label]), float(observed[label]), bool(drifted[label]))
        for label in np.lexsort((-distances, ~drifted))
    ]


def _training_rows(profile: Profile) -> int:
    return max(profile.distinct_rows, profile.sampled_rows)  # Coarse rows are sampled with repeats.


def _on_and_off(shares: Floats) -> Floats:
    return np.column_stack([shares, 1 - shares]).clip(0, 1)
