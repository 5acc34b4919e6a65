"""Ranking algorithms by cross-validation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

from app.jobs.tasks import Plan, TaskResult
from app.services.recipes import Recipe
from app.services.results import ComparisonResult, rank
from app.services.tasks.base import JobInput, JobKind
from app.services.tasks.learning import LearningTask, leak_warnings
from core.evaluation import Evaluation, try_split
from core.folds import splits
from core.monitor import Monitor
from core.query.types import Objective
from core.state import State
from labelset.errors import InvalidDataError
from labelset.tables.parsed import ParsedRows


class CrossValidationTask(LearningTask):
    """Each part is one algorithm on one fold."""

    job_kind: ClassVar[JobKind] = "evaluate"

    kind: Literal["compare"] = "compare"
    recipes: list[Recipe]
    folds: int
    seed: int
    objective: Objective

    @property
    def algorithms(self) -> list[str]:
        return [recipe.algorithm for recipe in self.recipes]

    @property
    def plan(self) -> Plan:
        return Plan(parts=len(self.recipes) * self.folds)

    def checked(self, dataset: ParsedRows) -> ParsedRows:
        """Refuses rows that cannot be split, and warns if they allow fewer folds."""
        if len(dataset) < self.folds:
            raise InvalidDataError(
                f"{self.folds} folds need at least as many rows, and there are {len(dataset)}. "
                "Send more rows, or lower folds."
            )
        possible = len(splits(dataset.examples(), self.folds, self.seed))
        if possible < 2:
            raise InvalidDataError(
                "The times in time_column allow only one split, and cross-validation needs two. "
                "Train on the earlier rows, and evaluate that model on the later ones."
            )
        if possible == self.folds:
            return dataset
        warning = (
            f"There are {possible} folds and not {self.folds}, since rows of one group or time, "
            "and identical rows, stay together."
        )
        return replace(dataset, warnings=(*dataset.warnings, warning))

    def run_part(self, job: JobInput, part: int, monitor: Monitor) -> State:
        recipe, fold = divmod(part, self.folds)
        examples, rules = job.examples(self.encoder), self.compiled_rules(job.schema)
        possible = splits(examples, self.folds, self.seed)
        if fold >= len(possible):
            return State({}, {})
        estimator = self.recipes[recipe].estimator(self.seed)
        evaluation = try_split(estimator, examples, possible[fold], self.objective, rules)
        return State(evaluation.to_json(), {})

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        trials = []
        for number, recipe in enumerate(self.recipes):
            own = parts[number * self.folds : (number + 1) * self.folds]
            trials.append((recipe, [Evaluation.from_json(p.document) for p in own if p.document]))
        result = ComparisonResult(
            objective=self.objective,
            folds=len(trials[0][1]),
            seed=self.seed,
            ranking=rank(trials, self.objective, job.schema.labels),
        )
        warnings = leak_warnings(job.rows.examples, job.schema)
        return TaskResult({"result": result.model_dump(mode="json"), "warnings": warnings})
