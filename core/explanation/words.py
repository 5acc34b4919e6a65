"""The words that speak most for each label, found by showing a model one word at a time."""

from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Floats, Ints, blocks
from core.features.encoders import TextEncoder
from core.features.encoding import Encoding
from core.model import Model

_MOST_WORDS, _MOST_CELLS = 6_000, 1 << 23
_LEAST_WEIGHT = 1e-3


class Word(NamedTuple):
    feature: int
    word: str
    """Or a pair of words, or an item of a list."""
    weight: float
    """How far it raises the label's log-odds, in a row that holds nothing else."""


def telling_words(model: Model, count: int) -> list[list[Word]]:
    """For each label, up to `count` of the commoner words, the most telling first."""
    encoding, predictor = model.encoding, model.predictor
    if encoding is None or not len(columns := _common_columns(encoding, model.n_labels)):
        return [[] for _ in range(model.n_labels)]
    parts = blocks(len(columns), max(predictor.row_width, model.n_labels, encoding.n_dense))
    rises = np.vstack([predictor.log_odds(_probes(encoding, columns[p], 1)) for p in parts])
    rises -= predictor.log_odds(_probes(encoding, columns[:1], 0))
    terms = [(feature, term or "") for feature, term in map(encoding.source, columns.tolist())]
    _drop_echoes(rises, terms, encoding)

    def word(place: int, label: int) -> Word:
        return Word(*terms[place], float(rises[place, label]))

    return [
        [word(place, label) for place in best if rises[place, label] > _LEAST_WEIGHT]
        for label, best in enumerate(np.argsort(-rises.T, kind="stable")[:, :count])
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


def _probes(encoding: Encoding, columns: Ints, value: float) -> csr_array:
    """A row for each column, with that term alone, and all that is not a term missing."""
    n_dense, n_rows = encoding.n_dense, len(columns)
    indices = np.column_stack([np.tile(np.arange(n_dense), (n_rows, 1)), columns]).ravel()
    data = np.tile(np.append(np.full(n_dense, np.nan), value).astype(np.float32), n_rows)
    starts = np.arange(n_rows + 1) * (n_dense + 1)
    return csr_array((data, indices, starts), (n_rows, encoding.width))
