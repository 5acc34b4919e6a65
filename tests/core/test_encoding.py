"""Typed columns become the right numbers, whatever their batch."""

import pickle

import numpy as np
import pytest
from scipy.sparse import random_array
from sklearn.feature_extraction.text import TfidfVectorizer

from core import ALGORITHMS, CoreError
from core.arrays import to_dense
from core.examples import Examples
from core.features.cells import dense_columns
from core.features.encoding import Encoding
from core.features.scaling import BlockScaler
from core.frame import Dates, Frame, Lists, Numbers, Texts, Vectors, objects
from core.state import flatten, restore

PROSE = ["The cat sat, the cat ran.", "A dog ran!", "", "Cats and dogs"]


def examples_of(*columns):
    rows = len(next(iter(vars(columns[0]).values())))
    frame = Frame(np.zeros((rows, len(columns)), np.float32), dict(enumerate(columns)))
    return Examples.checked(frame, np.arange(rows)[:, None] % 2)


def texts(strings):
    return examples_of(Texts(objects(strings)))


def encoded(examples, rows=None):
    return to_dense(Encoding.fit(examples).transform((rows or examples).frame))


def mixed():
    return examples_of(
        Texts(objects(PROSE), np.eye(4, 2, dtype=np.float32)),
        Lists(objects([("a", "b"), (), ("b", "new\nline"), ("c",)])),
        Dates(np.array([0, 1e9, np.nan, 1.7e9])),
        Vectors(np.float32([[1, 2], [np.nan, np.nan], [0, 1], [3, 3]])),
        Numbers(1.7e9 + np.arange(4)),
    )


def test_words_are_weighed_as_scikit_learn_weighs_them():
    encoding = Encoding.fit(texts(PROSE))
    words = encoding.encoders[0].terms.words.terms
    vectorizer = TfidfVectorizer(
        token_pattern=r"\w+", ngram_range=(1, 2), sublinear_tf=True, vocabulary=words
    )
    expected = vectorizer.fit_transform(PROSE).toarray()
    np.testing.assert_allclose(encoded(texts(PROSE))[:, : len(words)], expected, atol=1e-6)
    assert {"cat", "the cat", "dog ran"} <= set(words)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Straße ＡＢ", ["strasse", "ab"]),  # noqa: RUF001
        ("北京 下雨", [*"北京下雨"]),
        ("हिंदी भाषा", ["हिंदी", "भाषा"]),
    ],
)
def test_words_are_found_in_any_script(text, words):
    examples = texts([text, "other words"])
    assert Encoding.fit(examples).inputs(examples.frame[:1]).terms == words


def test_case_matters_in_codes_but_not_in_prose():
    codes, prose = texts(["c1ccccc1", "C1CCCCC1"]), texts(["a cat", "A Cat"])
    assert not np.array_equal(*encoded(codes))
    np.testing.assert_array_equal(*encoded(prose))


def test_a_date_gives_its_trend_weekday_month_and_hour():
    stamps = np.array(["2024-02-29T13:30", "1969-12-28T00:00", "NaT"], "datetime64[s]")
    seconds = np.where(np.isnat(stamps), np.nan, stamps.astype(float))
    thursday, sunday, missing = encoded(examples_of(Dates(seconds)))
    assert thursday[1:].tolist() == [3, 1, 13]
    assert sunday[1:].tolist() == [6, 11, 0]
    assert thursday[0] - sunday[0] == pytest.approx((seconds[0] - seconds[1]) / 86_400)
    assert np.isnan(missing).all()


def test_epoch_seconds_stay_apart():
    assert np.diff(encoded(examples_of(Numbers(1.7e9 + np.arange(4))))[:, 0]).tolist() == [1, 1, 1]


def test_a_row_is_encoded_alike_alone_in_a_batch_and_after_storage():
    examples = mixed()
    encoding, together = Encoding.fit(examples), encoded(examples)
    encoding.transform(examples.frame)
    for copy in (restore(Encoding, flatten(encoding), 5, 1), pickle.loads(pickle.dumps(encoding))):
        alone = [to_dense(copy.transform(examples.frame[n : n + 1])) for n in range(4)]
        np.testing.assert_array_equal(np.vstack(alone), together)
    np.testing.assert_array_equal(encoded(examples.take(np.arange(2400) % 4))[-4:], together)


def test_examples_survive_their_state():
    examples = mixed()
    copy = Examples.from_state(examples.to_state(), 5, 1, ())
    np.testing.assert_array_equal(encoded(copy), encoded(examples))


def test_every_stored_value_of_a_row_is_shared_out_among_its_inputs():
    examples = mixed()
    inputs = Encoding.fit(examples).inputs(examples.frame[:1])
    np.testing.assert_allclose(inputs.shares.sum(axis=0)[encoded(examples)[0] != 0], 1)
    assert {(0, "cat"), (1, "a"), (2, "weekday"), (3, None)} <= {*zip(*inputs[:2], strict=True)}


def test_scaling_leaves_terms_as_they_are_and_fills_gaps():
    examples = Encoding.fit(mixed()).encode(mixed())
    scaler = BlockScaler.fit(examples)
    scaled, terms = to_dense(scaler.transform(examples.values)), np.s_[:, -scaler.n_terms :]
    np.testing.assert_array_equal(scaled[terms], to_dense(examples.values)[terms])
    assert np.isfinite(scaled).all()


@pytest.mark.parametrize("rows", [1, 100])
def test_columns_are_taken_alike_from_few_and_many_sparse_rows(rows):
    matrix = random_array((rows, 50), density=0.3, format="csr", rng=0)
    columns = np.arange(3, 45, 2)
    np.testing.assert_array_equal(dense_columns(matrix, columns), matrix.toarray()[:, columns])


def test_a_column_of_another_type_is_refused():
    with pytest.raises(CoreError, match="texts"):
        encoded(texts(PROSE), examples_of(Numbers(np.ones(2))))


@pytest.mark.parametrize("algorithm", ["auto", "pcc"])
@pytest.mark.parametrize("strings", [[""] * 50, ["same"] * 50])
def test_a_text_that_says_nothing_still_trains(algorithm, strings):
    examples = texts(strings)
    marginals = (
        ALGORITHMS[algorithm]().fit(examples.frame, examples.labels).predict_proba(examples.frame)
    )
    np.testing.assert_allclose(marginals, 0.5, atol=0.1)


def test_a_thousand_categories_are_all_learned():
    codes = np.arange(1000).repeat(10)[:, None]
    labels = (np.random.default_rng(0).random((1000, 3)) < 0.5)[codes[:, 0]]
    assert ALGORITHMS["auto"]().fit(codes, labels, categorical=[0]).score(codes, labels) == 1
