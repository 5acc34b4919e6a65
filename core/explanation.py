"""Seeing into fitted models: why a label was predicted, and what a model's structure says."""

import calendar
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from core.arrays import Bools, Floats, Ints, Matrix, blocks, to_dense
from core.features.base import FeatureMap
from core.features.encoding import (
    CategoryEncoder,
    DateEncoder,
    Encoding,
    Inputs,
    NumberEncoder,
    TextEncoder,
)
from core.features.matching import text_columns
from core.features.text import Vocabulary, without_word
from core.frame import Frame, Texts
from core.model import Model
from core.posterior.base import Posterior
from core.predictor import Predictor, Weighing

# What an explanation is made of.
#
# One quantity is explained, whatever the model: a predicted label's log-odds given the row and the
# answer's other labels, which is log P(answer) - log P(answer without the label).

Kind = Literal["feature", "label"]
Method = Literal["additive", "withheld"]


class Variable(NamedTuple):
    kind: Kind
    number: int
    term: str | None = None
    """What of the feature: a word, a list's item, or a part of a date. None for all of it."""


class FeatureTest(NamedTuple):
    """An OR node's test: above `cut`, equal to `category`, or else a term or a label being on."""

    variable: Variable
    cut: np.float32 | np.float64 | None = None
    category: int | None = None


class PathStep(NamedTuple):
    split: FeatureTest
    holds: bool | None
    """None where the feature is missing."""


class Term(NamedTuple):
    variable: Variable
    weight: float


@dataclass(frozen=True)
class Reason:
    label: int
    log_odds: float
    in_favour: list[Term]
    against: list[Term]
    baseline: float | None
    remainder: float | None
    """The sum of the terms that are not listed. Like the baseline, None unless terms add up."""


@dataclass(frozen=True)
class Reasoning:
    method: Method
    path: list[PathStep]
    reasons: list[Reason]


class Branching(ABC):
    """A predictor that sends each row down a tree of tests."""

    @abstractmethod
    def path(self, row: Matrix, answer: Annotated[Bools, "labels"]) -> list[PathStep]:
        """It ends at a leaf, or at a missing feature, beyond which the model takes both ways."""


# From the columns that a model reads back to the features that users gave.

_DAY = 86_400


def mapped_row(mapping: FeatureMap, row: Matrix) -> Annotated[Floats, "columns"]:
    return np.asarray(to_dense(mapping.transform(row))[0], np.float64)


def sum_by_feature(
    mapping: FeatureMap, columns: Ints, terms: Annotated[Floats, "items columns"]
) -> tuple[Annotated[Ints, "features"], Annotated[Floats, "items features"]]:
    """The features behind some columns, each with the total of its columns' terms."""
    features, places = np.unique(mapping.sources[columns], return_inverse=True)
    totals = np.zeros((len(features), len(terms)))
    np.add.at(totals, places, terms.T)
    return features, totals.T


def inputs_of(encoding: Encoding | None, row: Frame) -> Inputs:
    if encoding is not None:
        return encoding.inputs(row)
    count = row.n_features
    return Inputs(np.arange(count), [None] * count, csr_array(eye_array(count, format="csr")))


def decoded(split: FeatureTest, encoding: Encoding | None) -> FeatureTest:
    """A test of an encoded column, as one of the feature in its own units."""
    if encoding is None or split.variable.kind == "label":
        return split
    feature, term = encoding.source(split.variable.number)
    whole = Variable("feature", feature)
    if (located := encoding.locate(split.variable.number)) is None:
        return split._replace(variable=whole)
    encoder, piece, offset = located
    cut, kind = float(split.cut or 0), encoder.pieces[piece].kind
    if isinstance(encoder, NumberEncoder):
        return FeatureTest(whole, cut=np.float64(encoder.origin + cut))
    if isinstance(encoder, CategoryEncoder):
        return FeatureTest(whole, category=int(encoder.codes[offset]))
    if isinstance(encoder, DateEncoder):
        if kind == "number":
            return FeatureTest(whole, cut=np.float64(encoder.origin + cut * _DAY))
        return FeatureTest(whole._replace(term=_date_part(term, split.category or 0)))
    if kind == "vector":
        return split._replace(variable=whole._replace(term=f"in component {offset + 1}"))
    if kind == "number":
        return FeatureTest(whole._replace(term="items"), cut=np.floor(np.expm1(np.float64(cut))))
    return FeatureTest(whole._replace(term=term))


