"""What goes on each page."""

from collections.abc import Sequence
from inspect import getdoc
from typing import NamedTuple

from app.data.dataset import Schema
from app.pages.confidence import Acceptance, Reliability
from app.pages.graph import Graph
from app.pages.or_tree import arms_of
from app.pages.rendering import Page, render
from app.pages.search import OrderSearchTrace
from app.services.jobs import Job
from app.services.models import ModelSummary
from app.serving.cache import LoadedModel
from core.algorithms.cutset.network import or_tree_of
from core.explanation.dependencies import dependencies
from core.metrics import LabelCounts
from core.registry import ALGORITHMS


class _LabelLine(NamedTuple):
    """A ratio with nothing to count is None, where the API's 1 would look like a perfect score."""

    name: str
    support: int
    precision: float | None
    recall: float | None
    f1: float | None


def report(loaded: LoadedModel) -> Page:
    card, predictor, held_out = loaded.card, loaded.model.predictor, loaded.model.held_out
    schema, learned, tree = card.columns, predictor.describe(), or_tree_of(predictor)
    return render(
        "report.html",
        version=loaded.version,
        card=card,
        method=getdoc(ALGORITHMS[card.algorithm]),
        learned=learned,
        held_out=held_out,
        label_lines=held_out and _label_lines(held_out.labels, schema),
        reliability=held_out and Reliability.of(held_out),
        acceptance=held_out and Acceptance.of(held_out),
        graph=Graph.of(dependencies(predictor), schema.labels),
        arms=tree and arms_of(tree.root, schema),
        search=OrderSearchTrace.of(trace) if (trace := learned.get("search_trace")) else None,
    )


def overview(
    models: Sequence[ModelSummary], next_models: str | None, jobs: Sequence[Job] | None
) -> Page:
    """`jobs` is None while their database cannot be reached."""
    # A job outlives its model, so only the versions that are known to exist get a link.
    listed = {(model.name, version) for model in models for version in model.versions}
    return render("overview.html", models=models, next_models=next_models, jobs=jobs, listed=listed)


def problem(status: int, title: str, detail: str, home: str) -> Page:
    """An error, for a browser. `home` is the overview's address, which ends in a slash."""
    return render("problem.html", status=status, title=title, detail=detail, root=home)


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
