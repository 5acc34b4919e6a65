"""Explanations in the user's own names and units."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from app.data.dataset import Schema
from app.serving.cache import LoadedModel
from core.arrays import Bools, Matrix, Singles, to_dense
from core.explanation import types as found
from core.explanation.explaining import explain
from core.explanation.types import Kind, Method

Value = bool | float | str | None
Operator = Literal[">", "<=", "=", "!=", "missing"]

_LOG_ODDS = "log_odds is a label's, given the row and the answer's other labels."
_NOTES: dict[Method, str] = {
    "additive": f"{_LOG_ODDS} It is the sum of the baseline, the weights and the remainder.",
    "withheld": f"{_LOG_ODDS} A weight is how far it falls without that feature or label.",
}


class _Part(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True, validate_by_name=True, serialize_by_alias=True
    )


class _Input(_Part):
    kind: Kind
    name: str
    value: Value
    """A feature's value in the row (null if missing), or whether the answer has a label."""


class Condition(_Part):
    operator: Operator
    operand: Value
    """A cut in the feature's own units, a category, or for a label true or false."""


class PathStep(Condition, _Input):
    """A test in the OR tree, worded so that it is true of the row."""


class Factor(_Input):
    weight: float
    """In units of log-odds: positive for the label, negative against it."""


class LabelReason(_Part):
    log_odds: float
    """ln P(answer) - ln P(answer without this label), as if the empty set were allowed."""
    baseline: float | None
    """The part of the log-odds that no feature or label accounts for; null unless additive."""
    in_favour: list[Factor] = Field(alias="for")
    """The heaviest few, heaviest first."""
    against: list[Factor]
    remainder: float | None
    """The sum of the weights that are not listed; null unless additive."""


class Explanation(_Part):
    method: Method
    """`additive`: baseline, weights and remainder add up to the log-odds. `withheld`: a weight is
    how far the log-odds falls when that feature is made missing or that label is left out."""
    note: str
    """The same in a sentence, for people."""
    path: list[PathStep]
    """From the root of the OR tree to a leaf or a missing feature; empty without such a tree."""
    labels: dict[str, LabelReason]
    """For each predicted label."""


def explanations(loaded: LoadedModel, values: Matrix, sets: Bools) -> Iterator[Explanation]:
    for number, explanation in enumerate(explain(loaded.model.predictor, values, sets)):
        (row,) = to_dense(values[number : number + 1])
        yield _worded(explanation, loaded.card.columns, row, sets[number])


def name_of(variable: found.Variable, schema: Schema) -> str:
    kind, number = variable
    return schema.labels[number] if kind == "label" else schema.features[number].name


def condition_of(step: found.Step, schema: Schema) -> Condition:
    (variable, cut, category), holds = step
    if holds is None:
        return Condition(operator="missing", operand=None)
    if cut is not None:
        return Condition(operator=">" if holds else "<=", operand=_as_written(cut))
    if category is None:
        return Condition(operator="=", operand=holds)
    categories = schema.features[variable.number].categories or ()
    if not holds and len(categories) == 2:
        category, holds = 1 - category, True
    return Condition(operator="=" if holds else "!=", operand=categories[category])


def _worded(
    explanation: found.Explanation, schema: Schema, row: Singles, answer: Bools
) -> Explanation:
    def named(variable: found.Variable) -> dict[str, Any]:
        value = _value_of(variable, schema, row, answer)
        return {"kind": variable.kind, "name": name_of(variable, schema), "value": value}

    def factors(terms: list[found.Term]) -> list[Factor]:
        return [Factor(**named(variable), weight=weight) for variable, weight in terms]

    return Explanation(
        method=explanation.method,
        note=_NOTES[explanation.method],
        path=[
            PathStep(**named(step.split.variable), **dict(condition_of(step, schema)))
            for step in explanation.path
        ],
        labels={
            schema.labels[reason.label]: LabelReason(
                log_odds=reason.log_odds,
                baseline=reason.baseline,
                in_favour=factors(reason.in_favour),
                against=factors(reason.against),
                remainder=reason.remainder,
            )
            for reason in explanation.reasons
        },
    )


def _value_of(variable: found.Variable, schema: Schema, row: Singles, answer: Bools) -> Value:
    if variable.kind == "label":
        return bool(answer[variable.number])
    value, categories = row[variable.number], schema.features[variable.number].categories
    if np.isnan(value):
        return None
    return _as_written(value) if categories is None else categories[int(value)]


def _as_written(number: np.float32) -> float:
    """0.1, where widening the single-precision number would give 0.10000000149."""
    return float(str(number))
