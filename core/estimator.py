"""The base of every algorithm, in scikit-learn's manner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from numbers import Integral, Real
from types import NoneType, SimpleNamespace
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
from scipy.sparse import issparse

from core.arrays import Bools, Floats
from core.calibration import Unseen
from core.duplicates import copy_ids
from core.errors import CoreError
from core.examples import Examples, Size
from core.features.encoding import Encoding
from core.folds import Split, splits
from core.frame import column_names, in_order
from core.memory import PROCESS_BYTES, examples_memory, logistic_memory
from core.model import Model
from core.monitor import SILENT, Monitor
from core.parallel import in_parallel
from core.predictor import Predictor
from core.query.ruled import allowed_cases
from core.query.rules import Rules
from core.query.types import Query

# Parameters as dataclass fields that carry their own description and bounds.

Value = TypeVar("Value")

_NUMBERS: dict[type, type] = {int: Integral, float: Real}


def parameter(
    default: Value, description: str, *, ge: float | None = None, le: float | None = None
) -> Value:
    """The metadata's keys are those of pydantic's `Field`, so a schema can be drawn from it."""
    bounds = {name: bound for name, bound in (("ge", ge), ("le", le)) if bound is not None}
    return field(default=default, metadata={"description": description, **bounds})


def check_parameters(holder: Any) -> None:
    hints = get_type_hints(type(holder))
    for declared in fields(holder):
        name, hint, value = declared.name, hints[declared.name], getattr(holder, declared.name)
        if NoneType in get_args(hint):
            if value is None:
                continue
            hint = get_args(hint)[0]
        if get_origin(hint) is Literal:
            if value not in get_args(hint):
                raise CoreError(f"{name} must be one of {', '.join(get_args(hint))}.")
        elif not isinstance(value, _NUMBERS.get(hint, hint)):
            raise CoreError(f"{name} must be of type {hint.__name__}.")
        low, high = declared.metadata.get("ge"), declared.metadata.get("le")
        if low is not None and not low <= value <= high:
            raise CoreError(f"{name} must be between {low} and {high}.")


MAX_SEED = 2**32 - 1
MOST_PAIRED_LABELS = 2000
"""For the algorithms that hold a table of all pairs of labels."""

_CALIBRATION_FOLDS = 5
# Weights count as rows. Past this many, priors are negligible and single precision is at risk.
_MOST_WEIGHT = 1e9


class Fitted(NamedTuple):
    predictor: Predictor
    unseen: Sequence[Unseen] = ()
    """Training rows with their posteriors from fits without them, for calibration."""


@dataclass(kw_only=True, eq=False)
class Estimator(ABC):
    """Fields are the parameters. `fit` sets `model_`, which answers every kind of query."""

    most_labels: ClassVar[int | None] = MOST_PAIRED_LABELS

    seed: int = parameter(0, "Seeds all randomness, in training and prediction.", ge=0, le=MAX_SEED)
    calibrate: bool = parameter(
        False, "Cross-validate on the training rows, for held-out scores and `confidence`."
    )

    def fit(
        self,
        X: Any,
        Y: Any,
        *,
        categorical: Iterable[int] = (),
        sample_weight: Any = None,
        monitor: Monitor = SILENT,
    ) -> Self:
        """Learn from labelled rows.

        X: rows by features; an array, a sparse matrix or a data frame. NaN is a missing value.
        Y: rows by labels, each 0 or 1. NaN is unknown.
        categorical: the places of the columns that hold integer codes.
        sample_weight: for each row, the number of rows that it counts as.
        """
        examples = Examples.checked(X, Y, categorical, sample_weight)
        model = self.fit_examples(replace(examples, label_names=column_names(Y)), monitor=monitor)
        self.model_ = replace(model, feature_names=column_names(X))
        self.n_features_in_ = model.n_features
        self.classes_ = np.tile([False, True], (model.n_labels, 1))
        self._label_names = column_names(Y)
        return self

    def fit_examples(
        self, examples: Examples, rules: Rules | None = None, monitor: Monitor = SILENT
    ) -> Model:
        return self._build(examples, rules, lambda encoded: self._fit(encoded, monitor))

    def predict(self, X: Any) -> Annotated[Bools, "rows labels"]:
        """The most probable set for each row of X, which is rows by features."""
        return self._model.answer(X).sets

    def predict_proba(self, X: Any) -> Annotated[Floats, "rows labels"]:
        """Each label's marginal probability for each row of X, which is rows by features."""
        marginals = self._model.answer(X, Query(objective="hamming", marginals=True)).marginals
        assert marginals is not None
        return marginals

    def score(self, X: Any, Y: Any, sample_weight: Any = None) -> float:
        """Exact match: the share of rows whose known labels are all right. Shapes as in `fit`."""
        predicted = self.predict(X)
        truth = Examples.checked(predicted, in_order(Y, self._label_names), (), sample_weight)
        if truth.n_labels != predicted.shape[1]:
            raise CoreError(f"Expected {predicted.shape[1]} labels.")
        wrong = (predicted != truth.labels) & (True if truth.known is None else truth.known)
        return float(np.average(~wrong.any(axis=1), weights=truth.weights))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return asdict(self)

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise CoreError(f"{type(self).__name__} has no parameter {min(unknown)}.")
        vars(self).update(params)
        return self

    def check_labels(self, n_labels: int) -> None:
        if self.most_labels is not None and n_labels > self.most_labels:
            raise CoreError(
                f"This algorithm takes at most {self.most_labels:,} labels, and there are "
                f"{n_labels:,}. Use the algorithm auto, which takes many more."
            )

    def __sklearn_tags__(self) -> SimpleNamespace:
        return multi_label_tags()

    @abstractmethod
    def _learn(self, examples: Examples, monitor: Monitor) -> Predictor:
        """From encoded examples."""

    @abstractmethod
    def _memory(self, size: Size) -> int:
        """At least the peak bytes of `_learn`, beyond the examples themselves."""

    def _fit(self, examples: Examples, monitor: Monitor) -> Fitted:
        return Fitted(self._learn(examples, monitor), self._cross_validate(examples))

    def _cross_validate(self, examples: Examples) -> list[Unseen]:
        if not self.calibrate or len(examples) < 2:
            return []

        def without(split: Split) -> Unseen:
            predictor = self._learn(examples.take(split.train), SILENT)
            return Unseen(
                split.test, lambda rows: predictor.posteriors(examples.values[split.test[rows]])
            )

        count = min(_CALIBRATION_FOLDS, len(examples))
        return list(in_parallel(without, splits(examples, count, self.seed)))

    def _prepare(self, examples: Examples, rules: Rules | None) -> "_Prepared":
        check_parameters(self)
        self.check_labels(examples.n_labels)
        if (weights := examples.weights) is not None:
            shrink = min(1, _MOST_WEIGHT / weights.max() / (weights / weights.max()).sum())
            examples = replace(examples, weights=weights * shrink)
            examples = examples.take(np.flatnonzero(weights * shrink))
        examples = replace(examples, copies=copy_ids(examples)) if len(examples) else examples
        if rules is not None:
            examples = rules.complete(examples)
            if allowed_cases(rules) is not None:
                examples = replace(examples, ruled_labels=tuple(rules.touched.tolist()))
        encoding = Encoding.fit(examples)
        return _Prepared(examples, encoding, encoding.encode(examples) if encoding else examples)

    def _build(
        self, examples: Examples, rules: Rules | None, fit: Callable[[Examples], Fitted]
    ) -> Model:
        given, encoding, encoded = self._prepare(examples, rules)
        predictor, unseen = fit(encoded)
        return Model.build(predictor, given, encoding, rules, int(self.seed), unseen)

    @property
    def _models_held(self) -> int:
        """At the end of a fit."""
        return 1 + _CALIBRATION_FOLDS * self.calibrate

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise CoreError(f"Call fit on this {type(self).__name__} first.")
        return self.model_


