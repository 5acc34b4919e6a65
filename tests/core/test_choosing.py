import numpy as np

from core.choosing import informative_rows, text_likeness
from core.frame import Frame, Texts, objects


def test_each_row_is_the_one_that_leaves_the_least_variance():
    marginals = np.random.default_rng(0).random((12, 4)) ** 3
    doubt = np.sqrt(marginals * (1 - marginals))

    def variance_after(rows):
        covariance = np.linalg.inv(np.eye(4) + doubt[rows].T @ doubt[rows])
        return np.trace(doubt @ covariance @ doubt.T)

    chosen = informative_rows(marginals, 1.0, 5).tolist()
    for step, row in enumerate(chosen):
        others = set(range(12)) - set(chosen[:step])
        assert row == min(others, key=lambda other: variance_after([*chosen[:step], other]))


def test_a_batch_has_no_copies_while_there_are_other_rows():
    marginals = np.array([[0.5, 0.5], [0.5, 0.5], [0.01, 0.0]])
    assert informative_rows(marginals, 1.0, 9).tolist() == [0, 2, 1]


def test_a_batch_spreads_over_the_commonest_kinds_of_text():
    texts = ["zq", *(f"{kind} {n}" for kind in ("lost parcel", "wrong invoice") for n in range(4))]
    frame = Frame(np.zeros((9, 1), np.float32), {0: Texts(objects(texts))})
    chosen = informative_rows(np.linspace(0.49, 0.5, 9)[:, None], text_likeness(frame), 2)
    assert {texts[row].split()[0] for row in chosen} == {"lost", "wrong"}
