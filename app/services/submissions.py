"""Requests for jobs: their options, and checking and staging their rows before a worker starts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from app.jobs.records import JobRecord
from app.jobs.tasks import Submission
from app.services import tasks
from app.services.datasets import drafts
from app.serving.cache import LoadedModel
from app.serving.workspace import Workspace
from app.store.manifest import Manifest
from core.folds import splits
from core.state import State
from labelset.archive import write_archive
from labelset.documented import DocumentedRequest
from labelset.errors import InvalidDataError
from labelset.evaluation import check_profile, read_for_scoring, without_copies
from labelset.names import DatasetRevision, DatasetText, Name, ReferenceText
from labelset.options import (
    Algorithm,
    FileOptions,
    FitOptions,
    LearningOptions,
    Recipe,
    ScoreOptions,
)
from labelset.sources import SentRows
from labelset.tables import Purpose
from labelset.tables.parsed import DataSummary, ParsedRows
from labelset.tables.schema import Schema
from labelset.training import NO_EXTRA, CheckedRows, NamedExamples, check_rows


@dataclass(frozen=True)
class StoredDataset:
    reference: str
    options: FileOptions


Source = SentRows | StoredDataset


class JobDraft:
    """A job in the making."""

    def __init__(
        self, workspace: Workspace, source: Source, folder: Path, earlier: Mapping[str, str]
    ) -> None:
        """`folder` becomes the job's spool.

        `earlier` is what a first attempt's references meant. A retry must mean the same by them,
        even if there are newer versions by now, or it would count as another request.
        """
        self._workspace, self._source, self._folder = workspace, source, folder
        self._resolved = dict(earlier)
        self._dataset: DatasetRevision | None = None

    def model(self, reference: str) -> LoadedModel:
        key = f"model {reference}"
        loaded = self._workspace.cache.current(self._resolved.get(key, reference))
        self._resolved[key] = str(loaded.version)
        self._workspace.settings.check_encoder(loaded.card.encoder)
        return loaded

    def read(self, purpose: Purpose, schema: Schema | None = None) -> ParsedRows:
        source = self._source
        if not isinstance(source, StoredDataset):
            return source.read(self._workspace.settings, purpose, schema)
        self._dataset, rows = self.read_dataset(source, purpose, schema)
        return rows

    def read_dataset(
        self, source: StoredDataset, purpose: Purpose, schema: Schema | None
    ) -> tuple[DatasetRevision, ParsedRows]:
        from app.services.datasets.rows import read_dataset  # which loads Arrow

        key = f"dataset {source.reference}"
        reference = self._resolved.get(key, source.reference)
        dataset, rows = read_dataset(self._workspace, reference, source.options, purpose, schema)
        self._resolved[key] = str(dataset)
        return dataset, rows

    def training_rows(self, options: LearningOptions, recipes: Iterable[Recipe]) -> CheckedRows:
        settings = self._workspace.settings
        settings.check_offered(options.encoder)
        return check_rows(self.read("train"), options, recipes, settings)

    def submission(
        self, task: tasks.TaskSpec, rows: ParsedRows, memory: int = 0, extra: State = NO_EXTRA
    ) -> Submission:
        """Stage the rows, and say what the queue needs to know."""
        self._folder.mkdir(parents=True, exist_ok=True)
        state = NamedExamples.of(rows, extra).to_state()
        staged = tasks.StagedData(
            data=DataSummary.of(rows),
            fingerprint=write_archive(self._folder / "examples.safetensors", "examples", state),
            warnings=list(rows.warnings),
            memory=memory,
            dataset=self._dataset,
            resolved=self._resolved,
        )
        return Submission(
            request={"task": task.model_dump(mode="json"), **staged.model_dump(mode="json")},
            digest=task.model_dump_json(exclude_none=True) + staged.fingerprint,
            trains=task.subject if task.adds_version else None,
            is_split=task.plan.parts > 1,
        )


class TrainOptions(FitOptions, DocumentedRequest):
    name: Name
    """Training a name again adds a version."""
    calibration_dataset: DatasetText | None = None
    """A stored dataset of checked rows, on which the version's confidence and guarantees rest."""


def prepare_training(draft: JobDraft, options: TrainOptions) -> Submission:
    recipe = options.completed()
    rows, encoder, memory = draft.training_rows(options, [recipe])
    task = tasks.TrainingTask(
        name=options.name, recipe=recipe, seed=options.seed, rules=options.rules, encoder=encoder
    )
    if options.calibration_dataset is None:
        return draft.submission(task, rows, memory)
    source = StoredDataset(options.calibration_dataset, FileOptions())
    try:
        task.calibration_dataset, checked = draft.read_dataset(source, "evaluate", rows.schema)
    except InvalidDataError as error:
        raise InvalidDataError(f"`calibration_dataset` does not fit. {error}") from None
    rows = without_copies(rows, checked)
    return draft.submission(task, rows, memory, NamedExamples.of(checked).to_state())


def prepare_draft(draft: JobDraft, manifest: Manifest) -> Submission:
    options, recipe = LearningOptions(**manifest.draft.options), Recipe().completed()
    rows, encoder, memory = draft.training_rows(options, [recipe])
    task = tasks.DraftTask(
        recipe=recipe, rules=options.rules, encoder=encoder, basis=drafts.basis(manifest)
    )
    task.scores_names = any(not point.labelled for point in manifest.draft.curve[:1])
    return draft.submission(task, rows, memory)


