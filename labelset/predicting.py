"""The one way to predict: what is asked of a model, and its answers a block of rows at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from core.arrays import Bools, Floats, Signs, blocks
from core.errors import CoreError, ImpossibleQueryError
from core.frame import Frame
from core.query.types import Answers, Query
from labelset.encoders import embed
from labelset.errors import RequestError
from labelset.messages import count, listing, show, suggestion
from labelset.model_file import ModelFile
from labelset.options import KnownLabels, PredictOptions
from labelset.replies import Document
from labelset.tables.parsed import ParsedRows

File = TypeVar("File", bound=ModelFile)

_OPTIONS = frozenset(PredictOptions.model_fields)
_BEST_SET = Query()
_USUAL_THRESHOLD = 0.5
_VALUES_PER_BLOCK = 1 << 19


class AnswerBlock(NamedTuple):
    """Consecutive rows, as the model read them, and their answers."""

    rows: slice
    frame: Frame
    answers: Answers


@dataclass(slots=True)
class Findings:
    """What the rows answered so far call for a warning about. A file's batches share one."""

    of_reading: tuple[str, ...] = ()
    unfamiliar_rows: int = 0
    unfamiliar_features: Counter[int] = field(default_factory=Counter)


@dataclass(slots=True)
class Question(Generic[File]):
    file: File
    rows: ParsedRows
    query: Query = _BEST_SET
    explain: bool = False
    findings: Findings = field(default_factory=Findings)

    @classmethod
    def of(cls, file: File, rows: ParsedRows, options: PredictOptions) -> Self:
        if _OPTIONS.isdisjoint(options.model_fields_set):  # as in most requests
            return cls(file, rows)
        labels, known, named = file.card.columns.labels, options.known_labels, options.thresholds
        given = {name: getattr(options, name) for name in _OPTIONS - {"known_labels", "explain"}}
        given |= {
            "known": None if known is None else _signs(known, len(rows), labels),
            "thresholds": None if named is None else _thresholds(named, labels),
            "top_labels": options.top_labels and min(options.top_labels, len(labels)),
        }
        try:
            query = Query(**given)
        except CoreError as error:
            raise RequestError(str(error)) from None
        check_query(file, query)
        return cls(file, rows, query, options.explain)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.file.card.columns.labels

    @property
    def allow_empty(self) -> bool:
        chosen = self.query.allow_empty
        return self.file.model.allow_empty if chosen is None else chosen

    def answer(self, rows: slice) -> AnswerBlock:
        """With an encoder this takes milliseconds for each text."""
        frame, query = embed(self.rows.frame[rows], self.file.card.encoder), self.query
        if query.known is not None:
            query = replace(query, known=query.known[rows])
        try:
            return AnswerBlock(rows, frame, self.file.model.answer(frame, query))
        except ImpossibleQueryError as error:
            raise ImpossibleQueryError(rows.start + error.row) from None

    def answer_in_blocks(self) -> Iterator[AnswerBlock]:
        width = self.query.top_k * (len(self.labels) + 16)
        if self.file.card.encoder is not None:  # a block's token states must stay in its cache
            width = max(width, _VALUES_PER_BLOCK // 256)
        return map(self.answer, blocks(len(self.rows), width, _VALUES_PER_BLOCK))

    def noting(self, answered: Iterable[AnswerBlock]) -> Iterator[AnswerBlock]:
        """Pass the blocks on, and note what `warnings` must then say of them."""
        findings = self.findings
        findings.of_reading += self.rows.warnings
        for block in answered:
            flags, causes = block.answers.unfamiliar, block.answers.unfamiliar_features
            if flags is not None and causes is not None and (found := np.count_nonzero(flags)):
                findings.unfamiliar_rows += int(found)
                findings.unfamiliar_features.update(causes[causes >= 0].tolist())
            yield block

    def predictions(self, answered: Iterable[AnswerBlock]) -> Iterator[list[Document]]:
        """As a reply has them, except that NaN and infinity are still there in place of null."""
        for rows, frame, answers in self.noting(answered):
            records = _records(answers, self.labels)
            for column, values in self.rows.identifiers.items():
                for record, value in zip(records, values[rows], strict=True):
                    record.setdefault("identifiers", {})[column] = value
            if self.explain:
                from labelset.explanation import explanations

                reasons = explanations(self.file, frame, answers.sets)
                _add(records, "explanation", (reason.model_dump() for reason in reasons))
            yield records

    def warnings(self) -> list[str]:
        """Asked for last, as some of them follow from the answers."""
        findings = self.findings
        warnings = list(findings.of_reading)
        if findings.unfamiliar_rows:
            features = self.file.card.columns.features
            names = [features[p].name for p, _ in findings.unfamiliar_features.most_common()]
            warnings.append(
                f"Flagged {count(findings.unfamiliar_rows, 'row')} as unfamiliar, for values "
                f"unlike the training rows' in {listing(names)}."
            )
        return warnings + self.file.model.warnings(self.query)


def check_query(file: ModelFile, query: Query) -> None:
    try:
        file.model.check_query(query)
    except CoreError as error:
        raise RequestError(f"{file.name}: {error}") from None


# From names to arrays


def _thresholds(named: Mapping[str, float], labels: tuple[str, ...]) -> Floats:
    places = {label: place for place, label in enumerate(labels)}
    thresholds = np.full(len(labels), _USUAL_THRESHOLD)
    for label, threshold in named.items():
        thresholds[_place(label, places, "`thresholds`")] = threshold
    return thresholds


def _signs(known_labels: KnownLabels, n_rows: int, labels: tuple[str, ...]) -> Signs:
    if len(known_labels) != n_rows:
        raise RequestError(
            f"There are features for {count(n_rows, 'row')} but `known_labels` for "
            f"{len(known_labels):,}. Give one object for each row, with {{}} where none is known."
        )
    places = {label: place for place, label in enumerate(labels)}
    signs = np.zeros((n_rows, len(places)), np.int8)
    for row, known in enumerate(known_labels):
        for label, is_on in (known or {}).items():
            place = _place(label, places, f"Row {row + 1} of `known_labels`")
            signs[row, place] = 1 if is_on else -1
    return signs


def _place(label: str, places: Mapping[str, int], where: str) -> int:
    if label not in places:
        raise RequestError(
            f"{where} names {show(label)}, which is not a label of this model."
            + suggestion(label, places)
        )
    return places[label]


# From arrays to names, a column at a time for speed

_VALUE_FIELDS = ("log_joint", "confidence", "accepted", "unfamiliar")


def _records(answers: Answers, labels: Sequence[str]) -> list[Document]:
    sampled = ["probability", "log_probability"]
    if answers.alternatives is not None:
        sampled.append("alternatives")
    rows: list[Document] = [
        {
            "labels": names,
            "probability": probability,
            "log_probability": logarithm,
            "exact": exact,
            "estimated": sampled if is_sampled else (),
        }
        for names, probability, logarithm, exact, is_sampled in zip(
            _names(answers.sets, labels),
            np.exp(answers.log_probability).tolist(),
            answers.log_probability.tolist(),
            answers.exact.tolist(),
            answers.probability_estimated.tolist(),
            strict=True,
        )
    ]
    for name in _VALUE_FIELDS:
        if (column := getattr(answers, name)) is not None:
            _add(rows, name, column.tolist())
    if answers.sure is not None and answers.possible is not None:
        _add(rows, "sure", _names(answers.sure, labels))
        _add(rows, "possible", _names(answers.possible, labels))
    if answers.applied is not None:
        _add(rows, "applied", _names(answers.applied, labels))
    _add_alternatives(rows, answers, labels)
    _add_marginals(rows, answers, labels)
    return rows


def _add(rows: list[Document], name: str, values: Iterable[object]) -> None:
    for row, value in zip(rows, values, strict=True):
        row[name] = value


def _add_alternatives(rows: list[Document], answers: Answers, labels: Sequence[str]) -> None:
    if answers.alternatives is None or answers.alternative_log_probabilities is None:
        return
    found = answers.alternative_log_probabilities > -np.inf
    logarithms = answers.alternative_log_probabilities[found]
    for row in rows:
        row["alternatives"] = []
    for owner, names, probability, logarithm in zip(
        found.nonzero()[0].tolist(),
        _names(answers.alternatives[found], labels),
        np.exp(logarithms).tolist(),
        logarithms.tolist(),
        strict=True,
    ):
        alternative = {"labels": names, "probability": probability, "log_probability": logarithm}
        rows[owner]["alternatives"].append(alternative)


def _add_marginals(rows: list[Document], answers: Answers, labels: Sequence[str]) -> None:
    if answers.marginals_estimated is None:
        return
    if answers.marginals is not None:
        named = (dict(zip(labels, row, strict=True)) for row in answers.marginals.tolist())
        _add(rows, "marginals", named)
    if answers.ranked is not None and answers.ranked_probabilities is not None:
        columns = answers.ranked.tolist(), answers.ranked_probabilities.tolist()
        for row, *ranks in zip(rows, *columns, strict=True):
            pairs = zip(*ranks, strict=True)
            row["ranked"] = [{"label": labels[label], "probability": p} for label, p in pairs]
    for row in compress(rows, answers.marginals_estimated.tolist()):
        row["estimated"] = [*row["estimated"], *(f for f in ("marginals", "ranked") if f in row)]


def _names(sets: Bools, labels: Sequence[str]) -> list[list[str]]:
    """Rows mostly repeat a few sets, so each distinct one is spelled out once."""
    flags, width = sets.tobytes(), len(labels)
    keys = [flags[start : start + width] for start in range(0, len(flags), width)]
    spelled = {key: list(compress(labels, key)) for key in set(keys)}
    return [spelled[key] for key in keys]
