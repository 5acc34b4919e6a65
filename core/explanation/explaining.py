"""Explanations of answers, by the most exact method that a model and a row allow."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats, Ints, Matrix
from core.explanation.types import Branching, Explanation, Reason, Term, Variable
from core.explanation.withholding import weigh_by_withholding
from core.predictor import Predictor, Weighing

MOST_TERMS = 5
"""For a label, and as many against it."""

_ROUNDING = 1e-9


def explain(
    predictor: Predictor, values: Matrix, sets: Annotated[Bools, "rows labels"]
) -> Iterator[Explanation]:
    """Why each row has the labels of its set."""
    for number, answer in enumerate(sets):
        row = values[number : number + 1]
        weighing = predictor.weigh(row, answer) or weigh_by_withholding(predictor, row, answer)
        path = predictor.path(row, answer) if isinstance(predictor, Branching) else []
        reasons = [_reason(weighing, *pair) for pair in enumerate(np.flatnonzero(answer).tolist())]
        yield Explanation("withheld" if weighing.baseline is None else "additive", path, reasons)


def _reason(weighing: Weighing, place: int, label: int) -> Reason:
    features = weighing.features
    weights = np.concatenate([weighing.of_features[place], weighing.of_labels[place]])

    def term(index: int) -> Term:
        if index < len(features):
            return Term(Variable("feature", int(features[index])), float(weights[index]))
        return Term(Variable("label", index - len(features)), float(weights[index]))

    in_favour, against = _heaviest(weights), _heaviest(-weights)
    baseline = remainder = None
    if weighing.baseline is not None:
        baseline = float(weighing.baseline[place])
        remainder = float(np.delete(weights, np.append(in_favour, against)).sum())
    return Reason(
        label,
        float(weighing.log_odds[place]),
        [term(index) for index in in_favour.tolist()],
        [term(index) for index in against.tolist()],
        baseline,
        remainder,
    )


def _heaviest(weights: Floats) -> Ints:
    positive = np.flatnonzero(weights > _ROUNDING)
    return positive[np.argsort(-weights[positive], kind="stable")[:MOST_TERMS]]