class _Prepared(NamedTuple):
    given: Examples
    """With their implied labels, and without the rows that weigh nothing."""
    encoding: Encoding | None
    encoded: Examples


def memory_needed(estimator: Estimator, examples: Examples) -> int:
    """A bound on a process's peak bytes in one fit, so that a hopeless one is refused at once."""
    size = examples.size
    of_fit = estimator._memory(size)
    if examples.known is not None:
        # Unknown labels are drawn from a logistic chain, unless they are too many for one.
        drawing = logistic_memory(size) if size.labels <= MOST_PAIRED_LABELS else 0
        of_fit = max(of_fit, drawing) + (24 if drawing else 4) * size.rows * size.labels
    copies = 2 + estimator.calibrate
    return PROCESS_BYTES + examples_memory(size, issparse(examples.values), copies) + of_fit


# What scikit-learn asks an estimator about itself, answered without importing it.


def multi_label_tags() -> SimpleNamespace:
    """Has the fields of `sklearn.utils.Tags`."""
    return SimpleNamespace(
        estimator_type="classifier",
        target_tags=SimpleNamespace(
            required=True,
            one_d_labels=False,
            two_d_labels=True,
            positive_only=False,
            multi_output=True,
            single_output=False,
        ),
        classifier_tags=SimpleNamespace(poor_score=False, multi_class=False, multi_label=True),
        transformer_tags=None,
        regressor_tags=None,
        array_api_support=False,
        no_validation=False,
        non_deterministic=False,
        requires_fit=True,
        _skip_test=False,
        input_tags=SimpleNamespace(
            one_d_array=False,
            two_d_array=True,
            three_d_array=False,
            sparse=True,
            categorical=False,
            string=False,
            dict=False,
            positive_only=False,
            allow_nan=True,
            pairwise=False,
        ),
    )
