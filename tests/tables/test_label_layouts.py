"""Labels across columns and rows, their names, and the rules that a request states."""

import json
import unicodedata
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.sparse import csr_array

from labelset.errors import RequestError
from labelset.options import RuleSpec
from labelset.tables.labels.rules import apply_rules, compile_rules, describe_rules
from tests.tables.support import label_sets, read, read_body, refusal, warned

AB = ("a", "b")
CAFE, DECOMPOSED = "café", unicodedata.normalize("NFD", "café")


def rows(header, *cells):
    return f"x,{header}\n" + "".join(f"{n * 37 % 101}.5,{cell}\n" for n, cell in enumerate(cells))


def states(dataset):
    """Each row as text: 1, 0 or ? for each label."""
    known = np.ones_like(dataset.labels) if dataset.known is None else dataset.known
    return ["".join(row) for row in np.where(known, dataset.labels.astype(int).astype(str), "?")]


def send(labels, purpose="train", schema=None, **fields):
    body = {"features": [[n * 37 % 101 + 0.5] for n in range(len(labels))], "labels": labels}
    return read_body(json.dumps(body | fields).encode(), purpose, schema)


@pytest.mark.parametrize(
    ("on", "off"),
    [("1.0", "0.0"), ("TRUE", "False"), ("Y", "n"), ("+1", "-1"), ("x", "0"), ("☑", "☐")],
)
def test_spellings_of_on_and_off(on, off):
    dataset = read(rows("a,b", f"{on},{off}", f"{off},{on}", f"?,{on}"), labels=AB)
    assert states(dataset) == ["10", "01", "?1"]


@pytest.mark.parametrize("tick", ["1", "x", "X", "yes", "✓"])
def test_blank_is_off_where_nothing_says_off(tick):
    content = rows("a,b,c", f"{tick},,", f",{tick},", ",,", f"?,{tick},")
    dataset = read(content, labels=(*AB, "c"))
    assert states(dataset) == ["100", "010", "000", "?10"]
    assert warned(dataset, "read as off", "label_values")
    assert states(read(content, "evaluate", dataset.schema)) == states(dataset)


def test_a_lone_column_of_ticks_is_one_label():
    assert label_sets(read(rows("a", "x", "", "x"), labels="a")) == [{"a"}, set(), {"a"}]


def test_unknown_cells_keep_their_row_unless_all_are():
    dataset = read(rows("a,b", "1,", "0,1", ",", ",0"), labels=AB)
    assert (states(dataset), dataset.rows_left_out) == (["1?", "01", "?0"], 1)
    assert warned(dataset, "Left out 1 row", "row 3")
    assert warned(dataset, "Unknown label cells: 2 of 6")


def test_a_question_mark_in_arff_is_never_off():
    head = "@relation r\n@attribute x numeric\n@attribute a {0,1}\n@attribute b {0,1}\n@data\n"
    assert states(read(head + "1.5,1,0\n2,?,1\n", labels=AB)) == ["10", "?1"]


def test_three_values_are_refused_until_label_values_explains_them():
    content = rows("a,b", "1.0,", "-1.0,1.0", "0.0,-1.0", ",1.0")
    message = refusal(content, labels=AB)
    assert message.startswith("Row 2, column 'a'")
    assert "label_values" in message
    dataset = read(content, labels=AB, label_values={"": "off", "-1": "unknown"})
    assert states(dataset) == ["10", "?1", "0?", "01"]
    assert "on, off or unknown" in refusal(content, labels=AB, label_values={"-1": "maybe"})


@pytest.mark.parametrize(
    ("on", "off"), [("ja", "nein"), ("Checked", ""), ("2", "1"), ("✓", "x"), ("pos", "neg")]
)
@pytest.mark.parametrize("both", [False, True])
def test_other_words_for_on_and_off_are_not_taken_for_tags(on, off, both):
    content = rows("a,b", f"{on},{off}", f"{off},{on}", f"{on},{on if both else off}")
    assert "label_values" in refusal(content, labels=AB)
    dataset = read(content, labels=AB, label_values={on.upper(): "on", off: "off"})
    assert states(dataset) == ["10", "01", "11" if both else "10"]


@pytest.mark.parametrize("gap", ["", "NA", "None", "-"])
def test_several_columns_of_tags(gap):
    content = rows("t1,t2,t3", f"a,b,{gap}", f"c,{gap},{gap}", "b,c,a", ",,", f"?,{gap},{gap}")
    dataset = read(content, labels="t*")
    assert label_sets(dataset) == [{"a", "b"}, {"c"}, {"a", "b", "c"}, set()]
    assert label_sets(read(content, "evaluate", dataset.schema)) == label_sets(dataset)


def test_columns_that_hold_their_own_names():
    content = rows("sea,sun", "sea,", ",sun", "sea,sun")
    dataset = read(content, labels=("sea", "sun"))
    assert (
        states(dataset) == states(read(content, "evaluate", dataset.schema)) == ["10", "01", "11"]
    )


def test_several_columns_of_ids_need_tag_separator():
    content = rows("t1,t2", "3,7", "9,")
    assert "tag_separator" in refusal(content, labels="t?")
    assert label_sets(read(content, labels="t?", tag_separator="|")) == [{"3", "7"}, {"9"}]


def test_patterns_name_label_columns():
    content = rows("NR-a,NR-b,SR-c,q[1]", "1,0,1,0", "0,1,1,1")
    assert read(content, labels=("NR-*", "q[*]")).schema.labels == ("NR-a", "NR-b", "q[1]")
    assert read(content, labels="?R-*", ignore_columns=("NR-b",)).schema.labels == ("NR-a", "SR-c")
    assert "'XR-*'" in refusal(content, labels="XR-*")


