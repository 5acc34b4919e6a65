"""Evaluation: checking a request, and later scoring a model or comparing algorithms."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from app.api.intake.parsing import parse
from app.api.intake.payload import Payload
from app.api.schemas.rows import LabelledRows, Upload
from app.data.dataset import Schema
from app.errors import InvalidDataError
from app.names import ReferenceText
from app.services.recipes import Algorithm, Recipe, Seed
from app.services.scores import ComparisonResult, Metrics, ScoringResult, per_label, rank
from app.services.staging import check_memory, stage
from app.services.tasks import Comparison, Order, Scoring
from app.serving.workspace import Workspace
from app.validation import Strict
from core.evaluation.scoring import cross_validate, evaluate
from core.examples import Examples
from core.folds import stratified_folds
from core.model import Model
from core.monitor import Monitor
from core.query.types import Objective


def _as_recipe(given: object) -> object:
    return {"algorithm": given} if isinstance(given, str) else given


_Choice = Annotated[Recipe, BeforeValidator(_as_recipe, json_schema_input_type=Algorithm | Recipe)]


class _Options(Strict):
    model: ReferenceText | None = None
    """A stored model to score on the rows."""
    algorithms: Annotated[list[_Choice], Field(min_length=1, max_length=64)] | None = None
    """In place of `model`: algorithms to cross-validate on the same folds, and rank."""
    folds: int = Field(5, ge=2, le=100)
    seed: Seed = 0
    objective: Objective = "exact_match"
    """What predictions are chosen for, and algorithms ranked by."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if (self.model is None) == (self.algorithms is None):
            raise ValueError("give either model, to score it, or algorithms, to compare them")
        return self


class EvaluateBody(LabelledRows, _Options):
    pass


class EvaluateForm(Upload, _Options):
    pass


def order_evaluation(workspace: Workspace, payload: Payload) -> Order:
    limits = workspace.settings
    request = parse(payload, EvaluateBody, EvaluateForm, limits)
    if request.model is not None:
        loaded = workspace.cache.current(request.model)
        dataset = request.read(limits, "evaluate", loaded.card.columns)
        return stage(Scoring(model=loaded.version, objective=request.objective), dataset, payload)

    recipes = [recipe.completed() for recipe in request.algorithms or ()]
    dataset = request.read(limits, "train")
    if len(dataset) < request.folds:
        raise InvalidDataError(
            f"{request.folds} folds need at least as many rows, and there are {len(dataset)}. "
            "Send more rows, or lower folds."
        )
    task = Comparison(
        recipes=recipes, folds=request.folds, seed=request.seed, objective=request.objective
    )
    return stage(task, dataset, payload, check_memory(recipes, dataset, limits))


def score(task: Scoring, model: Model, schema: Schema, examples: Examples) -> ScoringResult:
    evaluation = evaluate(model, examples.values, examples.labels, task.objective)
    return ScoringResult(
        objective=task.objective,
        scores=Metrics.of(evaluation.scores),
        per_label=per_label(evaluation.labels, schema.labels),
        predict_seconds=evaluation.predict_seconds,
    )


def compare(
    task: Comparison, schema: Schema, examples: Examples, monitor: Monitor
) -> ComparisonResult:
    folds = stratified_folds(examples.labels, task.folds, task.seed)
    estimators = [recipe.estimator(task.seed) for recipe in task.recipes]
    evaluations = cross_validate(estimators, examples, folds, task.objective, monitor)
    trials = list(zip(task.recipes, evaluations, strict=True))
    return ComparisonResult(
        objective=task.objective,
        folds=task.folds,
        seed=task.seed,
        ranking=rank(trials, task.objective, schema.labels),
    )
