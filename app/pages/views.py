"""What goes on each page."""

from collections.abc import Sequence
from inspect import getdoc
from typing import NamedTuple

from app.metric_names import RANKING_METRICS
from app.pages.charts import (
    AcceptanceCurve,
    Guarantees,
    OrderSearchTrace,
    Reliability,
    precision_levels,
)
from app.pages.rendering import HtmlPage, render
from app.pages.structure import Graph, RuleListing, arms_of
from app.services.datasets import DatasetDescription
from app.services.jobs import Job
from app.services.models import ModelSummary
from app.serving.cache import LoadedModel
from core.algorithms.cutset.network import or_tree_of
from core.algorithms.cutset.or_tree import in_user_terms
from core.explanation import Word, dependencies, telling_words
from core.metrics import LabelCounts
from core.registry import ALGORITHMS
from labelset.tables.schema import Schema

_WORDS_PER_LABEL = 8


class _LabelLine(NamedTuple):
    """A ratio with nothing to count is None, where the API's 1 would look like a perfect score."""

    name: str
    support: int
    precision: float | None
    recall: float | None
    f1: float | None


def report(loaded: LoadedModel, aliases: Sequence[str] = ()) -> HtmlPage:
    card, predictor, held_out = loaded.card, loaded.model.predictor, loaded.model.held_out
    schema, learned, tree = card.columns, predictor.describe(), or_tree_of(predictor)
    return render(
        "report.html",
        version=loaded.version,
        aliases=aliases,
        card=card,
        method=getdoc(ALGORITHMS[card.algorithm]),
        learned=learned,
        held_out=held_out,
        label_lines=held_out and _label_lines(held_out.labels, schema),
        reliability=held_out and Reliability.of(held_out),
        curve=held_out and AcceptanceCurve.of(held_out),
        guarantees=held_out and Guarantees.of(held_out),
        precision_levels=held_out and precision_levels(held_out),
        caveats=held_out.caveats() if held_out else loaded.model.warnings(),
        rules=RuleListing.of(loaded.model, schema.labels),
        words=_telling_words(loaded),
        column_types=_column_types(schema),
        graph=Graph.of(dependencies(predictor), schema.labels),
        arms=tree and arms_of(in_user_terms(tree.root, loaded.model.encoding), schema),
        search=OrderSearchTrace.of(trace) if (trace := learned.get("search_trace")) else None,
    )


def overview(
    models: Sequence[ModelSummary],
    next_models: str | None,
    jobs: Sequence[Job] | None,
    datasets: Sequence[DatasetDescription] = (),
    more_datasets: bool = False,
    encoders: Sequence[str] = (),
) -> HtmlPage:
    """`jobs` is None while their database cannot be reached."""
    # A job outlives its model, so only the versions that are known to exist get a link.
    listed = {(model.name, version) for model in models for version in model.versions}
    return render(
        "overview.html",
        ("page.js", "start.js"),
        models=models,
        next_models=next_models,
        jobs=jobs,
        listed=listed,
        datasets=datasets,
        more_datasets=more_datasets,
        encoders=encoders,
    )


def job_report(job: Job, has_model: bool) -> HtmlPage:
    """`has_model` is whether the version that the job names still exists."""
    result = job.model_dump()["result"] or {}
    lines = [_LabelLine(name, **scores) for name, scores in result.get("per_label", {}).items()]
    lines.sort(key=lambda line: -line.support)
    return render(
        "job.html",
        () if job.has_ended else ("page.js",),
        job=job,
        has_model=has_model,
        result=result,
        metrics=RANKING_METRICS,
        label_lines=lines,
    )


def problem(status: int, title: str, detail: str, home: str) -> HtmlPage:
    """An error, for a browser. `home` is the overview's address, which ends in a slash."""
    return render("problem.html", status=status, title=title, detail=detail, root=home)


def _column_types(schema: Schema) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for feature in schema.features:
        names.setdefault(feature.type, []).append(feature.name)
    return names


def _telling_words(loaded: LoadedModel) -> list[tuple[str, list[Word]]]:
    """For the labels that have any, commonest first."""
    labels, held_out = loaded.card.columns.labels, loaded.model.held_out
    words = telling_words(loaded.model, _WORDS_PER_LABEL)
    order = (-held_out.labels.support).argsort(kind="stable") if held_out else range(len(labels))
    return [(labels[label], words[label]) for label in order if words[label]]


def _label_lines(counts: LabelCounts, schema: Schema) -> list[_LabelLine]:
    columns = counts.support, counts.predicted, counts.precision, counts.recall, counts.f1
    lines = [
        _LabelLine(
            name,
            int(support),
            precision if predicted else None,
            recall if support else None,
            f1 if predicted or support else None,
        )
        for name, support, predicted, precision, recall, f1 in zip(
            schema.labels, *columns, strict=True
        )
    ]
    return sorted(lines, key=lambda line: -line.support)