def _date_part(part: str | None, code: int) -> str:
    """A weekday, a month or an hour in words, from its number counting from 0."""
    if part == "weekday":
        return calendar.day_name[code]
    return calendar.month_name[code + 1] if part == "month" else f"hour {code:02}"


# For any model that scores sets: how far the log-odds falls when one input is taken away.

MOST_FEATURES = 256
MOST_LABELS = 32

_WHOLE = 1 - 1e-6
_FEWEST_FEATURES, _MOST_LETTERS_ENCODED = 16, 1 << 16


def weigh_by_withholding(
    predictor: Predictor, given: Frame, row: Matrix, inputs: Inputs, answer: Bools
) -> Weighing:
    """An input is withheld by making it missing, and a label by leaving it out of the answer."""
    predicted = np.flatnonzero(answer)
    if not len(predicted):
        return Weighing(np.empty(0), predicted, np.empty((0, 0)), np.empty((0, len(answer))))
    ((_, posterior),) = predictor.posteriors_with(row, given)
    log_odds = _log_odds(posterior, answer, predicted)[0]

    of_labels = np.zeros((len(predicted), len(answer)))
    for other in predicted[np.argsort(-log_odds, kind="stable")[:MOST_LABELS]]:
        rest, fewer = predicted != other, answer & (np.arange(len(answer)) != other)
        of_labels[rest, other] = log_odds[rest] - _log_odds(posterior, fewer, predicted[rest])[0]

    features = _worth_trying(predictor, row, inputs.shares, _most_tried(predictor, given))
    of_features = np.empty((len(features), len(predicted)))
    width = max(row.size, predictor.row_width, len(answer) * len(predicted))
    for block in blocks(len(features), width):
        values = _each_withheld(row, inputs.shares[features[block]])
        frame = _without_words(given, inputs, features[block])
        for rows, blinded in predictor.posteriors_with(values, frame):
            of_features[block][rows] = log_odds - _log_odds(blinded, answer, predicted)
    return Weighing(log_odds, features, of_features.T, of_labels)


def _log_odds(
    posterior: Posterior, answer: Bools, labels: Ints
) -> Annotated[Floats, "rows labels"]:
    sets = np.tile(answer, (1 + len(labels), 1))
    sets[1 + np.arange(len(labels)), labels] = False
    scores = posterior.score(sets[None])
    return scores[:, :1] - scores[:, 1:]


