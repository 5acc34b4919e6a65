"""Scoring a stored model on labelled rows, alone or against a baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from scipy.sparse import csr_array, hstack

from app.jobs.tasks import Submission, TaskResult
from app.services.prediction import check_query
from app.services.results import Interval, ModelId, ScoringResult
from app.services.scores import Metrics, per_label
from app.services.sources import Source
from app.services.tasks.base import JobInput, JobKind, ModelTask
from app.services.tasks.draft import JobDraft
from core.arrays import to_sparse
from core.evaluation import Baseline, evaluate
from core.examples import Examples
from core.frame import Frame
from core.monitor import Monitor
from core.query.types import Objective, Query
from core.state import State
from labelset.encoders import embed
from labelset.errors import InvalidDataError
from labelset.names import ModelVersion
from labelset.tables.parsed import ParsedRows


def prepare_scoring(
    draft: JobDraft, source: Source, model: str, baseline: str | None, objective: Objective
) -> Submission:
    loaded = draft.model(model)
    check_query(loaded, Query(objective=objective))
    dataset = draft.read(source, "evaluate", loaded.card.columns)
    if baseline is None:
        return draft.submission(ScoringTask(model=loaded.version, objective=objective), dataset)

    # The two may read different columns, or the same ones differently.
    other = draft.model(baseline)
    check_query(other, Query(objective=objective))
    its_rows = draft.read(source, "evaluate", other.card.columns)
    if not np.array_equal(its_rows.source_rows, dataset.source_rows):  # type: ignore[arg-type]
        raise InvalidDataError(
            f"{loaded.version} and {other.version} find different labelled rows here. "
            "Give label_columns, label_values and id_column, so that both read the same."
        )
    task = ScoringTask(model=loaded.version, objective=objective, baseline=other.version)
    dataset = _with_labels(dataset, other.card.columns.labels)
    return draft.submission(task, dataset, extra=its_rows.frame.to_state())


class ScoringTask(ModelTask):
    job_kind: ClassVar[JobKind] = "evaluate"

    kind: Literal["score"] = "score"
    objective: Objective
    baseline: ModelVersion | None = None

    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        file, examples = self.load(job)
        baseline = self.baseline and _baseline(job, self.baseline)
        evaluation = evaluate(file.model, examples, self.objective, baseline)
        result = ScoringResult(
            objective=self.objective,
            scores=Metrics.of(evaluation.scores),
            per_label=per_label(evaluation.labels, job.schema.labels),
            predict_seconds=evaluation.predict_seconds,
            trained_rows=evaluation.trained_rows,
        )
        warnings = list(_overlap(self.model, evaluation.trained_rows, examples))
        if self.baseline and baseline:
            result.baseline = ModelId(**self.baseline._asdict())
            result.comparison = {d.score: Interval(**d._asdict()) for d in evaluation.comparison}
            warnings += _overlap(
                self.baseline, baseline.model.trained_rows(baseline.frame), examples
            )
        output = {"model": self.model._asdict(), "result": result.model_dump(mode="json")}
        return TaskResult(output | {"warnings": warnings})


def _baseline(job: JobInput, version: ModelVersion) -> Baseline:
    file = job.workspace.store.models.load(version)
    places = {label: place for place, label in enumerate(job.schema.labels)}
    frame = Frame.from_state(job.rows.extra, file.model.n_features)
    frame = embed(frame, file.card.encoder, job.workspace.settings.encoders)
    return Baseline(file.model, frame, np.array([places[n] for n in file.card.columns.labels]))


def _overlap(version: ModelVersion, trained_rows: int | None, examples: Examples) -> Iterator[str]:
    if trained_rows:
        yield (
            f"{version} was trained on {trained_rows:,} of these {len(examples):,} rows, or on "
            "rows with the same features. Its scores on them are higher than on new rows."
        )


def _with_labels(dataset: ParsedRows, labels: Sequence[str]) -> ParsedRows:
    """Add those of the labels that the dataset lacks, as off in every row."""
    assert dataset.labels is not None
    names = tuple(dict.fromkeys((*dataset.schema.labels, *labels)))
    added, known = len(names) - len(dataset.schema.labels), dataset.known
    if not added:
        return dataset
    off = csr_array((len(dataset), added), dtype=bool)
    return replace(
        dataset,
        schema=replace(dataset.schema, labels=names),
        labels=hstack([to_sparse(dataset.labels), off], "csr", bool),
        known=None if known is None else np.pad(known, ((0, 0), (0, added)), constant_values=True),
    )
