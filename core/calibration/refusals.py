"""Requests that a model cannot honour, each refused with what to do about it."""

import numpy as np

from core.arrays import Signs
from core.calibration.conditions import Conditions
from core.calibration.held_out import HeldOut
from core.calibration.profile import Profile
from core.errors import CoreError, ImpossibleQueryError
from core.examples import Examples
from core.query.types import OBJECTIVES, Query


def check_record(query: Query, held_out: HeldOut | None, allow_empty: bool) -> None:
    """That the held-out record covers the query."""
    promises = [name for name in ("accept", "coverage") if getattr(query, name) is not None]
    needs_thresholds = query.objective not in OBJECTIVES and query.thresholds is None
    if not promises and not needs_thresholds:
        return
    name = promises[0] if promises else f"The objective {query.objective}"
    if held_out is None or not (held_out.acceptances and held_out.coverage and held_out.thresholds):
        raise CoreError(
            f"{name} needs a record of held-out rows, which this model does not have. Calibrate "
            "it on fresh labelled rows, or train it again, with auto or with calibrate set to true."
        )
    if promises and query.known is not None and query.known.any():
        raise CoreError(f"{name} holds only for rows with no labels given. Leave out one of them.")
    if promises and query.allow_empty not in (None, allow_empty):
        raise CoreError(f"{name} holds only for the model's own allow_empty. Leave that out.")
    if query.accept is not None and query.thresholds is not None:
        raise CoreError("accept does not hold for your own thresholds. Use an objective instead.")
    if query.coverage is not None:
        held_out.coverage.quantile(query.coverage)


def check_known(known: Signs, shape: tuple[int, int], conditions: Conditions) -> None:
    if known.shape != shape or known.dtype != np.int8 or not np.isin(known, (-1, 0, 1)).all():
        raise CoreError("known must be an int8 matrix of rows by labels that holds -1, 0 and 1.")
    allow_empty, rules, _ = conditions
    if rules is not None:
        (rules if allow_empty else rules.without_empty()).witnesses(known)
    elif not allow_empty and (all_rejected := (known < 0).all(axis=1)).any():
        raise ImpossibleQueryError(int(all_rejected.argmax()))


def fresh_rows(examples: Examples, profile: Profile | None) -> Examples:
    """Without the rows that the model was trained on, which would flatter it."""
    if profile is None or profile.coarse:
        return examples
    is_old, count = profile.trained_on(examples.frame)
    if 2 * count > len(examples):
        raise CoreError(
            f"The model was trained on {count:,} of these {len(examples):,} rows. "
            "Calibrate it on labelled rows that it has not seen."
        )
    return examples.take(np.flatnonzero(~is_old))