def long_format(shuffled=False):
    random = np.random.default_rng(0)
    sets = [set(random.choice(list("abcd"), random.integers(1, 4))) for _ in range(40)]
    lines = [f"p{n},{n % 7}.5,{tag}\n" for n, tags in enumerate(sets) for tag in sorted(tags)]
    return "photo,x,tag\n" + "".join(random.permutation(lines) if shuffled else lines), sets


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_row_for_each_item_and_tag(shuffled):
    content, sets = long_format(shuffled)
    assert warned(read(content, labels="tag"), "id_column", "'photo'")
    dataset = read(content, labels="tag", id_column="photo")
    assert dict(zip(dataset.ids, label_sets(dataset), strict=True)) == {
        f"p{n}": tags for n, tags in enumerate(sets)
    }
    assert dataset.warnings == ("Joined 72 rows into 40 items by 'photo'.",)
    assert len(read(content, "evaluate", dataset.schema)) == 40


def test_one_tag_a_row_is_not_taken_for_the_long_format():
    random = np.random.default_rng(0)
    cells = zip(random.integers(9, size=200), random.choice(list("abcd"), 200), strict=True)
    assert not warned(
        read(rows("size,t", *(f"{n},{t}" for n, t in cells)), labels="t"), "id_column"
    )


def test_rows_of_one_id_share_what_each_knows():
    content = rows("id,a,b", "p,1,", "q,0,", "p,,0", "q,0,", ",0,1", ",0,0")
    dataset = read(content, labels=AB, id_column="id")
    assert states(dataset) == ["10", "0?", "01", "00"]
    assert warned(dataset, "differ in 'x'")


def test_unicode_forms_and_spaces_are_merged_but_case_is_not():
    tags = [[DECOMPOSED, "a\N{NO-BREAK SPACE}b"], [CAFE, "a b"], ["Sea"], ["sea"]]
    for dataset in send(tags), read(rows("t", *map("|".join, tags)), labels="t"):
        assert label_sets(dataset) == [{CAFE, "a b"}, {CAFE, "a b"}, {"Sea"}, {"sea"}]
        assert warned(dataset, "letter case", "'Sea' and 'sea'")


def test_a_name_with_one_spelling_keeps_it_and_matches_the_others():
    schema = send([[DECOMPOSED], ["b"]]).schema
    assert schema.labels == (DECOMPOSED, "b")
    assert label_sets(send([[CAFE]], "evaluate", schema)) == [{DECOMPOSED}]


def test_the_labels_of_an_older_model_still_match():
    labels = (CAFE, DECOMPOSED, "'a'", "1.0", "b#c")
    schema = replace(send([["a"], ["b"]]).schema, labels=labels)
    content = f"0,t\n1,{CAFE}|'a'\n2,{DECOMPOSED}\n3,[1.0]\n4,b#c\n"
    dataset = read(content, "evaluate", schema)
    assert (states(dataset), dataset.warnings) == (["10100", "01000", "00010", "00001"], ())


def test_null_in_a_json_vector_is_unknown():
    dataset = send([[1, None], [None, True], [None, None], None])
    assert (states(dataset), dataset.rows_left_out) == (["1?", "?1"], 2)
    assert states(send([[1, -1], [-1, 1]])) == ["10", "01"]
    assert states(send([[1, -1], [0, 1]], label_values={"-1": "unknown"})) == ["1?", "01"]
    assert "label_values" in refusal([[1, -1], [0, 0]], reader=send)
    assert warned(send([[1, -1], [0, 1]]), "-1 is read as off", "label_values")


def test_many_labels_stay_sparse():
    dataset = send([[f"a{n}", f"b{n}"] for n in range(1500)])
    assert isinstance(dataset.labels, csr_array)
    assert (dataset.labels.shape, dataset.labels.nnz) == ((1500, 3000), 3000)


def test_a_hierarchy_adds_ancestors_to_the_labels_and_the_rows():
    content = rows("a/b/c,a/d,e", "1,0,0", "0,1,1", "0,,1", "0,0,0")
    dataset = read(content, labels=("a/*", "e"))
    spec = RuleSpec(hierarchy_separator="/", exclusive=[["a", "e"]])

    ruled = apply_rules(spec, dataset.examples(), dataset.schema.labels)

    assert ruled.labels == ("a/b/c", "a/d", "e", "a/b", "a")
    assert states(ruled.examples) == ["10011", "01101", "0?10?", "00000"]
    assert warned(ruled, "broken by 1 training row")
    described = describe_rules(ruled.rules, ruled.labels)
    assert described.implies == [["a/b/c", "a/b"], ["a/d", "a"], ["a/b", "a"]]
    schema = replace(dataset.schema, labels=ruled.labels)
    assert states(read(content, "evaluate", schema)) == states(ruled.examples)


@pytest.mark.parametrize(
    ("rules", "fragment"),
    [
        ({"implies": [["sea", "sunn"]]}, "Did you mean 'sun'"),
        ({"exclusive": [["sea", "rain"]]}, "rules.exclusive names 'rain'"),
        ({"min_labels": 3, "max_labels": 2}, "more than max_labels"),
        ({"min_labels": 4}, "more than the number of labels"),
        ({"exclusive": [["sea", "sun"]], "min_labels": 3}, "No set of 3 labels"),
        ({"implies": [["sea", "sun"], ["sun", "fog"], ["fog", "sea"]], "max_labels": 2}, "No set"),
    ],
)
def test_rules_that_cannot_hold_are_refused(rules, fragment):
    reader = partial(compile_rules, RuleSpec(**rules))
    assert fragment in refusal(("sea", "sun", "fog"), reader=reader, error=RequestError)
