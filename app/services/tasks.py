"""The kinds of job, as a worker runs them: read the spool, call the library, give the result.

These models are stored with each job, so a new field needs a default.
"""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from statistics import fmean, stdev
from typing import Annotated, Any, ClassVar, Literal, cast

import numpy as np
from pydantic import BaseModel, Field

from app.errors import ModelNotFoundError
from app.jobs.records import Json
from app.jobs.spool import Spool
from app.jobs.tasks import TaskPlan, TaskResult
from app.services.datasets.drafts import SCORING_NAMES, save_draft
from app.serving.workspace import Workspace
from app.store.catalog import Catalog
from core.algorithms.chains.estimators import M2CC
from core.arrays import to_dense
from core.evaluation import Evaluation, audit, evaluate, try_split
from core.examples import Examples
from core.folds import Split, splits
from core.frame import Frame, Texts
from core.metrics import LabelCounts, Scores
from core.monitor import Monitor, WithinStep
from core.query.types import Objective
from core.state import Arrays, State
from labelset.documented import OMIT_NONE, Documented
from labelset.encoders import embed, with_reader, with_vectors
from labelset.errors import DamagedFileError
from labelset.evaluation import (
    DriftResult,
    LabelMetrics,
    Metrics,
    ModelId,
    Rival,
    ScoringResult,
    calibrate,
    find_drift,
    per_label,
    score,
)
from labelset.messages import listing
from labelset.model_file import ModelFile
from labelset.names import DatasetRevision, EncoderId, ModelVersion, Reference
from labelset.options import Recipe, RuleSpec
from labelset.tables.schema import Schema
from labelset.training import NamedExamples, Provenance, Training, leak_warnings


class Contender(Documented):
    rank: int
    algorithm: str
    params: dict[str, Any]
    scores: Metrics
    """The mean over folds."""
    spread: Metrics
    """The sample standard deviation over folds."""
    fold_scores: list[Metrics]
    per_label: dict[str, LabelMetrics]
    """From the folds' predictions pooled."""
    fit_seconds: float
    """The mean for one fold."""
    predict_seconds: float


class ComparisonResult(Documented):
    objective: Objective
    folds: int
    seed: int
    ranking: list[Contender]
    """Best first by the objective's own metric; ties keep the order of the request."""


class Suspect(Documented):
    row: int
    """Its place in the input, from 1."""
    id: Annotated[str | None, OMIT_NONE] = None
    given: list[str]
    suggested: list[str]
    score: float
    """From 0 to 1: the higher, the more doubtful the given set."""


class AuditResult(Documented):
    suspects: list[Suspect]
    """Most doubtful first."""


Result = ScoringResult | ComparisonResult | AuditResult | DriftResult


def rank(
    trials: Sequence[tuple[Recipe, list[Evaluation]]], objective: Objective, labels: Sequence[str]
) -> list[Contender]:
    ordered = sorted(trials, key=lambda t: -fmean(getattr(f.scores, objective) for f in t[1]))
    return [_contender(place, *trial, labels) for place, trial in enumerate(ordered, start=1)]


def _contender(
    place: int, recipe: Recipe, folds: list[Evaluation], labels: Sequence[str]
) -> Contender:
    scores = [fold.scores for fold in folds]
    counts = [(fold.labels.hits, fold.labels.support, fold.labels.predicted) for fold in folds]
    return Contender(
        rank=place,
        algorithm=recipe.algorithm,
        params=recipe.params,
        scores=_across(scores, fmean),
        spread=_across(scores, stdev),
        fold_scores=[Metrics.of(fold) for fold in scores],
        per_label=per_label(LabelCounts(*np.sum(counts, axis=0)), labels),
        fit_seconds=fmean(fold.fit_seconds or 0 for fold in folds),
        predict_seconds=fmean(fold.predict_seconds for fold in folds),
    )


def _across(folds: Sequence[Scores], combine: Callable[[list[float]], float]) -> Metrics:
    columns = {name: [getattr(fold, name) for fold in folds] for name in Metrics.model_fields}
    return Metrics.model_validate(
        {name: None if None in values else combine(values) for name, values in columns.items()}
    )


JobKind = Literal["train", "evaluate", "audit", "drift", "calibrate", "draft"]


class StagedData(Provenance):
    """What is known of a job's rows before it starts."""

    memory: int = 0
    """The estimated peak bytes of one fit, which bounds how many may run side by side."""
    resolved: dict[str, str] = Field(default_factory=dict)
    """What each reference in the request meant at the time."""


