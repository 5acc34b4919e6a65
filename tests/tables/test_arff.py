import pytest
from scipy.sparse import csr_array

from labelset.tables.schema import Feature, Schema
from tests.tables.support import columns, label_sets, read, refusal


def arff(rows, relation="'r: -C 1'", attributes=("a {0,1}", "x numeric", "c {u,v}")):
    declarations = "".join(f"@attribute {attribute}\n" for attribute in attributes)
    return f"@relation {relation}\n{declarations}@data\n{rows}\n"


def binary(relation):
    return arff("1,0,1\n0,1,1", relation, ("p {0,1}", "q {0,1}", "r {0,1}"))


@pytest.mark.parametrize(
    ("relation", "labels"),
    [
        ("'m: -C 2'", ("p", "q")),
        ("'m: -C -1'", ("r",)),
        ('"m-C3: -split-number 5 -C 1 -R"', ("p",)),
        ("m:-C 1", ("p",)),
    ],
)
def test_meka_counts_labels_from_either_end(relation, labels):
    assert read(binary(relation)).schema.labels == labels


@pytest.mark.parametrize(
    "relation",
    ["plain", "'m: -C 0'", "'m: -C 3'", "'m-weka.filters.Add -C 1'", "'m: -C 1-weka.filters.X'"],
)
def test_unclear_labels_are_asked_for(relation):
    assert "label_columns" in refusal(binary(relation))


def test_filter_history_is_harmless_when_only_one_end_can_be_labels():
    assert read(arff("1,2,u", "'m: -C 1-weka.filters.X'")).schema.labels == ("a",)


@pytest.mark.parametrize("namespace", ["", ' xmlns="http://mulan.sourceforge.net/labels"'])
def test_the_request_beats_mulan_which_beats_meka(namespace):
    xml = f'<labels{namespace}><label name="r"><label name="p"/></label></labels>'.encode()
    content = binary("'m: -C 1'")
    assert read(content, labels_xml=xml).schema.labels == ("p", "r")
    assert read(content, labels_xml=xml, labels="q").schema.labels == ("q",)


@pytest.mark.parametrize(
    ("xml", "fragment"),
    [
        (b'<!DOCTYPE labels><labels><label name="p"/></labels>', "DOCTYPE"),
        (b"<labels>", "not valid XML"),
        (b"<labels/>", "a name"),
        (b'<labels><label name="z"/></labels>', "`labels_xml` names 'z'"),
    ],
)
def test_faulty_mulan_files(xml, fragment):
    assert fragment in refusal(binary("m"), labels_xml=xml)


def test_case_comments_quotes_and_unknowns():
    dataset = read(r"""
        % it's a comment
        @RELATION 'r: -C 1' % another
        @Attribute a{0,1}
        @ATTRIBUTE "the size" REAL
        @attribute 'it\'s' {'?', "5%, \"net\"", o'clock}
        @DATA
        1, 2.5, '?' % so is this, isn't it
        0, ?, "5%, \"net\""
        1, '3', ?
        0	4	o'clock
    """)
    assert columns(dataset) == {
        "the size": [2.5, None, 3, 4],
        "it's": ["?", '5%, "net"', None, "o'clock"],
    }


@pytest.mark.parametrize("rows", ["{0 1, 2 v}\n0,5,u\n{}", "1,0,v\n{1 5}\n{ }"])
def test_dense_and_sparse_rows_mix(rows):
    dataset = read(arff(rows))
    assert columns(dataset) == {"x": [0, 5, 0], "c": ["v", "u", "u"]}
    assert isinstance(dataset.values, csr_array) == rows.startswith("{")


def test_values_go_by_text_and_the_first_is_the_omitted_one():
    dataset = read(arff("{}\n{0 0, 1 NO}", attributes=("a {1,0}", "f {YES, NO}")))
    assert (columns(dataset), label_sets(dataset)) == ({"f": [1, 0]}, [{"a"}, set()])


@pytest.mark.parametrize(
    ("pattern", "cell"),
    [
        ("", "1970-01-02T01:00:00"),
        ('"MM/dd/yyyy HH"', "'01/02/1970 01'"),
        ("\"yyyyMMdd'T'HHmmssZ\"", "19700102T030000+0200"),
    ],
)
def test_dates_follow_their_pattern_and_strings_are_never_gaps(pattern, cell):
    content = arff(
        f"1,'x y',{cell}\n0,NA,?", attributes=("a {0,1}", "s string", f"d date {pattern}")
    )
    assert columns(read(content)) == {"s": ["x y", "NA"], "d": [90_000, None]}
    older = Schema((Feature("d", (cell.strip("'"),)),), ("a",))
    assert columns(read(content, "predict", older)) == {"d": [cell.strip("'"), None]}


@pytest.mark.parametrize("rows", ["1 2 'v w'\n0, 3 u", "{0 1 1 2 2 'v w'}\n{1 3}"])
def test_spaces_separate_values(rows):
    dataset = read(arff(rows, attributes=("a {0 1}", "x real", "c {u 'v w'}")))
    assert columns(dataset) == {"x": [2, 3], "c": ["v w", "u"]}


@pytest.mark.parametrize(
    "rows", ["1,2,u,{3}\n{1 3} {0.5}\n0,1,v", "{0 1, 1 2}, {3}\n0,3,u {.5}\n{1 1}"]
)
def test_rows_have_their_weights(rows):
    dataset = read(arff(rows))
    assert (columns(dataset)["x"], dataset.weights.tolist()) == ([2, 3, 1], [3, 0.5, 1])
    assert list(columns(dataset)) == ["x", "c"]


def test_a_weight_of_one_changes_nothing():
    assert read(arff("1,2,u,{1}\n{1 3}, {1.0}")).weights is None


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        (arff("1,2,u,{-3}"), "Line 6: '{-3}' is not a row weight"),
        (arff("1,2,u\n1,two,u"), "Row 2, column 'x': 'two'"),
        (arff("1,,u"), "Row 1, column 'x': ''"),
        (arff("1,2,u\n1,2,w"), "Row 2, column 'c': 'w' is not among"),
        (arff("1,2"), "2 values instead of 3"),
        (arff("{3 1}"), "past the last attribute"),
        (arff("{1 1, 1 2}"), "twice"),
        (arff("{1}"), "an index and a value"),
        (arff("{1 1"), "closing brace"),
        (arff("1,2,'u"), "never closed"),
        (arff(""), "no rows"),
        (arff("1", attributes=("bag relational",)), "not an attribute"),
        (arff("1,1", attributes=("a {0,1}", "a real")), "named 'a'"),
        ("@relation r\n@attribute a real\n", "no @data"),
    ],
)
@pytest.mark.usefixtures("small_batches")
def test_a_fault_is_named(content, fragment):
    assert fragment in refusal(content)
