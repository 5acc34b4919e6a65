"""The base of every algorithm, in scikit-learn's manner."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from core.arrays import Bools, Floats
from core.calibration.held_out import HeldOut, Outcome
from core.errors import CoreError
from core.examples import Examples, Size
from core.folds import stratified_folds
from core.model import Model
from core.monitor import SILENT, Monitor
from core.parallel import in_parallel
from core.parameters import check_parameters, parameter
from core.predictor import Predictor
from core.query.types import Query

MAX_SEED = 2**32 - 1

_CALIBRATION_FOLDS = 5


@dataclass(kw_only=True, eq=False)
class Estimator(ABC):
    """Fields are the parameters. `fit` sets `model_`, which answers every kind of query."""

    seed: int = parameter(0, "Seeds all randomness, in training and prediction.", ge=0, le=MAX_SEED)
    calibrate: bool = parameter(
        False, "Cross-validate on the training rows, for held-out scores and `confidence`."
    )

    def fit(
        self, X: Any, Y: Any, *, categorical: Iterable[int] = (), monitor: Monitor = SILENT
    ) -> Self:
        """X is dense or sparse, with NaN for missing. `categorical` columns hold integer codes."""
        check_parameters(self)
        self.model_ = self._fit(Examples.checked(X, Y, categorical), monitor)
        return self

    def predict(self, X: Any) -> Bools:
        return self._fitted.answer(X).sets

    def predict_proba(self, X: Any) -> Floats:
        """Each label's marginal probability."""
        marginals = self._fitted.answer(X, Query(objective="hamming", marginals=True)).marginals
        assert marginals is not None
        return marginals

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return asdict(self)

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise CoreError(f"{type(self).__name__} has no parameter {min(unknown)}.")
        vars(self).update(params)
        return self

    @abstractmethod
    def _learn(self, examples: Examples, monitor: Monitor) -> Predictor: ...

    @abstractmethod
    def _memory(self, size: Size) -> int:
        """Roughly the peak bytes of `_learn`, beyond the examples themselves."""

    def _fit(self, examples: Examples, monitor: Monitor) -> Model:
        model = self._wrap(self._learn(examples, monitor), examples)
        if not self.calibrate or len(examples) < 2:
            return model
        return replace(model, held_out=self._hold_out(examples, model.allow_empty))

    def _wrap(self, predictor: Predictor, examples: Examples) -> Model:
        allow_empty = examples.has_empty_set
        return Model(predictor, examples.n_features, examples.n_labels, allow_empty, int(self.seed))

    def _hold_out(self, examples: Examples, allow_empty: bool) -> HeldOut:
        folds = stratified_folds(examples.labels, min(_CALIBRATION_FOLDS, len(examples)), self.seed)

        def try_fold(fold: int) -> Outcome:
            seen, unseen = examples.split(folds == fold)
            model = replace(self._wrap(self._learn(seen, SILENT), seen), allow_empty=allow_empty)
            answers = model.answer(unseen.values)
            of_truth = model.log_probability(unseen.values, unseen.labels)
            return Outcome(unseen.labels, answers.sets, answers.log_probability, of_truth)

        return HeldOut.of(in_parallel(try_fold, range(folds.max() + 1)))

    @property
    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):
            raise CoreError(f"Call fit on this {type(self).__name__} first.")
        return self.model_


def learn(estimator: Estimator, examples: Examples) -> Predictor:
    """For an algorithm that is built from others."""
    return estimator._learn(examples, SILENT)


def memory_needed(estimator: Estimator, examples: Examples) -> int:
    """A rough peak in bytes, by which a fit that cannot succeed is refused before it starts."""
    size = examples.size
    return 4 * size.stored + estimator._memory(size)
