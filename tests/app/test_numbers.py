import numpy as np
import pytest

from app.api.parsing import parse_with_matrix
from labelset.errors import LabelsetError
from labelset.limits import Limits
from labelset.tables import parse_json

PADDING = " " * 70_000


def outcome(parse, text):
    try:
        return parse((text + PADDING).encode(), Limits())
    except LabelsetError as error:
        return str(error)


def test_a_rectangle_of_numbers_becomes_an_array_beside_the_other_fields():
    pytest.importorskip("simdjson")
    text = '{"model": "a[", "features": [[1, 2.5], [-3e2, 0.1]], "known_labels": [{"é": true}, {}]}'
    quick, plain = outcome(parse_with_matrix, text), outcome(parse_json, text)
    assert isinstance(quick["features"], np.ndarray)
    assert quick | {"features": quick["features"].tolist()} == plain


@pytest.mark.parametrize(
    "features",
    [
        *("[]", "[[]]", "[1, 2]", "[[1], 2]", "[[1, 2], [3]]", "[[1], [2, 3, 4], [5, 6]]"),
        *("[[1, [2]], [3, 4]]", "[[[1, 2], []]]", "[[1, null]]", "[[true]]", '[["1"]]', '["ab"]'),
        *('[{"a": 1}]', '"text"', "null", "{}", "[[1e999]]", "[[NaN]]", "[[9007199254740993]]"),
        *('[[1]], "features": [[2]]', '[[1]], "a": 1, "a": 2', "[[1]],", "[[01]]"),
        '[[1]], "deep": ' + "[" * 2000 + "]" * 2000,
    ],
    ids=lambda features: features[:30],
)
def test_anything_else_is_read_or_refused_as_usual(features):
    for text in (f'{{"features": {features}}}', features):
        assert outcome(parse_with_matrix, text) == outcome(parse_json, text)
