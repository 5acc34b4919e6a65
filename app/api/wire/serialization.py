"""Answers as plain values with named labels, built a column at a time for speed."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from core.arrays import Bools
from core.query.types import Answers

Prediction = dict[str, Any]


def predictions(answers: Answers, labels: Sequence[str]) -> list[Prediction]:
    """NaN and infinity are left as they are, since orjson writes them as null."""
    sampled = ["probability", "log_probability"]
    if answers.alternatives is not None:
        sampled.append("alternatives")
    rows: list[Prediction] = [
        {
            "labels": names,
            "probability": probability,
            "log_probability": logarithm,
            "exact": exact,
            "estimated": sampled if is_sampled else (),
        }
        for names, probability, logarithm, exact, is_sampled in zip(
            _names(answers.sets, labels),
            np.exp(answers.log_probability).tolist(),
            answers.log_probability.tolist(),
            answers.exact.tolist(),
            answers.probability_estimated.tolist(),
            strict=True,
        )
    ]
    for field, column in (("log_joint", answers.log_joint), ("confidence", answers.confidence)):
        if column is not None:
            for row, value in zip(rows, column.tolist(), strict=True):
                row[field] = value
    _add_alternatives(rows, answers, labels)
    _add_marginals(rows, answers, labels)
    return rows


def _add_alternatives(rows: list[Prediction], answers: Answers, labels: Sequence[str]) -> None:
    if answers.alternatives is None or answers.alternative_log_probabilities is None:
        return
    found = answers.alternative_log_probabilities > -np.inf
    logarithms = answers.alternative_log_probabilities[found]
    for row in rows:
        row["alternatives"] = []
    for owner, names, probability, logarithm in zip(
        found.nonzero()[0].tolist(),
        _names(answers.alternatives[found], labels),
        np.exp(logarithms).tolist(),
        logarithms.tolist(),
        strict=True,
    ):
        alternative = {"labels": names, "probability": probability, "log_probability": logarithm}
        rows[owner]["alternatives"].append(alternative)


def _add_marginals(rows: list[Prediction], answers: Answers, labels: Sequence[str]) -> None:
    if answers.marginals is None or answers.marginals_estimated is None:
        return
    columns = answers.marginals.tolist(), answers.marginals_estimated.tolist()
    for row, marginals, is_sampled in zip(rows, *columns, strict=True):
        row["marginals"] = dict(zip(labels, marginals, strict=True))
        if is_sampled:
            row["estimated"] = [*row["estimated"], "marginals"]


def _names(sets: Bools, labels: Sequence[str]) -> list[list[str]]:
    """Rows mostly repeat a few sets, so each distinct one is spelled out once."""
    flags, width = sets.tobytes(), len(labels)
    keys = [flags[start : start + width] for start in range(0, len(flags), width)]
    spelled = {key: list(compress(labels, key)) for key in set(keys)}
    return [spelled[key] for key in keys]
