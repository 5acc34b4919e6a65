"""The core's algorithms as requests choose them. Everything here is drawn from its registry."""

from dataclasses import fields
from functools import cache
from inspect import getdoc
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_type_hints

from pydantic import Field, create_model

from core.estimator import MAX_SEED, Estimator
from core.registry import ALGORITHMS, DEFAULT_ALGORITHM
from labelset.validation import Strict, validate

if TYPE_CHECKING:
    Algorithm = str
else:
    Algorithm = Literal[tuple(ALGORITHMS)]

Seed = Annotated[int, Field(ge=0, le=MAX_SEED, description="Seeds all randomness.")]


class Recipe(Strict):
    algorithm: Algorithm = DEFAULT_ALGORITHM
    params: dict[str, Any] = Field(default_factory=dict)
    """The algorithm's own parameters. An unknown key is an error."""

    def completed(self) -> "Recipe":
        """Check the parameters and spell out their defaults, which a later release may change."""
        given = {name: value for name, value in self.params.items() if value is not None}
        params = validate(params_model(self.algorithm), given, at="params")
        return Recipe(algorithm=self.algorithm, params=params.model_dump())

    def estimator(self, seed: int) -> Estimator:
        return ALGORITHMS[self.algorithm](seed=seed, **self.params)


@cache
def params_model(algorithm: str) -> type[Strict]:
    estimator = ALGORITHMS[algorithm]
    hints = get_type_hints(estimator)
    declared: dict[str, Any] = {
        field.name: (hints[field.name], Field(field.default, **field.metadata))
        for field in fields(estimator)
        if field.name != "seed"
    }
    description = f"The params of `{algorithm}`. {getdoc(estimator)}"
    name = algorithm.title().replace("_", "") + "Params"
    return create_model(name, __base__=Strict, __doc__=description, **declared)