class JobInput:
    """A job's rows in the worker, read once for all of the parts that it runs."""

    def __init__(self, workspace: Workspace, staged: StagedData, spool: Spool) -> None:
        self.workspace, self.staged = workspace, staged
        self._spool, self._lock = spool, threading.Lock()
        self._rows: NamedExamples | None = None

    def rows(self, encoder: EncoderId | None) -> NamedExamples:
        """With the encoder's vectors for their texts."""
        with self._lock:
            if self._rows is None:
                rows = NamedExamples.from_state(self._spool.read_examples())
                self._rows = replace(rows, examples=self._embed(rows.examples, encoder))
            return self._rows

    def model(self, version: ModelVersion) -> ModelFile:
        file = self.workspace.store.models.load(version)
        self.workspace.settings.check_encoder(file.card.encoder)
        return file

    def _embed(self, examples: Examples, encoder: EncoderId | None) -> Examples:
        """Vectors cost more than many fits, so other workers and attempts find them spooled."""
        if encoder is None:
            return examples
        self.workspace.settings.check_encoder(encoder)
        if (saved := self._spool.load("vectors")) is None:
            typed = embed(examples.frame, encoder).typed.items()
            vectors = {str(p): c.embeddings for p, c in typed if isinstance(c, Texts)}
            saved = State({}, cast(Arrays, vectors))
            with self.workspace.store.lock("embeddings"):  # a blob takes one writer at a time
                self._spool.save("vectors", saved)
        texts = {
            p: Texts(c.strings, saved.arrays[str(p)])
            for p, c in examples.typed.items()
            if isinstance(c, Texts)
        }
        return with_reader(replace(examples, typed={**examples.typed, **texts}), encoder)


class TaskSpec(BaseModel):
    job_kind: ClassVar[JobKind]
    adds_version: ClassVar[bool] = False

    @property
    def subject(self) -> str | None:
        """The name of the model that is made or examined."""
        return None

    @property
    def algorithms(self) -> list[str]:
        return []

    @property
    def plan(self) -> TaskPlan:
        return TaskPlan()

    def run_part(self, job: JobInput, part: int, monitor: Monitor) -> State:
        """Only for a task whose plan has parts."""
        raise NotImplementedError

    @abstractmethod
    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult: ...


# Tasks that fit models


class _LearningTask(TaskSpec):
    rules: RuleSpec | None = None
    encoder: EncoderId | None = None

    def training(self, job: JobInput, recipe: Recipe, seed: int) -> Training:
        return Training(job.rows(self.encoder), recipe, seed, self.rules, self.encoder)


class TrainingTask(_LearningTask):
    """Its parts, if it has any, are the restarts of an order search."""

    job_kind: ClassVar[JobKind] = "train"
    adds_version: ClassVar[bool] = True

    kind: Literal["train"] = "train"
    name: str
    recipe: Recipe
    seed: int
    calibration_dataset: DatasetRevision | None = None
    """Its rows are the `extra` of the job's."""

    @property
    def subject(self) -> str:
        return self.name

    @property
    def algorithms(self) -> list[str]:
        return [self.recipe.algorithm]

    @property
    def plan(self) -> TaskPlan:
        estimator = self.recipe.estimator(self.seed)
        if isinstance(estimator, M2CC) and estimator.restarts > 1:
            return TaskPlan(parts=estimator.restarts, steps=max(1, estimator.order_iterations))
        return TaskPlan()

    def run_part(self, job: JobInput, part: int, monitor: Monitor) -> State:
        return self.training(job, self.recipe, self.seed).run_restart(part, monitor)

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        file = self.training(job, self.recipe, self.seed).fit(job.staged, monitor, parts)
        found = file.card.warnings[len(job.staged.warnings) :]
        if self.calibration_dataset:
            checked = NamedExamples.from_state(job.rows(self.encoder).extra).examples
            file, caveats = calibrate(file, with_vectors(checked, self.encoder))
            file.card.calibration_dataset, found = self.calibration_dataset, found + caveats
        changes = _changes(job.workspace.store.models, self.name, file.card.columns)
        return TaskResult({"warnings": [*found, *changes]}, file)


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


class DraftTask(_LearningTask):
    job_kind: ClassVar[JobKind] = "draft"

    kind: Literal["draft"] = "draft"
    recipe: Recipe
    basis: str
    scores_names: bool = False
    """Whether the curve starts from the labels' names alone, which can only now be scored."""

    @property
    def algorithms(self) -> list[str]:
        return [self.recipe.algorithm]

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        training = self.training(job, self.recipe, seed=0)
        examples = training.rows.examples
        fair = np.flatnonzero(np.ones(len(examples)) if examples.fair is None else examples.fair)
        file, of_names = training.fit(job.staged, monitor), None
        if self.scores_names and examples.unlabelled is not None and len(fair) in SCORING_NAMES:
            none = replace(examples, fair=None).take(fair[:0])
            model = training.estimator.fit_examples(none, training.rules)
            of_names = evaluate(model, examples.take(fair)).scores
        save_draft(job.workspace, file, len(fair), self.basis, of_names)
        return TaskResult({})


