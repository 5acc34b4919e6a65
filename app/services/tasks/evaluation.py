"""A request to evaluate, which is for one of two tasks."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from app.jobs.tasks import Submission
from app.services.recipes import Algorithm, Recipe
from app.services.sources import Source
from app.services.tasks.cross_validation import CrossValidationTask
from app.services.tasks.draft import JobDraft
from app.services.tasks.learning import LearningOptions, read_training_rows
from app.services.tasks.scoring import prepare_scoring
from core.query.types import Objective
from labelset.names import ReferenceText


def _as_recipe(given: object) -> object:
    return {"algorithm": given} if isinstance(given, str) else given


_Choice = Annotated[Recipe, BeforeValidator(_as_recipe, json_schema_input_type=Algorithm | Recipe)]


class EvaluateOptions(LearningOptions):
    model: ReferenceText | None = None
    """A stored model to score on the rows."""
    baseline: ReferenceText | None = None
    """Another stored model, with which `model` is compared on the same rows."""
    algorithms: Annotated[list[_Choice], Field(min_length=1, max_length=64)] | None = None
    """In place of `model`: algorithms to cross-validate on the same folds, and rank."""
    folds: int = Field(5, ge=2, le=100)
    objective: Objective = "exact_match"
    """What predictions are chosen for, and algorithms ranked by."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if (self.model is None) == (self.algorithms is None):
            raise ValueError("give either model, to score it, or algorithms, to compare them")
        if self.model is None and self.baseline is not None:
            raise ValueError("baseline goes with model, and not with algorithms")
        if self.model is not None and (self.rules is not None or self.encoder is not None):
            raise ValueError("rules and encoder go with algorithms, as a model has its own")
        return self


def prepare_evaluation(draft: JobDraft, source: Source, options: EvaluateOptions) -> Submission:
    if options.model is not None:
        return prepare_scoring(draft, source, options.model, options.baseline, options.objective)
    recipes = [recipe.completed() for recipe in options.algorithms or ()]
    dataset, encoder, memory = read_training_rows(draft, source, options, recipes)
    task = CrossValidationTask(
        recipes=recipes,
        folds=options.folds,
        objective=options.objective,
        seed=options.seed,
        rules=options.rules,
        encoder=encoder,
    )
    return draft.submission(task, task.checked(dataset), memory)
