"""One column of tags, in the spellings that programs and people produce."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelset.tables.printed import parse_printed
from tests.tables.support import label_sets, read, refusal, warned
from tests.tables.writers import as_parquet

NAMES = ("beach", "night", "crowd")
SETS = [["beach", "night"], ["crowd"], ["night", "crowd"], ["beach"], list(NAMES), ["night"]]
IDS = {"beach": 3, "night": 7, "crowd": 19}


def table(cells):
    out = io.StringIO()
    csv.writer(out).writerows(
        [("x", "tags"), *((n * 37 % 11 + 0.5, c) for n, c in enumerate(cells))]
    )
    return out.getvalue()


def lines(cells):
    return "".join(json.dumps({"x": n + 0.5, "tags": cell}) + "\n" for n, cell in enumerate(cells))


def flags(tags):
    return [name in tags for name in NAMES]


def each(form, separator=", "):
    return lambda tags: separator.join(form.replace("@", tag) for tag in tags)


def around(outer, form, separator=", "):
    return lambda tags: outer.replace("@", each(form, separator)(tags))


OBJECTS = {
    "label studio": lambda tags: {"choices": tags} if len(tags) > 1 else tags[0],
    "label studio task": lambda tags: [{"id": 4, "result": [{"value": {"choices": tags}}]}],
    "taxonomy": lambda tags: {"taxonomy": [[tag] for tag in tags]},
    "prodigy": lambda tags: {"accept": tags, "answer": "accept"},
    "any one key": lambda tags: {"topics": tags},
    "named objects": lambda tags: [{"id": IDS[tag], "name": tag} for tag in tags],
    "objects with one text": lambda tags: [{"rank": 2, "genre": tag} for tag in tags],
    "objects with a state": lambda tags: [{"label": n, "value": n in tags} for n in NAMES],
    "spacy": lambda tags: {name: float(name in tags) for name in NAMES},
    "flags": lambda tags: {name: name in tags for name in NAMES},
    "only what is on": lambda tags: dict.fromkeys(tags, 1),
    "wrapped": lambda tags: [tags],
}
NAMED = {
    "bars": each("@", "|"),
    "semicolons": each("@", "; "),
    "commas": each("@"),
    "lines": each("@", "\n"),
    "bars around": around("|@|", "@", "|"),
    "angles": each("<@>", ""),
    "quoted": each("'@'"),
    "quoted and spaced": each('"@"', " "),
    "json twice": lambda tags: json.dumps(json.dumps(tags)),
    "tuple": lambda tags: str(tuple(tags)),
    "set": lambda tags: str(set(tags)),
    "frozenset": lambda tags: str(frozenset(tags)),
    "keys": lambda tags: str(dict.fromkeys(tags).keys()),
    "python 2": around("[@]", "u'@'"),
    "bytes": around("[@]", "b'@'"),
    "numpy str": lambda tags: str(np.array(tags)),
    "numpy repr": lambda tags: repr(np.array(tags)),
    "numpy objects": lambda tags: repr(np.array(tags, object)),
    "numpy scalars": lambda tags: str(list(np.array(tags))),
    "r": around("c(@)", '"@"'),
    "r printed": around("[1] @", '"@"', " "),
    "java": around("[@]", "@"),
    "parentheses": around("(@)", "@"),
    "postgresql": around("{@}", "@", ","),
    "spark": around("WrappedArray(@)", "@"),
    "spark rows": around("[@]", "Row(id=1, name='@')"),
    "curly quotes": around("[@]", "“@”"),
    "pairs": lambda tags: str([(name, int(name in tags)) for name in NAMES]),
    **{f"{name} as json": lambda tags, f=f: json.dumps(f(tags)) for name, f in OBJECTS.items()},
    **{f"{name} as python": lambda tags, f=f: str(f(tags)) for name, f in OBJECTS.items()},
}
VECTORS = {
    "numpy": lambda on: str(np.array(on, int)),
    "numpy floats": lambda on: str(np.array(on, float)),
    "numpy flags": lambda on: str(np.array(on)),
    "numpy repr": lambda on: repr(np.array(on, np.float32)),
    "numpy scalars": lambda on: str(list(np.array(on, int))),
    "numpy flag scalars": lambda on: str(list(np.array(on))),
    "numpy row": lambda on: str(np.array([on], int)),
    "tuple": lambda on: str(tuple(map(int, on))),
    "flags": str,
    "json": json.dumps,
    "torch": lambda on: f"tensor([{', '.join(f'{int(v)}.' for v in on)}], device='cpu')",
    "r": lambda on: f"c({', '.join(f'{int(v)}L' for v in on)})",
    "column": lambda on: str([[int(v)] for v in on]),
    "letters": lambda on: "|".join("ny"[v] for v in on),
    "signs": lambda on: str([2 * v - 1 for v in on]),
    "spaces": lambda on: " ".join(str(int(v)) for v in on),
    "bars": lambda on: "|".join(str(int(v)) for v in on),
    "bits": lambda on: "".join(str(int(v)) for v in on),
}


@pytest.mark.parametrize("spelling", NAMED)
def test_names_are_read_without_a_warning(spelling):
    content = table(map(NAMED[spelling], SETS))
    dataset = read(content, labels="tags")
    assert (label_sets(dataset), dataset.warnings) == (list(map(set, SETS)), ())
    assert label_sets(read(content, "evaluate", dataset.schema)) == label_sets(dataset)


@pytest.mark.parametrize("spelling", OBJECTS)
def test_objects_in_json_lines(spelling):
    dataset = read(lines(map(OBJECTS[spelling], SETS)), labels="tags")
    assert (label_sets(dataset), dataset.known) == (list(map(set, SETS)), None)


@pytest.mark.parametrize("spelling", ["named objects", "spacy", "only what is on"])
def test_structs_in_parquet(spelling):
    cells = list(map(OBJECTS[spelling], SETS))
    dataset = read(as_parquet({"x": [0.5, 3, 1, 2, 9, 4], "tags": cells}), labels="tags")
    assert (label_sets(dataset), dataset.known) == (list(map(set, SETS)), None)


@pytest.mark.parametrize("spelling", VECTORS)
def test_vectors(spelling):
    content = table(VECTORS[spelling](flags(tags)) for tags in SETS)
    dataset = read(content, labels="tags")
    assert dataset.schema.labels == ("0", "1", "2")
    assert dataset.labels.tolist() == list(map(flags, SETS))
    assert read(content, "evaluate", dataset.schema).labels.tolist() == dataset.labels.tolist()


@pytest.mark.parametrize(
    "spell",
    [
        lambda ids: str(np.array(ids)),
        lambda ids: str(np.array(ids, float)),
        lambda ids: " ".join(map(str, ids)),
        lambda ids: "|".join(map(str, ids)),
        lambda ids: json.dumps([{"id": n} for n in ids]),
    ],
)
def test_numbers_that_are_listed_are_names(spell):
    dataset = read(table(spell([IDS[tag] for tag in tags]) for tags in SETS), labels="tags")
    assert label_sets(dataset) == [{str(IDS[tag]) for tag in tags} for tags in SETS]


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ('night,"Food, drink"', {"night", "Food, drink"}),
        ("salt, fine|night", {"salt, fine", "night"}),
        ("Children's|80's", {"Children's", "80's"}),
        ("[Children's, Rock (live)]", {"Children's", "Rock (live)"}),
        ('["a, b", "a", "b"]', {"a, b", "a", "b"}),
        ("[1.1, 1.10, 007]", {"1.1", "1.10", "007"}),
        (json.dumps(["é🙂"]), {"é🙂"}),
        (ascii(["é🙂"]), {"é🙂"}),
        (str(["é".encode()]), {"é"}),
        ("(no genres listed)", {"(no genres listed)"}),
        ("{NA,EU}", {"NA", "EU"}),
        (":)|:(", {":)", ":("}),
    ],
)
def test_marks_inside_a_name_stay(cell, tags):
    assert label_sets(read(table([cell, "sea"]), labels="tags"))[0] == tags


@pytest.mark.parametrize("separator", ["#", " ", "/", " + ", " & ", "::", "^", "、", "\t", " and "])
@pytest.mark.parametrize("never_alone", [False, True])
def test_another_separator_is_named_and_then_read(separator, never_alone):
    sets = [["haze", *tags] for tags in SETS] if never_alone else SETS
    content = table(separator.join(tags) for tags in sets)
    assert warned(
        read(content, labels="tags"), "tag_separator", repr(separator.strip() or separator)[1:-1]
    )
    dataset = read(content, labels="tags", tag_separator=separator)
    assert label_sets(dataset) == list(map(set, sets))


@pytest.mark.parametrize("separator", [";#", ",+"])
def test_a_separator_that_begins_like_a_usual_one_is_named(separator):
    content = table(separator.join(tags) for tags in SETS)
    assert warned(read(content, labels="tags"), "leading mark", "tag_separator")


@pytest.mark.parametrize(
    "spell", [around("[@]", "@", " "), each("#@", " "), each("__label__@", " ")]
)
def test_spaces_between_bare_or_prefixed_tags_are_named(spell):
    content = table(map(spell, SETS))
    assert warned(read(content, labels="tags"), "' '", "tag_separator")
    assert len(read(content, labels="tags", tag_separator=" ").schema.labels) == 3


@pytest.mark.parametrize(
    ("cells", "fragments"),
    [
        (["a|b", "a;b"], ["Row 2", "tag_separator"]),
        (["a", '["a", "b'], ["Row 2", "not a whole list"]),
        (["a", '{"choices": ["a"'], ["Row 2", "not a whole list"]),
        (["Rock (a, b)", "c"], ["'Rock (a'", "tag_separator"]),
        (["Tags: [a, b]", "Tags: [b, c]"], ["pieces of a cell"]),
        (["[0 1 ... 1 0]", "[1 1 ... 0 0]"], ["Row 1", "cut short"]),
        (["[0, 1, 1]", "[0, 1, 1]", "[1, 0]"], ["Row 3", "vector of 3"]),
        (["[1, 0, -1]", "[0, 1, 0]"], ["Row 1", "label_values"]),
        (["[0.2, 0.9]", "[0.7, 0.1]"], ["Row 1", "label_values"]),
        (["[0, 2, 0]", "[1, 0, 0]"], ["Row 1", "'2'", "label_values"]),
        (['{"a": 0.7, "b": 0.1}', '{"a": 1, "b": 0}'], ["Row 1", "label_values"]),
        (['[{"label": "a", "score": 0.1}]', "[]"], ["Row 1", "label_values"]),
        (['[[0, 5, "PER"]]', "[]"], ["Row 1", "not a list of names"]),
        (["[" * 5000 + "]" * 5000, "a"], ["Row 1"]),
    ],
)
def test_cells_that_would_be_misread_are_refused(cells, fragments):
    message = refusal(table(cells), labels="tags")
    assert [fragment for fragment in fragments if fragment not in message] == []


def test_brackets_left_on_a_name_are_pointed_out():
    assert warned(read(table(["[a]|[b]", "[b]|[c]"]), labels="tags"), "Brackets", "'[a]'")


def test_values_left_on_a_name_are_pointed_out():
    assert warned(read(table(["a:1|b:0", "a:0|b:1"]), labels="tags"), "Values", "'a:1'")


def test_gaps_among_tags():
    cells = ["a|b", "[]", "character(0)", "", "?", "NA", "a|?", "['a', None]"]
    dataset = read(table(cells), labels="tags")
    assert (label_sets(dataset), dataset.rows_left_out) == ([{"a", "b"}, set(), set(), set()], 4)
    assert warned(dataset, "empty in 1 row")


def test_label_values_apply_to_tags():
    values = {"": "unknown", "none": "off", "-1": "off"}
    dataset = read(table(["[3, -1]", "", "None", "[3, 7]"]), labels="tags", label_values=values)
    assert (label_sets(dataset), dataset.rows_left_out) == ([{"3"}, set(), {"3", "7"}], 1)


@pytest.mark.parametrize(
    "cells",
    [["[1, null]", "[0, 0]"], ["[ 1. nan]", "[0. 0.]"], ['{"a": 1}', '{"a": 0, "b": 0}']],
)
def test_a_gap_in_a_vector_is_one_unknown_cell(cells):
    dataset = read(table(cells), labels="tags")
    assert dataset.known.tolist() == [[True, False], [True, True]]


@given(st.lists(st.text(max_size=6) | st.integers(-99, 99) | st.booleans() | st.none(), max_size=4))
def test_printed_lists_are_read_back(items):
    for printed in (repr(items), repr(tuple(items)), ascii(items), json.dumps(items)):
        assert parse_printed(printed) == items


@given(st.text("[]{}()'\",:= c01a\\", max_size=14))
def test_any_text_is_a_list_an_object_or_neither(text):
    assert isinstance(parse_printed(text), list | dict | None)
