"""The fields of requests, each as a JSON body and as a form, and of the reply with predictions."""

import sys
from functools import cache
from typing import Any

from pydantic import Field, create_model

from app.services.submissions import (
    Source,
    StoredDataset,
)
from app.serving.cache import LoadedModel
from labelset.documented import Documented, DocumentedRequest
from labelset.errors import RequestError
from labelset.evaluation import ModelId
from labelset.explanation import Explanation
from labelset.limits import Limits
from labelset.names import DatasetText, ReferenceText
from labelset.options import FileOptions, PredictOptions
from labelset.predicting import Question
from labelset.sources import FeaturesBody, RowsBody, RowsForm
from labelset.validation import Strict


class _OrDataset(DocumentedRequest):
    dataset: DatasetText | None = None
    """In place of rows: a stored dataset, as `name` or `name@revision`."""


class JobBody(_OrDataset, RowsBody):
    def source(self) -> Source:
        if self.dataset is None:
            return self.sent()
        _check_unused(self, "features", "sparse_features", "feature_names", "labels", "label_names")
        return StoredDataset(self.dataset, self.sent().options)


class JobForm(_OrDataset, RowsForm):
    def source(self) -> Source:
        if self.dataset is None:
            return self.sent()
        _check_unused(self, "file", "label_columns", "labels_xml")
        return StoredDataset(self.dataset, FileOptions.of(self))


def _check_unused(request: Strict, *names: str) -> None:
    for name in (*names, "label_values"):
        if getattr(request, name):
            raise RequestError(f"A dataset has its own rows and labels. Leave `{name}` out.")


@cache
def job_request(name: str, options: type[Strict]) -> tuple[type[JobBody], type[JobForm]]:
    """A route's own options, with its rows as JSON and as a form."""
    own: Any = () if options is Strict else (options,)
    return create_model(f"{name}Body", __base__=(JobBody, *own)), create_model(
        f"{name}Form", __base__=(JobForm, *own)
    )


class _Subject(DocumentedRequest):
    model: ReferenceText
    """`name` (the latest version), `name@3` or `name@alias`."""


class PredictBody(FeaturesBody, PredictOptions, _Subject):
    def question(self, loaded: LoadedModel, limits: Limits) -> Question[LoadedModel]:
        return Question.of(loaded, self.sent().read(limits, "predict", loaded.card.columns), self)


class PredictForm(RowsForm, PredictOptions, _Subject):
    @property
    def row_count(self) -> int:
        """Unknown until the file is read."""
        return sys.maxsize

    def question(self, loaded: LoadedModel, limits: Limits) -> Question[LoadedModel]:
        return Question.of(loaded, self.sent().read(limits, "predict", loaded.card.columns), self)


class LabelSet(Documented):
    labels: list[str]
    """Names, in the order of the training data."""
    probability: float
    """The joint probability of exactly this set, given the row and its known labels."""
    log_probability: float | None
    """null where the probability is 0."""


class RankedLabel(Documented):
    label: str
    probability: float


class Prediction(LabelSet):
    exact: bool
    """True only when the answer is proven optimal under the model."""
    estimated: list[str]
    """The fields of this answer that come from sampling."""
    log_joint: float | None = None
    """Generative models only: log P(x, y), with x as binarized."""
    confidence: float | None = None
    """Models with held-out scores: the calibrated chance that the set is entirely right."""
    unfamiliar: bool | None = None
    """Whether the row is unlike the training rows. Models of earlier releases cannot tell."""
    accepted: bool | None = None
    """With `accept`: whether the answer is among those for which the guarantee holds."""
    sure: list[str] = Field(default_factory=list)
    """With `coverage`: the true set holds all of these."""
    possible: list[str] = Field(default_factory=list)
    """With `coverage`: the true set holds nothing outside `sure` and these."""
    applied: list[str] = Field(default_factory=list)
    """With `precision`: the labels that are safe to apply. Empty if it is unfamiliar."""
    alternatives: list[LabelSet] = Field(default_factory=list)
    """The `top_k - 1` most probable other sets found, best first."""
    marginals: dict[str, float] = Field(default_factory=dict)
    ranked: list[RankedLabel] = Field(default_factory=list)
    """The `top_labels` most probable single labels, best first."""
    identifiers: dict[str, str] = Field(default_factory=dict)
    """The row's text in the `keep_columns` of a file."""
    explanation: Explanation | None = None
    """With `explain`: why the answer has each of its labels."""


class Predictions(Documented):
    model: ModelId
    allow_empty: bool
    warnings: list[str]
    predictions: list[Prediction]
