"""Answers as plain values with named labels, built a column at a time for speed."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from core.arrays import Bools
from core.query.types import Answers

Record = dict[str, Any]

_VALUE_FIELDS = ("log_joint", "confidence", "accepted", "unfamiliar")


def predictions(answers: Answers, labels: Sequence[str]) -> list[Record]:
    """NaN and infinity are left as they are, since orjson writes them as null."""
    sampled = ["probability", "log_probability"]
    if answers.alternatives is not None:
        sampled.append("alternatives")
    rows: list[Record] = [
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
    for field in _VALUE_FIELDS:
        if (column := getattr(answers, field)) is not None:
            _add(rows, field, column.tolist())
    if answers.sure is not None and answers.possible is not None:
        _add(rows, "sure", _names(answers.sure, labels))
        _add(rows, "possible", _names(answers.possible, labels))
    _add_alternatives(rows, answers, labels)
    _add_marginals(rows, answers, labels)
    return rows


def _add(rows: list[Record], field: str, values: Iterable[object]) -> None:
    for row, value in zip(rows, values, strict=True):
        row[field] = value


def _add_alternatives(rows: list[Record], answers: Answers, labels: Sequence[str]) -> None:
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


def _add_marginals(rows: list[Record], answers: Answers, labels: Sequence[str]) -> None:
    if answers.marginals_estimated is None:
        return
    if answers.marginals is not None:
        named = (dict(zip(labels, row, strict=True)) for row in answers.marginals.tolist())
        _add(rows, "marginals", named)
    if answers.ranked is not None and answers.ranked_probabilities is not None:
        columns = answers.ranked.tolist(), answers.ranked_probabilities.tolist()
        for row, *ranks in zip(rows, *columns, strict=True):
            pairs = zip(*ranks, strict=True)
            row["ranked"] = [{"label": labels[label], "probability": p} for label, p in pairs]
    for row in compress(rows, answers.marginals_estimated.tolist()):
        row["estimated"] = [*row["estimated"], *(f for f in ("marginals", "ranked") if f in row)]


def _names(sets: Bools, labels: Sequence[str]) -> list[list[str]]:
    """Rows mostly repeat a few sets, so each distinct one is spelled out once."""
    flags, width = sets.tobytes(), len(labels)
    keys = [flags[start : start + width] for start in range(0, len(flags), width)]
    spelled = {key: list(compress(labels, key)) for key in set(keys)}
    return [spelled[key] for key in keys]
