"""Checking a trained model on other rows: scores, a comparison, calibration and drift.

Results are stored with their jobs, so a new field needs a default.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from core.arrays import to_sparse
from core.duplicates import folded, is_coarse, row_hashes
from core.evaluation import Baseline, Difference, drift, evaluate
from core.examples import Examples
from core.frame import Frame
from core.metrics import LabelCounts, Scores
from core.query.types import Objective, Query
from labelset.documented import OMIT_NONE, Documented
from labelset.encoders import embed
from labelset.errors import InvalidDataError, RequestError
from labelset.messages import count, listing
from labelset.model_file import ModelFile
from labelset.predicting import check_query
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import Schema
from labelset.training import NamedExamples

_MOST_DRIFTS_LISTED = 1_000


# Scores


class Metrics(Documented):
    exact_match: float
    hamming: float
    """The share of single labels that are right: higher is better."""
    jaccard: float
    f1: float
    """The mean over rows."""
    micro_f1: float
    macro_f1: float
    log_loss: float | None
    """The mean of -ln P(true set); null where that is infinite or known only through samples."""
    roc_auc: float | None = None
    """The mean over labels, on known cells; null if no label is both on and off."""
    average_precision: float | None = None
    """The mean over the labels that are on in some row."""
    precision_at_1: float | None = None
    """The share of true labels among the most probable one, three or five."""
    precision_at_3: float | None = None
    precision_at_5: float | None = None

    @classmethod
    def of(cls, scores: Scores) -> "Metrics":
        return cls(**asdict(scores))


class LabelMetrics(Documented):
    precision: float
    recall: float
    f1: float
    support: int


def per_label(counts: LabelCounts, names: Sequence[str]) -> dict[str, LabelMetrics]:
    columns = zip(names, counts.precision, counts.recall, counts.f1, counts.support, strict=True)
    return {
        name: LabelMetrics(precision=precision, recall=recall, f1=f1, support=int(support))
        for name, precision, recall, f1, support in columns
    }


class ModelId(Documented):
    name: str
    version: int


class Interval(Documented):
    """A difference with its paired 95% interval."""

    difference: float
    low: float
    high: float


class ScoringResult(Documented):
    objective: Objective
    scores: Metrics
    per_label: dict[str, LabelMetrics]
    predict_seconds: float
    trained_rows: Annotated[int | None, OMIT_NONE] = None
    """Rows with the features of a training row. Absent if the model cannot tell."""
    baseline: Annotated[ModelId | None, OMIT_NONE] = None
    comparison: Annotated[dict[str, Interval] | None, OMIT_NONE] = None
    """With a baseline: for each score, the model's less the baseline's."""


class Rival(NamedTuple):
    """A baseline, and the rows as it reads them."""

    file: ModelFile
    frame: Frame


def read_for_scoring(
    read: Callable[[Schema], ParsedRows],
    file: ModelFile,
    baseline: ModelFile | None,
    objective: Objective,
) -> tuple[ParsedRows, Rival | None]:
    """Once for each model, as the two may read different columns, or the same ones differently."""
    for each in filter(None, (file, baseline)):
        check_query(each, Query(objective=objective))
    rows = read(file.card.columns)
    if baseline is None:
        return rows, None
    its_rows = read(baseline.card.columns)
    if not np.array_equal(its_rows.source_rows, rows.source_rows):  # type: ignore[arg-type]
        raise InvalidDataError(
            f"{file.name} and {baseline.name} find different labelled rows here. "
            "Give `label_columns`, `label_values` and `id_column`, so that both read the same."
        )
    return _with_labels(rows, baseline.card.columns.labels), Rival(baseline, its_rows.frame)


def _with_labels(rows: ParsedRows, labels: Sequence[str]) -> ParsedRows:
    """Add those of the labels that the rows lack, as off in every row."""
    assert rows.labels is not None
    names = tuple(dict.fromkeys((*rows.schema.labels, *labels)))
    added, known = len(names) - len(rows.schema.labels), rows.known
    if not added:
        return rows
    off = csr_array((len(rows), added), dtype=bool)
    return replace(
        rows,
        schema=replace(rows.schema, labels=names),
        labels=hstack([to_sparse(rows.labels), off], "csr", bool),
        known=None if known is None else np.pad(known, ((0, 0), (0, added)), constant_values=True),
    )


def score(
    file: ModelFile, rows: NamedExamples, objective: Objective, rival: Rival | None
) -> tuple[ScoringResult, list[str]]:
    """The result, and its warnings."""
    baseline = rival and _baseline(rival, rows.schema.labels)
    evaluation = evaluate(file.model, rows.examples, objective, baseline)
    result = ScoringResult(
        objective=objective,
        scores=Metrics.of(evaluation.scores),
        per_label=per_label(evaluation.labels, rows.schema.labels),
        predict_seconds=evaluation.predict_seconds,
        trained_rows=evaluation.trained_rows,
    )
    warnings = list(_overlap(file, evaluation.trained_rows, rows.examples))
    if rival and baseline:
        result.comparison = {d.score: Interval(**d._asdict()) for d in evaluation.comparison}
        warnings += _overlap(rival.file, baseline.model.trained_rows(baseline.frame), rows.examples)
        warnings += _other_labels(file, rival.file, evaluation.on_shared_labels)
    return result, warnings


def _baseline(rival: Rival, labels: Sequence[str]) -> Baseline:
    card, places = rival.file.card, {label: place for place, label in enumerate(labels)}
    own = np.array([places[label] for label in card.columns.labels])
    return Baseline(rival.file.model, embed(rival.frame, card.encoder), own)


def _overlap(file: ModelFile, trained_rows: int | None, examples: Examples) -> Iterator[str]:
    if trained_rows:
        yield (
            f"{file.name} was trained on {trained_rows:,} of these {len(examples):,} rows, or on "
            "rows with the same features. Its scores on them are higher than on new rows."
        )


def _other_labels(file: ModelFile, rival: ModelFile, shared: Difference | None) -> Iterator[str]:
    lists = [
        f"only {one.name} has {listing(sorted(own))}"
        for one, other in ((file, rival), (rival, file))
        if (own := {*one.card.columns.labels} - {*other.card.columns.labels})
    ]
    if lists:
        yield (
            f"The models' labels differ: {', and '.join(lists)}. A model always misses a label "
            "that it lacks, so a new name alone looks like a gain or a loss."
        ) + (
            f" On the labels that they share, {shared.score} differs by {shared.difference:+.3f} "
            f"({shared.low:+.3f} to {shared.high:+.3f})."
            if shared
            else ""
        )


# Calibration


def without_copies(rows: ParsedRows, checked: ParsedRows) -> ParsedRows:
    """Checked rows are often a sample of the training rows, and must stay unseen to count."""
    said = (f"In `calibration_dataset`: {warning}" for warning in checked.warnings)
    rows = replace(rows, warnings=(*rows.warnings, *said))
    if not len(rows) or is_coarse(rows.examples()):
        return rows
    are_copies = np.isin(row_hashes(folded(rows.frame)), row_hashes(folded(checked.frame)))
    if not are_copies.any():
        return rows
    if are_copies.all():
        raise InvalidDataError(
            "Every training row is also in `calibration_dataset`. Keep some for training alone."
        )
    kept = rows.examples().take(np.flatnonzero(~are_copies))
    left_out = len(rows) - len(kept)
    warning = f"Left out {count(left_out, 'training row')} that `calibration_dataset` also has."
    return replace(
        rows,
        frame=kept.frame,
        labels=kept.targets,
        **{name: getattr(kept, name) for name in ("known", "weights", "groups", "times", "fair")},
        ids=None,
        source_rows=None,
        rows_left_out=rows.rows_left_out + left_out,
        warnings=(*rows.warnings, warning),
    )


def calibrate(file: ModelFile, examples: Examples) -> tuple[ModelFile, list[str]]:
    """The same model, with confidence and guarantees that rest on these rows; and warnings."""
    model, warnings, profile = file.model.recalibrated(examples), [], file.model.profile
    if profile is not None and (trained := file.model.trained_rows(examples.frame)):
        left_out = int((~profile.surely_new(examples.frame)).sum())
        warnings.append(
            f"Left out {count(left_out, 'row')} that {file.name} was trained on."
            if len(profile.hashes) == profile.distinct_rows
            else f"{file.name} was trained on about {trained:,} of these rows, and is too large to "
            f"tell which. Left out the {left_out:,} that may be among them."
        )
    card = file.card.model_copy(update={"calibration_dataset": None})
    return ModelFile(card, model), warnings + (model.held_out.caveats() if model.held_out else [])


# Drift


class ColumnDrift(Documented):
    name: str
    score: float
    """From 0, for values spread as in training, to 1."""
    drifted: bool


class LabelDrift(Documented):
    name: str
    expected: float
    """The share of rows that the model gives it, or is expected to, on rows like training's."""
    observed: float
    """The same on these rows."""
    drifted: bool


