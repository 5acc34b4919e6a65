"""Training a new version of a model."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import ClassVar, Literal

from app.errors import ModelNotFoundError
from app.jobs.tasks import Plan, Submission, TaskResult
from app.services.recipes import Recipe
from app.services.sources import Source
from app.services.tasks.base import JobInput, JobKind
from app.services.tasks.draft import JobDraft
from app.services.tasks.learning import (
    LearningOptions,
    LearningTask,
    leak_warnings,
    read_training_rows,
)
from app.store.catalog import Catalog
from core.algorithms.chains.estimators import M2CC
from core.monitor import Monitor
from core.state import State
from labelset.errors import DamagedFileError
from labelset.messages import listing
from labelset.model_file import ModelCard, ModelFile
from labelset.names import Name, Reference
from labelset.tables.schema import Schema


class TrainOptions(LearningOptions, Recipe):
    name: Name
    """Training a name again adds a version."""


def prepare_training(draft: JobDraft, source: Source, options: TrainOptions) -> Submission:
    recipe = options.completed()
    dataset, encoder, memory = read_training_rows(draft, source, options, [recipe])
    task = TrainingTask(
        name=options.name, recipe=recipe, seed=options.seed, rules=options.rules, encoder=encoder
    )
    return draft.submission(task, dataset, memory)


class TrainingTask(LearningTask):
    """Its parts, if it has any, are the restarts of an order search."""

    job_kind: ClassVar[JobKind] = "train"
    adds_version: ClassVar[bool] = True

    kind: Literal["train"] = "train"
    name: str
    recipe: Recipe
    seed: int

    @property
    def subject(self) -> str:
        return self.name

    @property
    def algorithms(self) -> list[str]:
        return [self.recipe.algorithm]

    @property
    def plan(self) -> Plan:
        estimator = self.recipe.estimator(self.seed)
        if isinstance(estimator, M2CC) and estimator.restarts > 1:
            return Plan(parts=estimator.restarts, steps=max(1, estimator.order_iterations))
        return Plan()

    def run_part(self, job: JobInput, part: int, monitor: Monitor) -> State:
        estimator, examples = self.recipe.estimator(self.seed), job.examples(self.encoder)
        assert isinstance(estimator, M2CC)
        start = time.perf_counter()
        found = estimator.run_restart(examples, self.compiled_rules(job.schema), part, monitor)
        seconds = time.perf_counter() - start
        return State({"search": found.document, "seconds": seconds}, found.arrays)

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        estimator, schema, staged = self.recipe.estimator(self.seed), job.schema, job.staged
        examples, rules = job.examples(self.encoder), self.compiled_rules(schema)
        start = time.perf_counter() - sum(part.document["seconds"] for part in parts)
        if parts and isinstance(estimator, M2CC):
            searches = [State(document["search"], arrays) for document, arrays in parts]
            model = estimator.fit_best(examples, rules, searches)
        else:
            model = estimator.fit_examples(examples, rules, monitor)
        seconds = time.perf_counter() - start
        warnings = leak_warnings(examples, schema)
        card = ModelCard(
            algorithm=self.recipe.algorithm,
            params=self.recipe.params,
            seed=self.seed,
            columns=schema,
            data=staged.data,
            fingerprint=staged.fingerprint,
            warnings=staged.warnings + warnings,
            trained_at=datetime.now(UTC),
            fit_seconds=seconds,
            release=version("labelset"),
            encoder=self.encoder,
            dataset=staged.dataset,
        )
        changes = _changes(job.workspace.store.models, self.name, schema)
        return TaskResult({"warnings": [*warnings, *changes]}, ModelFile(card, model))


def _changes(catalog: Catalog, name: str, new: Schema) -> Iterator[str]:
    """Warnings of whatever would break a program that calls the name's latest version."""
    try:
        latest = catalog.resolve(Reference(name))
        old = catalog.load(latest).card.columns
    except (ModelNotFoundError, DamagedFileError):
        return
    old_types = {feature.name: feature.type for feature in old.features}
    types = {feature.name: feature.type for feature in new.features}
    added = [column for column in types if column not in old_types]
    dropped = [column for column in old_types if column not in types]
    retyped = [column for column, kind in types.items() if old_types.get(column, kind) != kind]
    labels = set(new.labels)
    if added:
        yield f"This version needs columns that {latest} does not: {listing(added)}."
    if dropped:
        yield f"This version does not read these columns of {latest}: {listing(dropped)}."
    if retyped:
        yield f"These columns have another type than in {latest}: {listing(retyped)}."
    if not added and not dropped and list(types) != list(old_types):
        yield f"The columns are in another order than in {latest}, so arrays need feature_names."
    if lost := [label for label in old.labels if label not in labels]:
        yield f"This version lacks labels that {latest} has: {listing(lost)}."