class CrossValidationTask(_LearningTask):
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
    def plan(self) -> TaskPlan:
        return TaskPlan(parts=len(self.recipes) * self.folds)

    def run_part(self, job: JobInput, part: int, monitor: Monitor) -> State:
        recipe, fold = divmod(part, self.folds)
        training = self.training(job, self.recipes[recipe], self.seed)
        examples = training.rows.examples
        possible = splits(examples, self.folds, self.seed)
        if fold >= len(possible):
            return State({}, {})
        train, test = possible[fold]
        if examples.fair is not None and not len(test := test[examples.fair[test]]):
            return State({}, {})
        split, within = Split(train, test), WithinStep(monitor)
        evaluation = try_split(
            training.estimator, examples, split, self.objective, training.rules, within
        )
        return State(evaluation.to_json(), {})

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        rows, trials = job.rows(self.encoder), []
        for number, recipe in enumerate(self.recipes):
            own = parts[number * self.folds : (number + 1) * self.folds]
            trials.append((recipe, [Evaluation.from_json(p.document) for p in own if p.document]))
        result = ComparisonResult(
            objective=self.objective,
            folds=len(trials[0][1]),
            seed=self.seed,
            ranking=rank(trials, self.objective, rows.schema.labels),
        )
        return _found(result, warnings=leak_warnings(rows))


class AuditTask(_LearningTask):
    job_kind: ClassVar[JobKind] = "audit"

    kind: Literal["audit"] = "audit"
    recipe: Recipe
    seed: int
    limit: int

    @property
    def algorithms(self) -> list[str]:
        return [self.recipe.algorithm]

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        training = self.training(job, self.recipe, self.seed)
        rows = training.rows
        found = audit(training.estimator, rows.examples, self.limit, training.rules, monitor)
        ids, places = rows.extra.document["ids"], rows.extra.arrays["rows"]
        labels, given = rows.schema.labels, to_dense(rows.examples.targets[found.rows])
        suspects = [
            Suspect(
                row=int(places[row]) + 1,
                id=ids[row] if ids else None,
                given=list(compress(labels, given[rank])),
                suggested=list(compress(labels, found.suggested[rank])),
                score=found.scores[rank],
            )
            for rank, row in enumerate(found.rows)
        ]
        return _found(AuditResult(suspects=suspects))


# Tasks on a stored model


class _ModelTask(TaskSpec):
    kind: str
    model: ModelVersion

    @property
    def subject(self) -> str:
        return self.model.name

    def load(self, job: JobInput) -> tuple[ModelFile, NamedExamples]:
        """The model, and the job's rows as it reads them."""
        file = job.model(self.model)
        return file, job.rows(file.card.encoder)


class ScoringTask(_ModelTask):
    job_kind: ClassVar[JobKind] = "evaluate"

    kind: Literal["score"] = "score"
    objective: Objective
    baseline: ModelVersion | None = None

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        (file, rows), other = self.load(job), self.baseline and job.model(self.baseline)
        rival = (
            Rival(other, Frame.from_state(rows.extra, other.model.n_features)) if other else None
        )
        result, warnings = score(file, rows, self.objective, rival)
        result.baseline = ModelId(**self.baseline._asdict()) if self.baseline else None
        return _found(result, model=self.model._asdict(), warnings=warnings)


class DriftTask(_ModelTask):
    job_kind: ClassVar[JobKind] = "drift"

    kind: Literal["drift"] = "drift"

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        file, rows = self.load(job)
        result, warnings = find_drift(file, rows.examples)
        return _found(result, model=self.model._asdict(), warnings=warnings)


class CalibrationTask(_ModelTask):
    job_kind: ClassVar[JobKind] = "calibrate"
    adds_version: ClassVar[bool] = True

    kind: Literal["calibrate"] = "calibrate"

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        file, rows = self.load(job)
        calibrated, warnings = calibrate(file, rows.examples)
        return TaskResult({"warnings": warnings}, calibrated)


def _found(result: BaseModel, **others: object) -> TaskResult:
    return TaskResult({"result": result.model_dump(mode="json"), **others})


# What the worker is handed


class JobRequest(StagedData):
    """As the queue stores it."""

    task: Annotated[
        TrainingTask
        | ScoringTask
        | CrossValidationTask
        | AuditTask
        | DriftTask
        | CalibrationTask
        | DraftTask,
        Field(discriminator="kind"),
    ]


class OpenTask:
    def __init__(self, workspace: Workspace, request: Json, spool: Spool) -> None:
        parsed = JobRequest.model_validate(request)
        self._task, self._input = parsed.task, JobInput(workspace, parsed, spool)

    @property
    def plan(self) -> TaskPlan:
        return self._task.plan._replace(memory=self._input.staged.memory)

    def run_part(self, part: int, monitor: Monitor) -> State:
        return self._task.run_part(self._input, part, monitor)

    def finish(self, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        return self._task.finish(self._input, parts, monitor)
