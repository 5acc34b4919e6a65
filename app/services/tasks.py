"""What a job is asked to do. These are stored with it, so a new field needs a default."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from app.data.summary import DataSummary
from app.names import ModelVersion
from app.services.recipes import Recipe
from core.query.types import Objective


class Training(BaseModel):
    kind: Literal["train"] = "train"
    name: str
    recipe: Recipe
    seed: int


class Scoring(BaseModel):
    kind: Literal["score"] = "score"
    model: ModelVersion
    objective: Objective


class Comparison(BaseModel):
    kind: Literal["compare"] = "compare"
    recipes: list[Recipe]
    folds: int
    seed: int
    objective: Objective


Task = Training | Scoring | Comparison


class Order(BaseModel):
    """A task, and what is known of the rows that were spooled for it."""

    task: Annotated[Task, Field(discriminator="kind")]
    data: DataSummary
    fingerprint: str
    warnings: list[str]
    memory: int = 0
    """The estimated peak bytes of one fit, which bounds how many may run side by side."""
