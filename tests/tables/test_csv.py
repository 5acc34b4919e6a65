import codecs
import itertools

import pytest

from labelset.errors import InvalidDataError
from labelset.tables.formats import csv as csv_format
from labelset.tables.formats.source import TextBlock
from tests.tables.support import assert_same, columns, label_sets, read, refusal, warned

CLEAN = "size,city,tags\n1.5,Zürich,a|b\n,Oslo,b\n1234.25,Oslo,é\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

SAME_AS_CLEAN = {
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    **{name: CLEAN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\n", 2),
    "every cell quoted": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "no last line end": CLEAN.rstrip(),
    "DOS end of file": CLEAN + "\x1a",
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "currency": CLEAN.replace("1.5", "$1.50"),
    "Excel's sep line": "sep=;\n" + SEMICOLONS,
    "spaces": CLEAN.replace(",", " , "),
    "spaces round quotes": CLEAN.replace("a|b", ' "a,b" '),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n,\n"),
    "title": "Report, March\n\n" + CLEAN,
    "padded title": "tags,,\n,,\n" + CLEAN,
    "empty margins": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "last comma on rows": CLEAN.replace("\n", ",\n").replace("tags,", "tags"),
    "last comma on header": CLEAN.replace("tags", "tags,"),
    "label column in capitals": CLEAN.replace("tags", "TAGS"),
    "units": CLEAN.replace("tags\n", "tags\n-,-,\n"),
    "totals": CLEAN + "1235.75,Total,\n",
    **{
        f"missing as {gap}": CLEAN.replace("\n,", f"\n{gap},")
        for gap in ("NA", "n/a", "NaN", "null", "None", "?", "-", "#N/A", " ", "nULL")
    },
}


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_a_variant_gives_the_clean_result(variant, in_pieces, request):
    clean = read(CLEAN, labels="tags")
    assert columns(clean) == {"size": [1.5, None, 1234.25], "city": ["Zürich", "Oslo", "Oslo"]}
    if in_pieces:
        request.getfixturevalue("small_batches")
    assert_same(read(SAME_AS_CLEAN[variant], labels="tags"), clean)


@pytest.mark.parametrize(
    "cell", ["a|b c", "a; b c", "a, b c,", '["a", "b c"]', "['a' 'b c']", "[a, b c]", '{a,"b c"}']
)
def test_spellings_of_tags(cell):
    dataset = read(f"x\tt\n1\t{cell}\n2\ta\n3\t[]\n4\t\n5\t?\n", labels="t")
    assert label_sets(dataset) == [{"a", "b c"}, {"a"}, set(), set()]
    assert warned(dataset, "empty in 1 row")
    assert dataset.rows_left_out == 1


def test_tags_may_hold_a_later_separator():
    trained = read('x,t\n1,"salt, fine|oil"\n2,oil\n', labels="t")
    assert trained.schema.labels == ("salt, fine", "oil")
    assert label_sets(read('x,t\n1,"salt, fine"\n', "evaluate", trained.schema)) == [{"salt, fine"}]


def test_an_unusual_separator_is_pointed_out():
    content = "x,t\n1,a b\n2,a\n3,b\n"
    assert warned(read(content, labels="t"), "'a b'", "tag_separator")
    assert read(content, labels="t", tag_separator=" ").schema.labels == ("a", "b")


def test_numbers_are_tags_when_listed_and_vectors_when_binary():
    assert label_sets(read("x,t\n1,3|17\n2,3\n", labels="t")) == [{"3", "17"}, {"3"}]
    assert label_sets(read("x,t\n1,0|0|1\n2,1|1|0\n", labels="t")) == [{"2"}, {"0", "1"}]


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ("x,t\n1,a\n2,b\noops,a\n", ["Row 3, column 'x': 'oops'", "feature_types"]),
        ("x,t\n1,a\ninf,b\n", ["Row 2, column 'x'", "finite"]),
        ('x,t\n"1,234",a\n5,b\n', ["Row 1", "'1,234'", "decimal"]),
        ("x;t\n1.234;a\n5;b\n", ["Row 1", "'1.234'", "decimal"]),
        ("x;t\n1,5;a\n2.5;b\n", ["column 'x'", "not a number"]),
        ("x,y,t\n1,2,a\n \n3,4,b\n5,b\n", ["Row 3", "2 cells instead of 3"]),
        ("x,t\nrow1,1,a\nrow2,2,b\n", ["Row 1", "3 cells instead of 2"]),
        ('x,t\n1,a\n2,"b\n3,c\n', ["line 3", "quote"]),
        ('x,t\n1,"a\n2,b\n3,"c\n', ["line 2", "quote"]),
        ("x,t\n1,a|b\n2,a;b\n", ["Row 2", "tag_separator"]),
        ("x,t\n1,yes\n2,no\n3,maybe\n", ["Row 3", "'maybe'"]),
        ("x,t\n1,['a\n", ["Row 1", "list"]),
        ("x,t\n1,\n2,\n", ["No row has"]),
        ("x,t,t\n1,0,1\n", ["Several 0/1 columns", "one name"]),
        ("x,t\n", ["no rows"]),
        ("1,a\n2,b\n", ["no header row"]),
        ("x,tags\n2,b\n", ["`label_columns` names 't'"]),
        ("t\na\n", ["no feature"]),
        ("x,t\n1,é\n2,abcdefgh\n".encode() + b"2,\xe9\n", ["byte 22", "encoding"]),
    ],
)
@pytest.mark.usefixtures("small_batches")
def test_a_fault_is_named(content, fragments):
    message = refusal(content, labels="t")
    assert all(fragment in message for fragment in fragments), message


