"""Explanations in the user's own names and units."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from core import explanation as found
from core.arrays import Bools, Matrix
from core.explanation import Kind, Method, explain
from core.frame import Dates, Frame, Lists, Numbers, Texts, Vectors
from labelset.model_file import ModelFile
from labelset.tables.schema import Schema

Value = bool | float | str | None
Operator = Literal[">", "<=", "=", "!=", "has", "lacks", "missing"]

_MOST_LETTERS = 80
_DATE_PARTS = {"weekday": "%A", "month": "%B", "hour": "hour %H"}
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
    """A feature's value in the row (null if missing), or whether the answer has a label.
    For a text, a list or a date, the word, item or part that was weighed."""


class Condition(_Part):
    operator: Operator
    operand: Value
    """A cut in the feature's own units, a category, a word, or for a label true or false."""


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


def explanations(file: ModelFile, rows: Frame | Matrix, sets: Bools) -> Iterator[Explanation]:
    frame = Frame.of(rows)
    for number, explanation in enumerate(explain(file.model, frame, sets)):
        yield _worded(explanation, file.card.columns, frame[number : number + 1], sets[number])


def name_of(variable: found.Variable, schema: Schema) -> str:
    kind, number, _ = variable
    return schema.labels[number] if kind == "label" else schema.features[number].name


def condition_of(step: found.PathStep, schema: Schema) -> Condition:
    ((kind, number, term), cut, category), holds = step
    if holds is None:
        return Condition(operator="missing", operand=None)
    if kind == "label":
        return Condition(operator="=", operand=holds)
    feature = schema.features[number]
    if cut is not None:
        bound = _as_date(float(cut)) if feature.type == "date" else _as_written(cut)
        return Condition(
            operator=">" if holds else "<=", operand=f"{bound:g} {term}" if term else bound
        )
    if category is None and feature.type != "date":
        return Condition(operator="has" if holds else "lacks", operand=term)
    categories = feature.categories or ()
    if category is not None and not holds and len(categories) == 2:
        category, holds = 1 - category, True
    operand = term if category is None else categories[category]
    return Condition(operator="=" if holds else "!=", operand=operand)


def _worded(explanation: found.Reasoning, schema: Schema, row: Frame, answer: Bools) -> Explanation:
    def named(variable: found.Variable) -> dict[str, Any]:
        kind, number, term = variable
        value = bool(answer[number]) if kind == "label" else _value_of(number, term, schema, row)
        return {"kind": kind, "name": name_of(variable, schema), "value": value}

    def factors(terms: list[found.Term]) -> list[Factor]:
        return [Factor(**named(variable), weight=weight) for variable, weight in terms]

    def path_step(step: found.PathStep) -> PathStep:
        whole = step.split.variable._replace(term=None)
        return PathStep(**named(whole), **dict(condition_of(step, schema)))

    return Explanation(
        method=explanation.method,
        note=_NOTES[explanation.method],
        path=[path_step(step) for step in explanation.path],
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


def _value_of(feature: int, term: str | None, schema: Schema, row: Frame) -> Value:
    match row.typed.get(feature):
        case Texts(strings):
            return term or strings[0][:_MOST_LETTERS] or None
        case Lists(items):
            is_length = term in (None, "length") and term not in items[0]
            return f"{len(items[0])} items" if is_length else term
        case Dates(seconds):
            return None if np.isnan(seconds[0]) else _as_date(seconds[0], term)
        case Vectors(values):
            return None if np.isnan(values).all() else f"{values.size} numbers"
        case Numbers(values):
            return None if np.isnan(values[0]) else float(values[0])
    value, categories = row.values[0, feature], schema.features[feature].categories
    if np.isnan(value):
        return None
    return _as_written(value) if categories is None else categories[int(value)]


def _as_date(seconds: float, part: str | None = None) -> str:
    moment = np.datetime64(int(seconds // 1), "s")
    if part not in _DATE_PARTS:
        return str(moment)
    return f"{moment.item():{_DATE_PARTS[part]}}"


def _as_written(number: np.floating[Any]) -> float:
    """0.1, where widening the single-precision number would give 0.10000000149."""
    return float(str(number))
