"""Rows whose labels are probably wrong, by their probability under a fit that did not see them."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import expit

from core.arrays import Bools, Floats, Ints, to_dense, to_sparse
from core.errors import CoreError
from core.estimator import Estimator
from core.examples import Examples
from core.folds import Split, splits
from core.monitor import SILENT, Monitor
from core.query.answering import answer
from core.query.rules import Rules
from core.query.types import Query

_FOLDS = 5


class Suspects(NamedTuple):
    """Most doubtful first."""

    rows: Ints
    suggested: Annotated[Bools, "rows labels"]
    scores: Annotated[Floats, "rows"]
    """From 0 to 1."""


class _Verdicts(NamedTuple):
    rows: Ints
    suggested: csr_array
    log_odds: Floats


def audit(
    estimator: Estimator,
    examples: Examples,
    limit: int = 100,
    rules: Rules | None = None,
    monitor: Monitor = SILENT,
) -> Suspects:
    """Only rows whose known labels differ from the most probable set are listed."""
    # With times, the earliest rows would never be tested.
    examples = replace(rules.complete(examples) if rules else examples, times=None)
    parts = splits(examples, max(min(_FOLDS, len(examples)), 2), estimator.seed)
    verdicts: list[_Verdicts] = []
    for done, split in enumerate(parts):
        monitor.progress(done, len(parts))
        verdicts += _doubted(replace(estimator, calibrate=False), examples, split, rules)
    monitor.progress(len(parts), len(parts))
    rows, suggested, log_odds = zip(*verdicts, strict=True)
    odds = np.concatenate(log_odds)
    worst = np.argsort(-odds, kind="stable")[:limit]
    sets = to_dense(csr_array(vstack(suggested, format="csr"))[worst]) > 0
    return Suspects(np.concatenate(rows)[worst], sets, expit(odds[worst]))


def _doubted(
    estimator: Estimator, examples: Examples, split: Split, rules: Rules | None
) -> list[_Verdicts]:
    model = estimator.fit_examples(examples.take(split.train), rules)
    verdicts = []
    for places, posterior in model.posteriors(examples.frame[split.test]):
        rows = split.test[places]
        given = to_dense(examples.sparse_labels[rows]) > 0
        known = np.ones(given.shape, bool) if examples.known is None else examples.known[rows]
        of_given = model.conditions.log_likelihood(posterior, given, known)
        if of_given is None:
            raise CoreError("An audit needs the probabilities of sets. Choose another algorithm.")
        best = answer(model.conditions.apply(posterior), Query(), generative=False)
        differs = ((best.sets != given) & known).any(axis=1)
        log_odds = best.log_probability - of_given
        verdicts.append(_Verdicts(rows[differs], to_sparse(best.sets[differs]), log_odds[differs]))
    return verdicts