def is_draft_due(manifest: Manifest, last: JobRecord | None) -> bool:
    """A job that failed is not tried again until the dataset changes."""
    if last is None or not (last.has_ended and drafts.is_outdated(manifest)):
        return last is None and drafts.is_outdated(manifest)
    tried = last.request["task"]["basis"], last.request["dataset"]["revision"]
    return last.status == "succeeded" or tried != (drafts.basis(manifest), manifest.latest.revision)


class AuditOptions(FitOptions, DocumentedRequest):
    limit: int = Field(100, ge=1, le=100_000)
    """The most rows to list."""


def prepare_audit(draft: JobDraft, options: AuditOptions) -> Submission:
    recipe = options.completed()
    rows, encoder, memory = draft.training_rows(options, [recipe])
    if not len(rows):
        raise InvalidDataError("An audit checks the rows' labels, and no row has any.")
    task = tasks.AuditTask(
        recipe=recipe, limit=options.limit, seed=options.seed, rules=options.rules, encoder=encoder
    )
    places = np.arange(len(rows)) if rows.source_rows is None else rows.source_rows
    return draft.submission(task, rows, memory, State({"ids": rows.ids}, {"rows": places}))


def _as_recipe(given: object) -> object:
    return {"algorithm": given} if isinstance(given, str) else given


_Choice = Annotated[Recipe, BeforeValidator(_as_recipe, json_schema_input_type=Algorithm | Recipe)]


class EvaluateOptions(ScoreOptions, LearningOptions, DocumentedRequest):
    model: ReferenceText | None = None
    """A stored model to score on the rows."""
    baseline: ReferenceText | None = None
    """Another stored model, with which `model` is compared on the same rows."""
    algorithms: Annotated[list[_Choice], Field(min_length=1, max_length=64)] | None = None
    """In place of `model`: algorithms to cross-validate on the same folds, and rank."""
    folds: int = Field(5, ge=2, le=100)

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if (self.model is None) == (self.algorithms is None):
            raise ValueError("give either model, to score it, or algorithms, to compare them")
        if self.model is None and self.baseline is not None:
            raise ValueError("baseline goes with model, and not with algorithms")
        if self.model is not None and (self.rules is not None or self.encoder is not None):
            raise ValueError("rules and encoder go with algorithms, as a model has its own")
        return self


def prepare_evaluation(draft: JobDraft, options: EvaluateOptions) -> Submission:
    if options.model is None:
        return _prepare_cross_validation(draft, options)
    loaded = draft.model(options.model)
    other = None if options.baseline is None else draft.model(options.baseline)
    rows, rival = read_for_scoring(
        lambda schema: draft.read("evaluate", schema), loaded, other, options.objective
    )
    task = tasks.ScoringTask(
        model=loaded.version, objective=options.objective, baseline=other and other.version
    )
    return draft.submission(task, rows, extra=rival.frame.to_state() if rival else NO_EXTRA)


def _prepare_cross_validation(draft: JobDraft, options: EvaluateOptions) -> Submission:
    recipes, folds = [recipe.completed() for recipe in options.algorithms or ()], options.folds
    rows, encoder, memory = draft.training_rows(options, recipes)
    if len(rows) < folds:
        raise InvalidDataError(
            f"{folds} folds need at least as many rows, and there are {len(rows)}. "
            "Send more rows, or lower `folds`."
        )
    if rows.fair is not None and rows.fair.sum() < 2 * folds:
        raise InvalidDataError(
            f"{folds} folds need {2 * folds} rows that were picked at random, and there are "
            f"{rows.fair.sum()}. Label more rows, or lower `folds`."
        )
    possible = len(splits(rows.examples(), folds, options.seed))
    if possible < 2:
        raise InvalidDataError(
            "The times in `time_column` allow only one split, and cross-validation needs two. "
            "Train on the earlier rows, and evaluate that model on the later ones."
        )
    if possible < folds:
        warning = (
            f"There are {possible} folds and not {folds}, since rows of one group or time, "
            "and identical rows, stay together."
        )
        rows = replace(rows, warnings=(*rows.warnings, warning))
    task = tasks.CrossValidationTask(
        recipes=recipes,
        folds=folds,
        objective=options.objective,
        seed=options.seed,
        rules=options.rules,
        encoder=encoder,
    )
    return draft.submission(task, rows, memory)


class DriftOptions(DocumentedRequest):
    model: ReferenceText
    """The model with whose training rows these are compared."""


def prepare_drift(draft: JobDraft, options: DriftOptions) -> Submission:
    check_profile(loaded := draft.model(options.model))
    rows = draft.read("predict", loaded.card.columns)
    return draft.submission(tasks.DriftTask(model=loaded.version), rows)


def prepare_calibration(model: str, draft: JobDraft, _: object) -> Submission:
    loaded = draft.model(model)
    rows = draft.read("evaluate", loaded.card.columns)
    return draft.submission(tasks.CalibrationTask(model=loaded.version), rows)
