"""What a request asks of a model, and the answers a block of rows at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from app.serving.cache import LoadedModel
from app.settings import Settings
from core.arrays import Floats, Signs, blocks
from core.errors import CoreError, ImpossibleQueryError
from core.frame import Frame
from core.query.types import MAX_TOP_K, Answers, Objective, Query
from labelset.encoders import embed
from labelset.errors import RequestError
from labelset.messages import count, listing, show, suggestion
from labelset.tables.parsed import ParsedRows
from labelset.validation import Strict

KnownLabels = list[dict[str, Annotated[bool, Field(strict=False)]] | None]
_Level = Annotated[float, Field(gt=0, lt=1)]

_USUAL_THRESHOLD = 0.5
_VALUES_PER_BLOCK = 1 << 19
_LEAST_BYTES_PER_SET = 40
_LEAST_BYTES_PER_MARGINAL = 8
_LEAST_BYTES_PER_RANK = 4


class PredictOptions(Strict):
    objective: Objective = "exact_match"
    """The score for which the set is chosen; `exact_match` gives the most probable set."""
    top_k: int = Field(1, ge=1, le=MAX_TOP_K)
    """Also list the `top_k - 1` most probable other sets."""
    marginals: bool = False
    """Also give each label's own probability."""
    allow_empty: bool | None = None
    """Whether the empty set is possible. By default: whether any training row had no label."""
    known_labels: KnownLabels | None = None
    """For each row, the labels that are confirmed (true) or rejected (false)."""
    explain: bool = False
    """Also give the features and labels that weigh most for and against each predicted label."""
    thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]] | None = None
    """Answer with the labels whose own probability reaches their threshold: 0.5 unless named."""
    top_labels: Annotated[int, Field(ge=1)] | None = None
    """Also rank this many single labels by their own probability."""
    accept: _Level | None = None
    """Mark rows as `accepted`, so that at least this share of those have exactly the right set."""
    coverage: _Level | None = None
    """Also give `sure` and `possible` labels, which bound the true set for this share of rows."""


_OPTIONS = frozenset(PredictOptions.model_fields)
_BEST_SET = Query()


class AnswerBlock(NamedTuple):
    """Consecutive rows, as the model read them, and their answers."""

    rows: slice
    frame: Frame
    answers: Answers


