"""Making the held-out record."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import vstack

from core.arrays import Floats, Ints
from core.calibration.acceptance import Acceptance
from core.calibration.budget import Budget
from core.calibration.conditions import Conditions
from core.calibration.confidence import Calibration
from core.calibration.coverage import Coverage
from core.calibration.held_out import HeldOut
from core.calibration.judging import Claims, Judge, Verdict
from core.calibration.thresholds import Thresholds
from core.calibration.unseen import Unseen
from core.duplicates import clusters, one_of_each
from core.examples import Examples
from core.metrics import Tally
from core.query.types import ALL_OBJECTIVES, Objective

_BINS = 100
# Calibration on fresh rows is a job of its own, so it may do more work than the end of a fit.
_FRESH_SCALE = 10


def record(
    examples: Examples,
    unseen: Sequence[Unseen],
    conditions: Conditions,
    thresholds: Thresholds | None = None,
    fresh: bool = False,
) -> HeldOut:
    """Thresholds are fitted unless they are given."""
    ((_, probe),) = unseen[0].posteriors(slice(1))
    budget = Budget.of(probe, examples, conditions.rules, _FRESH_SCALE if fresh else 1)
    # A mean of 1, so that the weights' unit does not change how much the rows are believed.
    weights = np.ones(len(examples)) if examples.weights is None else examples.weights
    judge = Judge(examples, probe.n_labels, weights / weights.mean(), conditions, unseen, budget)
    thresholds = thresholds or judge.thresholds()
    verdicts = judge.verdicts(thresholds)

    ids = clusters(examples)
    if examples.known is not None:
        ids[~examples.known.all(axis=1)] = -1
    acceptances = _acceptances(verdicts, judge.weights, ids)
    tally = Tally(examples.sparse_labels, examples.known)
    for rows, best_sets, likelihoods, marginals, *_ in verdicts:
        tally.add(rows, best_sets.toarray() > 0, likelihoods, marginals)
    best, calibration = _claims(verdicts, "exact_match"), acceptances[0].calibration
    given = vstack([own.best_sets for own in verdicts]).astype(np.float64).sum(axis=0)
    return HeldOut(
        tally.scores(examples.weights),
        tally.counts().first(probe.n_labels),
        calibration,
        *_bins(calibration, best),
        acceptances,
        _coverage(verdicts, ids),
        thresholds,
        given / len(best.rows),
        fresh,
    )


def _acceptances(verdicts: list[Verdict], weights: Floats, ids: Ints) -> tuple[Acceptance, ...]:
    """`exact_match` comes first. It has the most rows, so the others' calibrations lean on it."""
    found: list[Acceptance] = []
    for objective in ALL_OBJECTIVES:
        rows, logs, correct = _claims(verdicts, objective)
        prior = found[0].calibration if found else None
        calibration = Calibration.fit(logs, correct, weights[rows], prior)
        kept = _independent(ids[rows])
        found.append(Acceptance.of(objective, calibration, logs[kept], correct[kept] > 0))
    return tuple(found)


def _coverage(verdicts: list[Verdict], ids: Ints) -> Coverage:
    scored = [(own.rows, own.worst_errors) for own in verdicts if own.worst_errors is not None]
    rows, errors = map(np.concatenate, zip(*scored, strict=True))
    return Coverage(np.sort(errors[_independent(ids[rows])]))


def _independent(ids: Ints) -> Ints:
    """Guarantees count one row of each cluster. -1 marks a row with unknown labels."""
    chosen = one_of_each(ids)
    return chosen[ids[chosen] >= 0]


def _claims(verdicts: list[Verdict], objective: Objective) -> Claims:
    found = (own.claims[objective] for own in verdicts if objective in own.claims)
    return Claims(*map(np.concatenate, zip(*found, strict=True)))


def _bins(calibration: Calibration, claims: Claims) -> tuple[Ints, Floats, Floats, Ints]:
    confidence = calibration(claims.log_probabilities)
    bins = np.array_split(confidence.argsort(kind="stable"), min(_BINS, len(confidence)))
    right_so_far = np.cumsum([claims.correct[rows].sum() for rows in bins]).round()
    return (
        np.array([len(rows) for rows in bins]),
        np.array([confidence[rows].mean() for rows in bins]),
        np.array([confidence[rows[0]] for rows in bins]),
        np.diff(right_so_far, prepend=0).astype(np.int64),
    )
