"""The one way to train: check the rows, then fit them.

The steps are apart because a service reads a job's rows in one process and fits them in another.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, TypeAdapter

from core.algorithms.auto.estimator import FAMILIES
from core.algorithms.auto.plan import MOST_SPARSE_LABELS, suits_shortlist
from core.algorithms.chains.estimators import M2CC
from core.estimator import MOST_PAIRED_LABELS, Estimator, memory_needed
from core.evaluation import leaks
from core.examples import Examples
from core.frame import Frame, Texts
from core.model import Model
from core.monitor import Monitor
from core.query.rules import Rules
from core.state import State
from labelset import __version__
from labelset.encoders import identify
from labelset.encoders.tuning import FEWEST_ROWS, FineTuning
from labelset.errors import RequestError
from labelset.limits import Limits
from labelset.messages import listing, show
from labelset.model_file import ModelCard, ModelFile
from labelset.names import DatasetRevision, EncoderId
from labelset.options import LearningOptions, Recipe, RuleSpec
from labelset.tables.labels.rules import apply_rules, compile_rules
from labelset.tables.parsed import DataSummary, ParsedRows
from labelset.tables.schema import Schema

NO_EXTRA = State({}, {})

_EXTRA, _UNLABELLED = "extra/", "unlabelled/"
_MOST_LEAKS = 5
_LEAKS = {
    "entity": (
        "Rows that share a value of column {} look like copies of one item, which makes held-out "
        "scores and confidence too high. If they are, name it as `group_column`."
    ),
    "labels": (
        "Column {} all but gives the labels away. If it is not known before they are, leave it "
        "out with `ignore_columns`."
    ),
}


class CheckedRows(NamedTuple):
    rows: ParsedRows
    """With the labels that the rules imply."""
    encoder: EncoderId | None
    memory: int
    """The bytes that the largest fit needs."""


def check_rows(
    rows: ParsedRows, options: LearningOptions, recipes: Iterable[Recipe], limits: Limits
) -> CheckedRows:
    """Refuses whatever can be known to fail before any fit."""
    if options.rules is not None:
        rows = _under_rules(rows, options.rules, limits)
    examples, encoder = rows.examples(), None
    if options.encoder:
        encoder, size = identify(options.encoder)
        examples = _with_room_for_vectors(examples, size)
    memory = max(_check_fit(recipe, encoder, examples, limits) for recipe in recipes)
    return CheckedRows(rows, encoder, memory)


def _under_rules(rows: ParsedRows, rules: RuleSpec, limits: Limits) -> ParsedRows:
    ruled = apply_rules(rules, rows.examples(), rows.schema.labels)
    limits.check("max_labels", len(ruled.labels), "labels")
    return replace(
        rows,
        schema=replace(rows.schema, labels=ruled.labels),
        labels=ruled.examples.targets,
        known=ruled.examples.known,
        warnings=(*rows.warnings, *ruled.warnings),
    )


def _with_room_for_vectors(examples: Examples, size: int) -> Examples:
    """For the estimate of memory: vectors of the right shape, which take up none."""
    vectors = np.broadcast_to(np.float32(0), (len(examples), size))
    texts = {
        p: Texts(c.strings, vectors) for p, c in examples.typed.items() if isinstance(c, Texts)
    }
    if not texts:
        raise RequestError(
            "An encoder reads text, and no column is text. Leave `encoder` out, or give a column "
            "that type with `feature_types=text`."
        )
    return replace(examples, typed={**examples.typed, **texts})


def _estimator(recipe: Recipe, seed: int, encoder: EncoderId | None) -> Estimator:
    if not recipe.fine_tunes:
        return recipe.estimator(seed)
    if encoder is None:
        raise RequestError(
            'fine_tune trains a text encoder. Name one as `encoder`, such as "default".'
        )
    return recipe.estimator(seed, families=(*FAMILIES, FineTuning(encoder)))


def _check_fit(
    recipe: Recipe, encoder: EncoderId | None, examples: Examples, limits: Limits
) -> int:
    estimator = _estimator(recipe, 0, encoder)
    if recipe.fine_tunes and suits_shortlist(examples.size):
        raise RequestError(
            f"fine_tune takes at most {MOST_SPARSE_LABELS} labels, and there are "
            f"{examples.n_labels:,}. Leave it out."
        )
    estimator.check_labels(examples.n_labels)
    if not len(examples):
        _check_names_suffice(recipe, examples)
    needed = memory_needed(estimator, examples)
    what = f"bytes of memory to fit {recipe.algorithm} (an estimate)"
    limits.check("max_memory_bytes", needed, what)
    return needed


def _check_names_suffice(recipe: Recipe, examples: Examples) -> None:
    start = "With no labelled rows, the labels' names are matched with text"
    if not any(isinstance(column, Texts) for column in examples.typed.values()):
        raise RequestError(
            f"{start}, and no column is text. Label some rows, or give a column that type with "
            "`feature_types=text`."
        )
    if recipe.algorithm != "auto":
        raise RequestError(f"{start}, which only auto does. Leave `algorithm` out.")
    if examples.n_labels > MOST_PAIRED_LABELS:
        raise RequestError(f"{start}, for up to {MOST_PAIRED_LABELS:,} labels. Label some rows.")


@dataclass(frozen=True)
class NamedExamples:
    """Rows between reading and fitting, as they wait in a job's spool."""

    schema: Schema
    examples: Examples
    """Rows that came without labels have none on."""
    extra: State = NO_EXTRA
    """Whatever else a job keeps for each row."""

    @classmethod
    def of(cls, rows: ParsedRows, extra: State = NO_EXTRA) -> Self:
        if rows.labels is None:
            unlabelled = replace(rows.schema, labels=())
            rows = replace(rows, schema=unlabelled, labels=np.zeros((len(rows), 0), bool))
        return cls(rows.schema, rows.examples(), extra)

    def to_state(self) -> State:
        """Its checksum is the data's fingerprint, so plain rows must gain no key."""
        document, arrays = self.examples.to_state()
        document = TypeAdapter(Schema).dump_python(self.schema, mode="json") | document
        if (unlabelled := self.examples.unlabelled) is not None:
            arrays |= {_UNLABELLED + n: a for n, a in unlabelled.to_state().arrays.items()}
        if self.extra is not NO_EXTRA:
            document["extra"] = self.extra.document
        return State(document, arrays | {_EXTRA + n: a for n, a in self.extra.arrays.items()})

    @classmethod
    def from_state(cls, state: State) -> Self:
        document, arrays = state
        schema = TypeAdapter(Schema).validate_python(document)
        shape = len(schema.features), len(schema.labels)
        extra, others = (
            {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
            for prefix in (_EXTRA, _UNLABELLED)
        )
        examples = replace(
            Examples.from_state(state, *shape, schema.categorical),
            label_names=schema.labels,
            label_descriptions=schema.label_descriptions,
            unlabelled=Frame.from_state(State(document, others), shape[0]) if others else None,
        )
        return cls(schema, examples, State(document.get("extra", {}), extra))


class Provenance(BaseModel, defer_build=True):
    """What a model's card says of its training rows."""

    data: DataSummary
    fingerprint: str
    warnings: list[str]
    dataset: DatasetRevision | None = None


@dataclass(frozen=True)
class Training:
    """One recipe on checked rows, whose texts have the encoder's vectors."""

    rows: NamedExamples
    recipe: Recipe
    seed: int
    rule_spec: RuleSpec | None
    encoder: EncoderId | None

    @property
    def estimator(self) -> Estimator:
        return _estimator(self.recipe, self.seed, self.encoder)

    @property
    def rules(self) -> Rules | None:
        spec = self.rule_spec
        return None if spec is None else compile_rules(spec, self.rows.schema.labels)

    def run_restart(self, number: int, monitor: Monitor) -> State:
        """One restart of a search for a chain's order, which another process may run."""
        estimator, start = self.estimator, time.perf_counter()
        assert isinstance(estimator, M2CC)
        found = estimator.run_restart(self.rows.examples, self.rules, number, monitor)
        seconds = time.perf_counter() - start
        return State({"search": found.document, "seconds": seconds}, found.arrays)

    def fit(
        self, provenance: Provenance, monitor: Monitor, restarts: Sequence[State] = ()
    ) -> ModelFile:
        estimator, examples = self.estimator, self.rows.examples
        start = time.perf_counter() - sum(each.document["seconds"] for each in restarts)
        if restarts and isinstance(estimator, M2CC):
            searches = [State(document["search"], arrays) for document, arrays in restarts]
            model = estimator.fit_best(examples, self.rules, searches)
        else:
            model = estimator.fit_examples(examples, self.rules, monitor)
        card = ModelCard(
            fit_seconds=time.perf_counter() - start,
            algorithm=self.recipe.algorithm,
            params=self.recipe.params,
            seed=self.seed,
            columns=self.rows.schema,
            data=provenance.data,
            fingerprint=provenance.fingerprint,
            warnings=[
                *provenance.warnings,
                *leak_warnings(self.rows),
                *_unlearned(self.rows, model),
                *(_untuned(model) if self.recipe.fine_tunes else ()),
            ],
            trained_at=datetime.now(UTC),
            release=__version__,
            encoder=self.encoder,
            dataset=provenance.dataset,
        )
        return ModelFile(card, model)


def _unlearned(rows: NamedExamples, model: Model) -> list[str]:
    labels = list(compress(rows.schema.labels, rows.examples.declared_only))
    tried = model.predictor.describe().get("candidates", ()) if labels else ()
    if not labels or any(each["name"] == "names" for each in tried):
        return []
    return [
        f"This model has learned nothing of {listing(labels)}. A label with no example needs text, "
        "`auto`, and at most 300 labels or fewer labelled rows than labels."
    ]


def _untuned(model: Model) -> list[str]:
    candidates = model.predictor.describe()["candidates"]
    tried = [each for each in candidates if each["name"] == FineTuning.name]
    if any(each["chosen"] for each in tried):
        return []
    reason = (
        "did not improve the held-out scores" if tried else f"needs {FEWEST_ROWS} labelled rows"
    )
    return [f"Fine-tuning {reason}, so this model uses the encoder as it came."]


def leak_warnings(rows: NamedExamples) -> list[str]:
    found = leaks(rows.examples) if len(rows.examples) else []
    return [
        _LEAKS[leak.kind].format(show(rows.schema.features[leak.feature].name))
        for leak in found[:_MOST_LEAKS]
    ]
