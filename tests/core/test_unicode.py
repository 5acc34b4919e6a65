"""Texts that read the same give the same features."""

import unicodedata
from dataclasses import replace

import numpy as np
import pytest

from core.features.text import TextTerms, without_word
from core.features.unicode import normalize, simplify
from core.frame import objects
from core.state import flatten, restore

SPELLINGS = [
    ("un élève ici", "un &#233;l&egrave;ve ici"),
    ("un élève ici", "un &amp;#xE9;l&amp;egrave;ve ici"),
    ("our R&D team", "our R&amp;D team"),
    ("it can't work", "it can\u2019t work"),
    ("مع حساب اليوم", "مع حس\u0640\u0640\u0640اب اليوم"),  # noqa: RUF001
    ("مع حساب اليوم", "مع ح\u0650س\u064eاب\u064c اليوم"),  # noqa: RUF001
    ("עם שלום רב", "עם ש\u05b8\u05c1לו\u05b9ם רב"),  # noqa: RUF001
]


def features(terms, text):
    return np.concatenate([[*part.columns, *part.values] for part in terms.cells([text])]).tolist()


@pytest.mark.parametrize(("plain", "other"), SPELLINGS)
def test_spellings_of_one_text_have_one_set_of_features(plain, other):
    terms = TextTerms.fit(objects([plain, "something else"]))
    assert features(terms, other) == features(terms, plain)
    assert TextTerms.fit(objects([other, "something else"])).words.terms == terms.words.terms


def test_a_stored_model_reads_text_as_it_did():
    terms = TextTerms.fit(objects(["our R&D team", "an amp"]))
    state = flatten(terms)
    del state.document["simplifies"]
    older = restore(TextTerms, state, 1, 1)
    assert "amp" in older.columns_by_word("R&amp;D")
    assert "amp" not in replace(older, simplifies=True).columns_by_word("R&amp;D")


def test_a_word_is_withheld_in_any_spelling():
    assert without_word("un &#233;l&egrave;ve ici", "élève") == "un  ici"


@pytest.mark.parametrize("text", ["?a=1&copy=2&reg", "AT&T; &notes; &#;", "हिंदी में"])
def test_what_only_resembles_an_entity_or_an_optional_mark_stays(text):
    assert simplify(text) == text


def test_a_long_run_of_marks_is_sorted_in_short_pieces():
    pieces = normalize("NFKC", "a" + "\u0301\u0316" * 5_000).split("\u034f")
    assert max(map(len, pieces)) <= 256
    ordinary = "e\u0301\u0316 \ufb01n " * 500
    assert normalize("NFKC", ordinary) == unicodedata.normalize("NFKC", ordinary)