@pytest.mark.parametrize(
    ("content", "option", "expected"),
    [
        ('x,t\n"1,234",a\n', {"decimal": "."}, 1234),
        ('x,t\n"1,234",a\n', {"decimal": ","}, 1.234),
        ("x;t\n1.234;a\n", {"decimal": ","}, 1234),
        ("x t\n7 a\n", {"delimiter": " "}, 7),
        ("x\tt\n7\ta\n", {"delimiter": "tab"}, 7),
        (b"x,t\n\xff,a\n", {"encoding": "cp1251"}, "я"),
    ],
)
def test_an_option_settles_a_doubt(content, option, expected):
    assert columns(read(content, labels="t", **option)) == {"x": [expected]}


@pytest.mark.parametrize(
    "option",
    [{"decimal": ";"}, {"delimiter": "::"}, {"encoding": "zlib"}, {"feature_types": {"size": "x"}}],
)
def test_a_senseless_option_is_named(option):
    assert next(iter(option)) in refusal(CLEAN, labels="tags", **option)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("word", "encoding"), [("wa語w", "utf-8"), ("😀", "utf-16"), ("é", "cp1252")]
)
def test_the_first_letter_past_ascii_may_come_anywhere(word, encoding):
    for padding in range(20):
        content = f"x,t\n{'a' * padding}b,a\n{word * 9},b\n".encode(encoding)
        assert columns(read(content, labels="t"))["x"][1] == word * 9


def test_a_late_stray_word_is_named():
    rows = "".join(f"{n % 1000}.125,a\n" for n in range(300_000))
    assert "Row 300001, column 'x': 'oops'" in refusal(f"x,t\n{rows}oops,b\n", labels="t")


def test_quotes_inside_cells_are_text():
    dataset = read('x,t\n5" disk,a\n"say ""hi"",\nthen go",b\n', labels="t")
    assert columns(dataset) == {"x": ['5" disk', 'say "hi",\nthen go']}


def test_a_repeated_name_is_numbered():
    dataset = read("x,x,t\n1,2,a\n3,4,b\n", labels="t")
    assert columns(dataset) == {"x": [1, 3], "x.1": [2, 4]}
    assert warned(dataset, "'x.1'")


def test_a_single_column_is_not_split_at_its_decimal_commas():
    schema = read("x,t\n1,a\n", labels="t").schema
    assert columns(read("x\n1,5\n2,25\n", "predict", schema)) == {"x": [1.5, 2.25]}


def test_the_index_that_pandas_writes_is_left_out():
    assert list(columns(read(",x,t\n0,5,a\n1,6,b\n", labels="t"))) == ["x"]


def test_a_late_decimal_comma_counts_for_every_column():
    dataset = read("x;y;t\n" + "1;2;a\n" * 300 + "1,5;1.234;b\n", labels="t")
    assert dataset.values[-1].tolist() == [1.5, 1234]


def test_a_late_cell_past_the_header_is_refused():
    assert "Row 301 has a cell past" in refusal("x,t\n" + "1,a,\n" * 300 + "1,a,b\n", labels="t")


def test_columns_that_differ_only_late_are_no_duplicates():
    content = "x,y,z,t\n" + "1,1,0,a\n2,2,0,b\n" * 600
    assert warned(read(content, labels="t"), "'y' repeats 'x'")
    assert read(content + "1,2,3,a\n", labels="t").warnings == ()


def test_the_quick_check_of_quotes_passes_only_what_the_full_one_leaves_alone(monkeypatch):
    def cut(text):
        try:
            return b"".join(csv_format.with_closed_quotes([TextBlock(text, 9)], ",", 1))
        except InvalidDataError:
            return None

    texts = [bytes(letters) + b"\n" for letters in itertools.product(b'a ,"\n', repeat=6)]
    neat = [text for text in texts if b'"' in text and csv_format._is_neatly_quoted(text, ",")]
    assert {b'"a""a"\n', b'a,"a\n"\n'} <= set(neat)
    monkeypatch.setattr(csv_format, "_is_neatly_quoted", lambda *_: False)
    assert [cut(text) for text in neat] == neat


@pytest.mark.usefixtures("small_batches")
def test_a_kept_column_is_copied_as_written_while_it_is_also_a_feature():
    rows = [f"{n},note {n},{'ba'[n % 2]},{'?' if n % 3 else 't'}" for n in range(30)]
    dataset = read("\n".join(["x,note,kind,tags", *rows]), labels="tags", keep_columns=("kind",))
    kinds = ["ba"[n % 2] for n in range(0, 30, 3)]
    assert columns(dataset) == {"x": list(range(0, 30, 3)), "kind": kinds}
    assert dataset.identifiers == {"kind": kinds}
