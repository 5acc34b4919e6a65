"""The algorithms besides `auto`, on text, dates, lists and vectors."""

from functools import cache

import numpy as np
import pytest

from core import ALGORITHMS, Query
from core.algorithms.cutset.leaf import Branch
from core.algorithms.cutset.or_tree import OrTree, in_user_terms
from core.explanation import Variable, explain, telling_words
from core.frame import Dates, Frame, Lists, Numbers, Texts, Vectors, objects
from core.model import Model
from tests.core.support import assert_same_answers, make

TEXT, DATE, LIST, VECTOR, NUMBER = range(5)
DAY = 86_400


@cache
def typed(rows=300):
    """Each of the five columns decides one label."""
    random = np.random.default_rng(0)
    labels = random.random((rows, 5)) < 0.4
    fillers = ["please", "today", "order", "thanks", "hello", "again", "soon"]
    texts = [
        " ".join([*random.choice(fillers, 3), *["refund"] * on]) for on in labels[:, TEXT].tolist()
    ]
    weekdays = np.where(labels[:, DATE], 3, random.choice([0, 1, 2, 4, 5, 6], rows))
    items = [(str(random.choice(["fi", "de"])), *["np"] * on) for on in labels[:, LIST].tolist()]
    columns = [
        Texts(objects(texts)),
        Dates((7 * random.integers(2600, 2700, rows) + weekdays + 0.5) * DAY),
        Lists(objects(items)),
        Vectors((random.normal(size=(rows, 3)) + 4 * labels[:, [VECTOR]]).astype(np.float32)),
        Numbers(1.7e9 + random.random(rows) + 2 * labels[:, NUMBER]),
    ]
    return Frame(np.zeros((rows, 5), np.float32), dict(enumerate(columns))), labels


@cache
def fitted(variant):
    frame, labels = typed()
    return make(variant).fit(frame[:240], labels[:240]).model_


@pytest.mark.parametrize("variant", [*sorted(ALGORITHMS.keys() - {"auto"}), "pcc-tan"])
def test_every_type_of_column_is_learned_from_and_stored(variant):
    (frame, labels), model = typed(), fitted(variant)
    answers = model.answer(frame[240:], Query(marginals=True))
    assert (answers.sets == labels[240:]).mean(axis=0).min() > 0.85
    reloaded = Model.from_state(model.to_state(), 5, 5)
    assert_same_answers(answers, reloaded.answer(frame[240:], Query(marginals=True)), atol=0)


@pytest.mark.parametrize("variant", ["auto", "pcc", "ecc", "bcc", "cdn", "rcnet"])
def test_explanations_name_the_word_the_weekday_and_the_item(variant):
    frame, labels = typed()
    row = np.flatnonzero(labels[:, :3].all(axis=1))[:1]
    (explanation,) = explain(fitted(variant), frame[row], labels[row])
    tested = {step.split.variable.number for step in explanation.path}
    for feature, term in {TEXT: "refund", DATE: "weekday", LIST: "np"}.items():
        heaviest = [term.variable for term in explanation.reasons[feature].in_favour[:2]]
        assert Variable("feature", feature, term) in heaviest or feature in tested


@pytest.mark.parametrize("variant", ["auto", "br", "cdn", "rcnet"])
def test_each_label_s_most_telling_word_is_found(variant):
    words = telling_words(fitted(variant), 3)
    assert (words[TEXT][0].feature, words[TEXT][0].word) == (TEXT, "refund")
    assert (words[LIST][0].feature, words[LIST][0].word) == (LIST, "np")


def test_pairs_that_only_echo_a_telling_word_are_left_out():
    words = [found.word for found in telling_words(fitted("auto"), 8)[TEXT]]
    assert [word for word in words if "refund" in word] == ["refund"]


def test_a_long_word_tells_more_than_the_short_one_that_comes_with_it():
    random = np.random.default_rng(0)
    topics = random.integers(8, size=400)
    phrases = [
        "of subscription",
        "of invoices",
        "of overcharging",
        *["lost", "late", "blank", "slow", "odd"],
    ]
    fillers = random.choice(["please", "today", "thanks", "hello"], 400)
    texts = [f"{filler} {phrases[topic]}" for filler, topic in zip(fillers, topics, strict=True)]
    frame = Frame(np.zeros((400, 1), np.float32), {0: Texts(objects(texts))})
    model = make("br").fit(frame, np.column_stack([topics < 3, topics >= 3])).model_
    best = {found.word for found in telling_words(model, 3)[0]}
    assert best == {"subscription", "invoices", "overcharging"}


def test_a_model_without_text_has_no_telling_words():
    model = make("br").fit([[0], [1]], [[0, 1], [1, 0]]).model_
    assert telling_words(model, 3) == [[], []]


def holds_of(split, cell):
    (_, feature, term), cut, _ = split
    if feature == TEXT:
        return term in f" {cell} "
    if feature == LIST:
        return term in cell if cut is None else len(cell) > cut
    if feature == VECTOR:
        return cell[int(term[-1]) - 1] > cut
    if cut is None:
        return term in f"{np.datetime64(int(cell), 's').item():%A %B hour %H}"
    return cell > cut


def test_a_split_on_any_bit_is_told_in_its_feature_s_own_units():
    (frame, _), model = typed(), fitted("rcnet")
    binarizer, leaf = model.predictor.binarizer, model.predictor.branches[0].leaf
    seen = set()
    for bit, column in enumerate(binarizer.bits(model.encoding.transform(frame)).T):
        if not column.any():
            continue
        branches = [Branch(np.array([5 + bit]), np.array([on]), 0.5, leaf) for on in (False, True)]
        fork = in_user_terms(OrTree.of(binarizer, branches).root, model.encoding)
        cells, *_ = vars(frame.typed[fork.split.variable.number]).values()
        assert [holds_of(fork.split, cell) for cell in cells] == (column ^ fork.inverted).tolist()
        seen.add(fork.split.variable.number)
    assert len(seen) == 5
