"""The expert that matches texts with the labels' names, on a stand-in for an encoder."""

from dataclasses import replace
from zlib import crc32

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from core.algorithms.auto.estimator import Auto
from core.algorithms.auto.experts import names
from core.examples import Examples
from core.features.matching import GramMatcher, label_phrases
from core.frame import Frame, Texts, objects
from core.model import Model

TOPICS = ("piano", "garden", "rocket", "butter", "hockey", "window")


def states(texts):
    """A fixed random state for each word. A word in capitals is a synonym with other letters."""

    def state(word):
        meaning = word[::-1].lower() if word.isupper() else word
        return np.random.default_rng(crc32(meaning.encode())).normal(size=64)

    return [np.array([state(word) for word in ["<", *text.split(), ">"]]) for text in texts]


def rows(count, seed=0, reader=None, spell=str):
    random = np.random.default_rng(seed)
    labels = random.random((count, len(TOPICS))) < 0.15
    labels[np.arange(count), random.integers(len(TOPICS), size=count)] = True
    texts = [
        " ".join([*(spell(TOPICS[n]) for n in row.nonzero()[0]), *(f"w{n}" for n in noise)])
        for row, noise in zip(labels, random.integers(500, size=(count, 5)), strict=True)
    ]
    frame = Frame(np.zeros((count, 1), np.float32), {0: Texts(objects(texts), None, reader)})
    return replace(Examples.checked(frame, labels), label_names=TOPICS)


def declared(examples, labelled, label_names=TOPICS):
    return replace(
        examples.take(np.arange(labelled)),
        label_names=label_names,
        label_descriptions=("",) * len(label_names),
        unlabelled=examples.frame[labelled:],
    )


def accuracy(model, examples):
    return (model.answer(examples.frame).sets == examples.labels).all(axis=1).mean()


def test_names_are_read_as_words_and_a_code_gives_way_to_its_description():
    phrases = label_phrases(["lost_card", "lostCard", "E11", "E12"], ["", " gone ", "diabetes", ""])
    assert phrases[:4] == ["lost card", "lost Card", "diabetes", "E12"]
    assert phrases[4:] == ["lost card", "gone", "diabetes", "E12"]


def test_characters_match_in_any_script_and_case():
    texts = ["昨天发生了地震", "DIE RÜCKERSTATTUNGEN fehlen", "возврат денег", ""]
    matcher = GramMatcher.fit(label_phrases(["地震", "Rückerstattung", "Возврат"], ()), texts)
    assert np.array_equal(matcher(texts)[:, 0] > 0.1, np.eye(4, 3, dtype=bool))


@pytest.mark.parametrize("labelled", [0, 1, 8, 39, 41])
def test_token_states_find_synonyms_from_no_rows_on(labelled):
    synonyms = {"reader": states, "spell": lambda word: word[::-1].upper()}
    model = Auto().fit_examples(declared(rows(150, **synonyms), labelled))
    stored = Model.from_state(model.to_state(), 1, len(TOPICS))
    assert accuracy(stored, rows(100, 1, **synonyms)) > 0.8


@pytest.mark.parametrize("reader", [None, states])
@pytest.mark.parametrize("label_names", [tuple("123456"), TOPICS[1:] + TOPICS[:1]])
def test_names_that_say_nothing_or_mislead_fade(reader, label_names):
    train, test = rows(200, reader=reader), rows(200, 1, reader)
    nameless = accuracy(Auto().fit_examples(replace(train, label_names=())), test)
    assert accuracy(Auto().fit_examples(declared(train, 199, label_names)), test) > nameless - 0.03


def test_a_large_table_is_sampled_and_still_finds_a_label_with_no_example(monkeypatch):
    monkeypatch.setattr(names, "_MOST_STATES", 400)
    train, test = rows(300, reader=states), rows(100, 1, states)
    train = train.take(np.flatnonzero(~train.labels[:, 0]))
    model = Auto(effort="fast").fit_examples(declared(train, len(train) - 1))
    assert (model.answer(test.frame).sets[:, 0] == test.labels[:, 0]).mean() > 0.9


def test_the_gradients_are_those_of_the_loss(monkeypatch):
    errors = []

    def compare(loss, unknowns):
        random = np.random.default_rng(0)
        point = [0.1 * random.normal(size=unknown.shape) for unknown in unknowns]
        for place, gradient in enumerate(loss(*point)[1]):
            way = random.normal(size=point[place].shape)

            def along(step, place=place, way=way):
                return loss(*(p + step[0] * way if n == place else p for n, p in enumerate(point)))[
                    0
                ]

            slope = np.ravel(gradient) @ way.ravel()
            errors.append(abs(approx_fprime([0.0], along, 1e-6)[0] - slope) / (1 + abs(slope)))
        return [np.zeros(unknown.shape, np.float32) for unknown in unknowns]

    monkeypatch.setattr(names, "_most_probable", compare)
    Auto(families=[names.Names()]).fit_examples(declared(rows(20, reader=states), 4))
    assert 0 < max(errors) < 1e-3