@dataclass
class Question:
    loaded: LoadedModel
    rows: ParsedRows
    query: Query
    explain: bool
    _unfamiliar_rows: int = 0
    _unfamiliar_features: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, loaded: LoadedModel, rows: ParsedRows, options: PredictOptions) -> "Question":
        if _OPTIONS.isdisjoint(options.model_fields_set):  # as in most requests
            return cls(loaded, rows, _BEST_SET, explain=False)
        labels, known, named = loaded.card.columns.labels, options.known_labels, options.thresholds
        try:
            query = Query(
                objective=options.objective,
                top_k=options.top_k,
                marginals=options.marginals,
                allow_empty=options.allow_empty,
                known=None if known is None else _signs(known, len(rows), labels),
                thresholds=None if named is None else _thresholds(named, labels),
                top_labels=options.top_labels and min(options.top_labels, len(labels)),
                accept=options.accept,
                coverage=options.coverage,
            )
        except CoreError as error:
            raise RequestError(str(error)) from None
        check_query(loaded, query)
        return cls(loaded, rows, query, options.explain)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.loaded.card.columns.labels

    @property
    def allow_empty(self) -> bool:
        chosen = self.query.allow_empty
        return self.loaded.model.allow_empty if chosen is None else chosen

    def answer(self, rows: slice, settings: Settings) -> AnswerBlock:
        """With an encoder this takes milliseconds for each text."""
        frame = embed(self.rows.frame[rows], self.loaded.card.encoder, settings.encoders)
        query = self.query
        if query.known is not None:
            query = replace(query, known=query.known[rows])
        try:
            return AnswerBlock(rows, frame, self.loaded.model.answer(frame, query))
        except ImpossibleQueryError as error:
            raise ImpossibleQueryError(rows.start + error.row) from None

    def answer_in_blocks(self, settings: Settings) -> Iterator[AnswerBlock]:
        """Refuses at once a question whose reply is sure to be past its limit."""
        query, n_rows, n_labels = self.query, len(self.rows), len(self.labels)
        per_row = (
            min(query.top_k, 2 ** min(n_labels, 16)) * _LEAST_BYTES_PER_SET
            + query.marginals * n_labels * _LEAST_BYTES_PER_MARGINAL
            + (query.top_labels or 0) * _LEAST_BYTES_PER_RANK
        )
        settings.check("max_answer_bytes", n_rows * per_row, "or more bytes of predictions")
        slices = blocks(n_rows, query.top_k * (n_labels + 16), _VALUES_PER_BLOCK)
        return (self.answer(rows, settings) for rows in slices)

    def noting(self, answered: Iterable[AnswerBlock]) -> Iterator[AnswerBlock]:
        """Pass the blocks on, and note what `warnings` must then say of them."""
        self._unfamiliar_rows, self._unfamiliar_features = 0, []
        for block in answered:
            flags, causes = block.answers.unfamiliar, block.answers.unfamiliar_features
            if flags is not None and causes is not None and (found := np.count_nonzero(flags)):
                self._unfamiliar_rows += int(found)
                self._unfamiliar_features += causes[causes >= 0].tolist()
            yield block

    def warnings(self) -> list[str]:
        warnings = list(self.rows.warnings)
        if self._unfamiliar_rows:
            features = self.loaded.card.columns.features
            causes = Counter(self._unfamiliar_features).most_common()
            warnings.append(
                f"Flagged {count(self._unfamiliar_rows, 'row')} as unfamiliar, for values unlike "
                f"the training rows' in {listing([features[place].name for place, _ in causes])}."
            )
        if self.query.accept is not None:
            warnings += _unreachable(self.loaded, self.query.objective, self.query.accept)
        return warnings


def check_query(loaded: LoadedModel, query: Query) -> None:
    try:
        loaded.model.check_query(query)
    except CoreError as error:
        raise RequestError(f"{loaded.version}: {error}") from None


def _unreachable(loaded: LoadedModel, objective: Objective, level: float) -> Iterator[str]:
    held_out = loaded.model.held_out
    acceptance = held_out and held_out.acceptance(objective)
    if acceptance and acceptance.cutoff(level) is None:
        best = acceptance.best_level
        yield (
            f"No row is accepted, as {count(acceptance.rows, 'held-out row')} cannot guarantee "
            f"accept={level:g}. "
            + (f"The best level that can be is {best:g}." if best else "No level can be.")
        )


def _thresholds(named: Mapping[str, float], labels: tuple[str, ...]) -> Floats:
    places = {label: place for place, label in enumerate(labels)}
    thresholds = np.full(len(labels), _USUAL_THRESHOLD)
    for label, threshold in named.items():
        thresholds[_place(label, places, "thresholds")] = threshold
    return thresholds


def _signs(known_labels: KnownLabels, n_rows: int, labels: tuple[str, ...]) -> Signs:
    if len(known_labels) != n_rows:
        raise RequestError(
            f"There are features for {count(n_rows, 'row')} but known_labels for "
            f"{len(known_labels):,}. Give one object for each row, with {{}} where none is known."
        )
    places = {label: place for place, label in enumerate(labels)}
    signs = np.zeros((n_rows, len(places)), np.int8)
    for row, known in enumerate(known_labels):
        for label, is_on in (known or {}).items():
            signs[row, _place(label, places, f"Row {row + 1} of known_labels")] = 1 if is_on else -1
    return signs


def _place(label: str, places: Mapping[str, int], where: str) -> int:
    if label not in places:
        raise RequestError(
            f"{where} names {show(label)}, which is not a label of this model."
            + suggestion(label, places)
        )
    return places[label]
