"""What the tasks that fit models share: their options, and the checks before they start."""

from collections.abc import Iterable
from dataclasses import replace

from app.data.dataset import Dataset, Schema
from app.data.labels.rules import RuleSpec
from app.limits import Limits
from app.messages import show
from app.services.recipes import Recipe, Seed
from app.services.sources import Source
from app.services.tasks.base import TaskSpec
from app.services.tasks.draft import JobDraft
from app.validation import Strict
from core.estimator import memory_needed
from core.evaluation import leaks
from core.examples import Examples
from core.query.rules import Rules

_MOST_LEAKS = 5
_LEAKS = {
    "entity": (
        "Rows that share a value of column {} look like copies of one item, which makes held-out "
        "scores and confidence too high. If they are, name it as group_column."
    ),
    "labels": (
        "Column {} all but gives the labels away. If it is not known before they are, leave it "
        "out with ignore_columns."
    ),
}


class LearningOptions(Strict):
    seed: Seed = 0
    rules: RuleSpec | None = None
    """Which sets of labels are possible."""


class LearningTask(TaskSpec):
    rules: RuleSpec | None = None

    def compiled_rules(self, schema: Schema) -> Rules | None:
        return None if self.rules is None else self.rules.compile(schema.labels)


def training_rows(draft: JobDraft, source: Source, options: LearningOptions) -> Dataset:
    """With the labels that the rules imply."""
    dataset = draft.read(source, "train")
    if options.rules is None:
        return dataset
    ruled = options.rules.apply(dataset.examples(), dataset.schema.labels)
    draft.settings.check("max_labels", len(ruled.labels), "labels")
    return replace(
        dataset,
        schema=replace(dataset.schema, labels=ruled.labels),
        labels=ruled.examples.targets,
        known=ruled.examples.known,
        warnings=(*dataset.warnings, *ruled.warnings),
    )


def check_fits(recipes: Iterable[Recipe], examples: Examples, limits: Limits) -> int:
    """Refuse a fit that cannot succeed. Returns the bytes that the largest one needs."""
    most = 0
    for recipe in recipes:
        estimator = recipe.estimator(0)
        estimator.check_labels(examples.n_labels)
        needed = memory_needed(estimator, examples)
        what = f"bytes of memory to fit {recipe.algorithm} (an estimate)"
        limits.check("max_memory_bytes", needed, what)
        most = max(most, needed)
    return most


def leak_warnings(examples: Examples, schema: Schema) -> list[str]:
    return [
        _LEAKS[leak.kind].format(show(schema.features[leak.feature].name))
        for leak in leaks(examples)[:_MOST_LEAKS]
    ]
