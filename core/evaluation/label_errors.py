"""Rows whose labels are probably wrong, by their probability under a fit that did not see them."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from core.arrays import Bools, Floats, Ints, sigmoid, to_dense, to_sparse
from core.duplicates import folded, is_coarse, row_hashes
from core.errors import CoreError
from core.estimator import Estimator
from core.examples import Examples
from core.folds import splits
from core.frame import Frame
from core.model import Model
from core.monitor import SILENT, Monitor, WithinStep
from core.query.answering import answer
from core.query.rules import Rules
from core.query.types import Query

_FOLDS = 5
_ERROR_ODDS = 1 / 20
"""That a row is mislabelled, before looking at it. This moves the scores, but not their order."""


class Suspects(NamedTuple):
    """Most doubtful first."""

    rows: Ints
    suggested: Annotated[Bools, "rows labels"]
    scores: Annotated[Floats, "rows"]
    """Roughly the chance that the row is mislabelled."""


class _Disagreements(NamedTuple):
    rows: Ints
    suggested: csr_array
    log_likelihoods: Floats


def audit(
    estimator: Estimator,
    examples: Examples,
    limit: int = 100,
    rules: Rules | None = None,
    monitor: Monitor = SILENT,
) -> Suspects:
    """Only rows whose known labels differ from the most probable set are listed.

    A wrong set is taken to be like any other row's, so a rare set is no suspect for being rare:
    odds(mislabelled) = prior odds * P(given set) / P(given set | features)
    """
    # With times, the earliest rows would never be tested.
    examples = replace(rules.complete(examples) if rules else examples, times=None)
    # Only the same texts stay together, as a similar one with other labels is the best evidence.
    hashes = row_hashes(folded(examples.frame))
    copies = None if is_coarse(examples) else np.unique(hashes, return_inverse=True)[1]
    parts = splits(
        replace(examples, copies=copies), max(min(_FOLDS, len(examples)), 2), estimator.seed
    )
    found: list[_Disagreements] = []
    for done, split in enumerate(parts):
        monitor.progress(done, len(parts))
        model = replace(estimator, calibrate=False).fit_examples(
            examples.take(split.train), rules, WithinStep(monitor, done, len(parts))
        )
        found += _disagreements(model, examples, split.test)
    monitor.progress(len(parts), len(parts))
    differing, suggested, likelihoods = zip(*found, strict=True)
    rows = np.concatenate(differing)
    log_odds = np.log(_ERROR_ODDS) + _log_shares(examples, rows) - np.concatenate(likelihoods)
    worst = np.argsort(-log_odds, kind="stable")[:limit]
    sets = to_dense(csr_array(vstack(suggested, format="csr"))[worst]) > 0
    return Suspects(rows[worst], sets, sigmoid(log_odds[worst]))


def _log_shares(examples: Examples, rows: Ints) -> Floats:
    """ln P(each row's set), by its count; where some labels are unknown, label by label."""
    if (known := examples.known) is None:
        keys = row_hashes(Frame(examples.sparse_labels))
        _, sets, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return np.log(counts[sets[rows]] / len(examples))
    shares = (examples.labels.sum(axis=0) + 0.5) / (known.sum(axis=0) + 1)
    on, off = examples.labels[rows], (known & ~examples.labels)[rows]
    logs: Floats = on @ np.log(shares) + off @ np.log1p(-shares)
    return logs


def _disagreements(model: Model, examples: Examples, test: Ints) -> list[_Disagreements]:
    found = []
    for places, posterior in model.posteriors(examples.frame[test]):
        rows = test[places]
        given = to_dense(examples.sparse_labels[rows]) > 0
        known = np.ones(given.shape, bool) if examples.known is None else examples.known[rows]
        of_given = model.conditions.log_likelihood(posterior, given, known)
        if of_given is None:
            raise CoreError("An audit needs the probabilities of sets. Choose another algorithm.")
        best = answer(model.conditions.apply(posterior), Query(), generative=False)
        differs = ((best.sets != given) & known).any(axis=1)
        found.append(
            _Disagreements(rows[differs], to_sparse(best.sets[differs]), of_given[differs])
        )
    return found
