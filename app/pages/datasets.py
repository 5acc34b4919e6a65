"""A dataset's page, and the one on which its rows are labelled."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.pages.charts import Axis, Chart
from app.pages.rendering import HtmlPage, render
from app.services.datasets import DatasetDescription, LabellingProgress, RevisionSummary
from app.services.jobs import Job
from app.services.tasks import Suspect
from app.store.manifest import CurvePoint


@dataclass(frozen=True)
class LearningCurve:
    points: list[CurvePoint]
    """Those that have scores, unless a later model has learned from no more rows."""

    level = 0.9
    """Of `accept`, on these pages and in the file that they offer."""

    @classmethod
    def of(cls, progress: LabellingProgress) -> "LearningCurve":
        points: list[CurvePoint] = []
        for point in progress.curve:
            points = [earlier for earlier in points if earlier.labelled < point.labelled]
            points += [point] * (point.micro_f1 is not None)
        return cls(points if points and points[-1] is progress.curve[-1] else [])

    def line(self, score: str) -> list[tuple[int, float]]:
        return [(point.labelled, getattr(point, score)) for point in self.points]

    @property
    def acceptable(self) -> float:
        """The share of rows that the latest model accepts."""
        return (self.points[-1].accepted or {}).get(f"{self.level:g}", 0.0)

    @property
    def chart(self) -> Chart:
        rows, scores = zip(*self.line("micro_f1"), *self.line("exact_match"), strict=True)
        return Chart(Axis.covering(0, max(rows)), Axis.of_shares(max(*scores, 0.5)))


def dataset_report(
    dataset: DatasetDescription,
    progress: LabellingProgress,
    revisions: Sequence[RevisionSummary],
    jobs: Sequence[Job] | None,
) -> HtmlPage:
    """`jobs` is None while their database cannot be reached."""
    return render(
        "dataset.html",
        ("page.js", "dataset.js"),
        dataset=dataset,
        progress=progress,
        learning=LearningCurve.of(progress),
        recipe=progress.draft.model_dump(exclude_none=True),
        revisions=revisions,
        jobs=jobs,
    )


def labelling(
    dataset: DatasetDescription,
    progress: LabellingProgress,
    label: str | None,
    suspects: Sequence[Suspect] | None,
) -> HtmlPage:
    """Of unlabelled rows, unless one `label` is asked about or there are `suspects` to review."""
    listed = None
    if suspects is not None:
        listed = [{"id": each.id, "suggested": each.suggested} for each in suspects if each.id]
    return render(
        "labelling.html",
        ("page.js", "labelling.js"),
        dataset=dataset,
        progress=progress,
        learning=LearningCurve.of(progress),
        task={"dataset": dataset.name, "label": label, "suspects": listed},
    )