class DriftResult(Documented):
    columns: list[ColumnDrift]
    """Worst first, and at most 1,000; so are the labels."""
    labels: list[LabelDrift]
    unfamiliar: float
    """The share of rows that are unfamiliar."""


def check_profile(file: ModelFile) -> None:
    if not file.card.data.rows:
        raise RequestError(f"{file.name} has no labelled training rows to compare with.")
    if file.model.profile is None:
        raise RequestError(
            f"{file.name} is from an earlier release, and holds no profile of its training "
            "rows. Train it again."
        )


def find_drift(file: ModelFile, examples: Examples) -> tuple[DriftResult, list[str]]:
    """The result, and its warnings."""
    found, schema = drift(file.model, examples.frame), file.card.columns
    result = DriftResult(
        columns=[
            ColumnDrift(name=schema.features[shift.feature].name, **shift._asdict())
            for shift in found.columns[:_MOST_DRIFTS_LISTED]
        ],
        labels=[
            LabelDrift(name=schema.labels[shift.label], **shift._asdict())
            for shift in found.labels[:_MOST_DRIFTS_LISTED]
        ],
        unfamiliar=found.unfamiliar,
    )
    is_older = file.model.profile is not None and file.model.profile.correlations is None
    if not (is_older and schema.roles and schema.roles.group_column):
        return result, []
    return result, [
        f"{file.name} is from an earlier release, which kept no measure of its groups, so chance "
        "can look like drift. Train it again."
    ]
