"""Explanations of answers, by the most exact method that a model and a row allow."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from core.arrays import Bools, Floats, Ints
from core.explanation.columns import decoded, inputs_of
from core.explanation.types import Branching, Explanation, Reason, Step, Term, Variable
from core.explanation.withholding import weigh_by_withholding
from core.features.encoding import Inputs
from core.frame import Frame
from core.model import Model
from core.predictor import Weighing

MOST_TERMS = 5
"""For a label, and as many against it."""

_ROUNDING = 1e-9


def explain(
    model: Model, rows: Any, sets: Annotated[Bools, "rows labels"]
) -> Iterator[Explanation]:
    """Why each row of a frame or a matrix has the labels of its set."""
    frame, predictor, encoding = Frame.of(rows), model.predictor, model.encoding
    for number, answer in enumerate(sets):
        given = frame[number : number + 1]
        row = given.values if encoding is None else encoding.transform(given)
        inputs = inputs_of(encoding, given)
        if (additive := predictor.weigh(row, answer)) is None:
            weighing = weigh_by_withholding(predictor, row, inputs.shares, answer)
        else:
            weighing = _by_input(additive, inputs)
        steps = predictor.path(row, answer) if isinstance(predictor, Branching) else []
        labels = enumerate(np.flatnonzero(answer).tolist())
        yield Explanation(
            "withheld" if additive is None else "additive",
            [Step(decoded(split, encoding), holds) for split, holds in steps],
            [_reason(weighing, inputs, place, label) for place, label in labels],
        )


def _by_input(weighing: Weighing, inputs: Inputs) -> Weighing:
    """Each column's term is shared out among the words or features that gave rise to it."""
    shares = inputs.shares[:, weighing.features]
    used = np.flatnonzero(np.diff(shares.indptr))
    return weighing._replace(features=used, of_features=weighing.of_features @ shares[used].T)


def _reason(weighing: Weighing, inputs: Inputs, place: int, label: int) -> Reason:
    n_weighed, log_odds = len(weighing.features), float(weighing.log_odds[place])
    weights = np.concatenate([weighing.of_features[place], weighing.of_labels[place]])

    def term(index: int) -> Term:
        if index >= n_weighed:
            return Term(Variable("label", index - n_weighed), float(weights[index]))
        source = weighing.features[index]
        variable = Variable("feature", int(inputs.features[source]), inputs.terms[source])
        return Term(variable, float(weights[index]))

    in_favour, against = _heaviest(weights), _heaviest(-weights)
    baseline = remainder = None
    if weighing.baseline is not None:
        baseline = float(weighing.baseline[place])
        # By subtraction, as it includes what the words that the row lacks say.
        rest = log_odds - baseline - float(weights[np.append(in_favour, against)].sum())
        remainder = rest if abs(rest) > _ROUNDING else 0.0
    return Reason(
        label,
        log_odds,
        [term(index) for index in in_favour.tolist()],
        [term(index) for index in against.tolist()],
        baseline,
        remainder,
    )


def _heaviest(weights: Floats) -> Ints:
    positive = np.flatnonzero(weights > _ROUNDING)
    return positive[np.argsort(-weights[positive], kind="stable")[:MOST_TERMS]]
