"""What the tasks that fit models share: their options, and the checks before they start."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.services.recipes import Recipe, Seed
from app.services.sources import Source
from app.services.tasks.base import TaskSpec
from app.services.tasks.draft import JobDraft
from core.estimator import memory_needed
from core.evaluation import leaks
from core.examples import Examples
from core.frame import Texts
from core.query.rules import Rules
from labelset.encoders import identify
from labelset.errors import RequestError
from labelset.limits import Limits
from labelset.messages import show
from labelset.names import EncoderId
from labelset.tables.labels.rules import RuleSpec
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import Schema
from labelset.validation import Strict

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
    encoder: str | None = None
    """A pretrained text encoder, of those that the server offers. Its vectors join the words."""


class LearningTask(TaskSpec):
    rules: RuleSpec | None = None
    encoder: EncoderId | None = None

    def compiled_rules(self, schema: Schema) -> Rules | None:
        return None if self.rules is None else self.rules.compile(schema.labels)


class TrainingRows(NamedTuple):
    dataset: ParsedRows
    """With the labels that the rules imply."""
    encoder: EncoderId | None
    memory: int
    """The bytes that the largest fit needs."""


def read_training_rows(
    draft: JobDraft, source: Source, options: LearningOptions, recipes: Iterable[Recipe]
) -> TrainingRows:
    """Refuses whatever can be known to fail before any fit."""
    settings = draft.settings
    encoder, size = identify(options.encoder, settings.encoders) if options.encoder else (None, 0)
    dataset = draft.read(source, "train")
    if options.rules is not None:
        dataset = _under_rules(dataset, options.rules, settings)
    examples = dataset.examples()
    if encoder is not None:
        examples = _with_room_for_vectors(examples, size)
    memory = max(_check_fit(recipe, examples, settings) for recipe in recipes)
    return TrainingRows(dataset, encoder, memory)


def leak_warnings(examples: Examples, schema: Schema) -> list[str]:
    return [
        _LEAKS[leak.kind].format(show(schema.features[leak.feature].name))
        for leak in leaks(examples)[:_MOST_LEAKS]
    ]


def _under_rules(dataset: ParsedRows, rules: RuleSpec, limits: Limits) -> ParsedRows:
    ruled = rules.apply(dataset.examples(), dataset.schema.labels)
    limits.check("max_labels", len(ruled.labels), "labels")
    return replace(
        dataset,
        schema=replace(dataset.schema, labels=ruled.labels),
        labels=ruled.examples.targets,
        known=ruled.examples.known,
        warnings=(*dataset.warnings, *ruled.warnings),
    )


def _with_room_for_vectors(examples: Examples, size: int) -> Examples:
    """For the estimate of memory: vectors of the right shape, which take up none."""
    vectors = np.broadcast_to(np.float32(0), (len(examples), size))
    texts = {
        p: Texts(c.strings, vectors) for p, c in examples.typed.items() if isinstance(c, Texts)
    }
    if not texts:
        raise RequestError(
            "An encoder reads text, and no column is text. Leave encoder out, or give a column "
            "that type in feature_types."
        )
    return replace(examples, typed={**examples.typed, **texts})


def _check_fit(recipe: Recipe, examples: Examples, limits: Limits) -> int:
    estimator = recipe.estimator(0)
    estimator.check_labels(examples.n_labels)
    needed = memory_needed(estimator, examples)
    what = f"bytes of memory to fit {recipe.algorithm} (an estimate)"
    limits.check("max_memory_bytes", needed, what)
    return needed