def _most_tried(predictor: Predictor, row: Frame) -> int:
    """Fewer for a long text, if each try encodes it anew."""
    letters = sum(len(column.strings[0]) for column in text_columns(row)) * predictor.encodes_texts
    return min(max(_MOST_LETTERS_ENCODED // (letters or 1), _FEWEST_FEATURES), MOST_FEATURES)


def _worth_trying(predictor: Predictor, row: Matrix, shares: csr_array, count: int) -> Ints:
    """The most unusual inputs. Only a generative model tells a mapped zero from a missing value."""
    mapping, (present,) = predictor.feature_map, ~np.isnan(to_dense(row))
    sizes = np.abs(mapped_row(mapping, row))
    oddness = shares @ (np.bincount(mapping.sources, sizes, len(present)) * present)
    read = mapping.sources if predictor.generative else mapping.sources[sizes > 0]
    eligible = np.flatnonzero(shares @ (np.bincount(read, minlength=len(present)) * present))
    return np.sort(eligible[np.argsort(-oddness[eligible], kind="stable")[:count]])


def _each_withheld(row: Matrix, shares: csr_array) -> Matrix:
    """A copy of the row for each input: its own columns are missing, and shared ones smaller."""
    changes = np.where(
        shares.data > _WHOLE, np.nan, -shares.data * to_dense(row)[0, shares.indices]
    )
    withheld = csr_array((changes.astype(np.float32), shares.indices, shares.indptr), shares.shape)
    if isinstance(row, np.ndarray):
        copies: Matrix = row + to_dense(withheld)
        return copies
    return csr_array(vstack([row] * shares.shape[0], format="csr") + withheld)


def _without_words(row: Frame, inputs: Inputs, withheld: Ints) -> Frame:
    """A copy of the typed row for each input, whose text lacks that word, or else its vector."""
    copies = row[np.zeros(len(withheld), np.int64)]
    for place, number in enumerate(withheld.tolist()):
        if isinstance(column := copies.typed.get(int(inputs.features[number])), Texts):
            if (word := inputs.terms[number]) is not None:
                column.strings[place] = without_word(column.strings[place], word)
            elif column.embeddings is not None:
                column.embeddings[place] = np.nan
    return copies


# Explanations of answers, by the most exact method that a model and a row allow.

MOST_TERMS = 5
"""For a label, and as many against it."""

_ROUNDING = 1e-9


def explain(model: Model, rows: Any, sets: Annotated[Bools, "rows labels"]) -> Iterator[Reasoning]:
    """Why each row of a frame or a matrix has the labels of its set."""
    frame, predictor, encoding = Frame.of(rows), model.predictor, model.encoding
    for number, answer in enumerate(sets):
        given = frame[number : number + 1]
        row = given.values if encoding is None else encoding.transform(given)
        inputs = inputs_of(encoding, given)
        if (additive := predictor.weigh(row, answer)) is None:
            weighing = weigh_by_withholding(predictor, given, row, inputs, answer)
        else:
            weighing = _by_input(additive, inputs)
        steps = predictor.path(row, answer) if isinstance(predictor, Branching) else []
        labels = enumerate(np.flatnonzero(answer).tolist())
        yield Reasoning(
            "withheld" if additive is None else "additive",
            [PathStep(decoded(split, encoding), holds) for split, holds in steps],
            [_reason(weighing, inputs, place, label) for place, label in labels],
        )


def _by_input(weighing: Weighing, inputs: Inputs) -> Weighing:
    """Each column's term is shared out among the words or features that gave rise to it."""
    shares = inputs.shares[:, weighing.features]
    used = np.flatnonzero(np.diff(shares.indptr))
    return weighing._replace(features=used, of_features=weighing.of_features @ shares[used].T)


def _reason(weighing: Weighing, inputs: Inputs, place: int, label: int) -> Reason:
    n_weighed, log_odds = len(weighing.features), float(weighing.log_odds[place])
    weights = np.concatenate([weighing.of_features[place], weighing.of_labels[place]])

    def term(index: int) -> Term:
        if index >= n_weighed:
            return Term(Variable("label", index - n_weighed), float(weights[index]))
        source = weighing.features[index]
        variable = Variable("feature", int(inputs.features[source]), inputs.terms[source])
        return Term(variable, float(weights[index]))

    in_favour, against = _heaviest(weights), _heaviest(-weights)
    baseline = remainder = None
    if weighing.baseline is not None:
        baseline = float(weighing.baseline[place])
        # By subtraction, as it includes what the words that the row lacks say.
        rest = log_odds - baseline - float(weights[np.append(in_favour, against)].sum())
        remainder = rest if abs(rest) > _ROUNDING else 0.0
    return Reason(
        label,
        log_odds,
        [term(index) for index in in_favour.tolist()],
        [term(index) for index in against.tolist()],
        baseline,
        remainder,
    )


def _heaviest(weights: Floats) -> Ints:
    positive = np.flatnonzero(weights > _ROUNDING)
    return positive[np.argsort(-weights[positive], kind="stable")[:MOST_TERMS]]


# How strongly a model ties each pair of labels, beyond what the features account for.


def dependencies(predictor: Predictor) -> Annotated[csr_array, "labels labels"]:
    """Symmetric: what one label of a pair adds to the log-odds of the one that reads it."""
    one_way = csr_array(predictor.couplings())
    return csr_array(one_way + one_way.T)


# The words that speak most for each label, found by showing a model one word at a time.

_MOST_WORDS, _MOST_CELLS = 6_000, 1 << 23
_LEAST_WEIGHT = 1e-3
_RARE = 1 + np.log(50)
"""The rarity of a word in one row of 50. A commoner one, such as "of", tells a reader less."""


class Word(NamedTuple):
    feature: int
    word: str
    """Or a pair of words, or an item of a list."""
    weight: float
    """How far it raises the label's log-odds, with the share that it has of a usual row."""


def telling_words(model: Model, count: int) -> list[list[Word]]:
    """For each label, up to `count` of the commoner words, the most telling first."""
    encoding, predictor = model.encoding, model.predictor
    if encoding is None or not len(columns := _common_columns(encoding, model.n_labels)):
        return [[] for _ in range(model.n_labels)]
    parts = blocks(len(columns), max(predictor.row_width, model.n_labels, encoding.n_dense))
    terms = [(feature, term or "") for feature, term in map(encoding.source, columns.tolist())]
    probes, rarity = _probes(encoding, columns)
    rises = np.vstack([predictor.log_odds(probes[1:][part]) for part in parts])
    rises -= predictor.log_odds(probes[:1])
    _drop_echoes(rises, terms, encoding)

    def word(place: int, label: int) -> Word:
        return Word(*terms[place], float(rises[place, label]))

    return [
        [word(place, label) for place in best if rises[place, label] > _LEAST_WEIGHT]
        for label, best in enumerate(np.argsort(-rises.T * rarity, kind="stable")[:, :count])
    ]


def _drop_echoes(rises: Floats, terms: list[tuple[int, str]], encoding: Encoding) -> None:
    """Zeroes each pair that owes half of its rise to one of its words, lest they crowd it out."""
    texts = {encoder.feature for encoder in encoding.encoders if isinstance(encoder, TextEncoder)}
    places = {term: place for place, term in enumerate(terms) if term[0] in texts}
    for (feature, term), place in places.items():
        for word in term.split():
            if word != term and (feature, word) in places:
                rises[place, rises[places[feature, word]] >= rises[place] / 2] = 0


def _common_columns(encoding: Encoding, n_labels: int) -> Ints:
    """As many for each feature. A vocabulary lists its commonest terms first."""
    by_feature = groupby(encoding.word_columns().tolist(), lambda c: encoding.source(c)[0])
    groups = [list(islice(columns, _MOST_WORDS)) for _, columns in by_feature]
    each = max(1, min(_MOST_WORDS, _MOST_CELLS // n_labels) // max(len(groups), 1))
    return np.array([column for group in groups for column in group[:each]], np.int64)


def _probes(encoding: Encoding, columns: Ints) -> tuple[csr_array, Floats]:
    """An empty row, then one with each column's term alone; and each term's rarity.

    A word comes with its character n-grams, which hold most of what a model knows of a long one.
    All that is not a term is missing.
    """
    missing = dict.fromkeys(range(encoding.n_dense), np.nan)
    rows, rarity, usual = [missing], np.full(len(columns), _RARE), dict[int, Floats]()
    for number, column in enumerate(columns.tolist()):
        cells = {column: 1.0}
        encoder, _, place = encoding.locate(column) or (None, 0, 0)
        if isinstance(encoder, TextEncoder):
            terms, first = encoder.terms, column - place
            if first not in usual:
                usual[first] = np.append(_usual_values(terms.words), _usual_values(terms.grams))
            word = terms.words.terms[place]
            places = {place, *terms.columns_by_word(word).get(word, ())}  # a pair has no n-grams
            cells = {first + own: usual[first][own] for own in sorted(places)}
            rarity[number] = min(terms.words.rarity[place], _RARE)
        rows.append(missing | cells)
    data = np.array([value for row in rows for value in row.values()], np.float32)
    indices = np.array([column for row in rows for column in row], np.int64)
    starts = np.cumsum([0, *map(len, rows)])
    return csr_array((data, indices, starts), (len(rows), encoding.width)), rarity


def _usual_values(vocabulary: Vocabulary) -> Floats:
    """What each term has in a row of the usual length. exp(1 - rarity) of the rows hold it."""
    rarity = vocabulary.rarity.astype(np.float64)
    values: Floats = np.minimum(rarity / np.sqrt(np.exp(1 - rarity) @ rarity**2), 1)
    return values
