"""Later rows are read by what their dataset knows, and leave it fit to train on and to export."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from app.services.datasets import describe_dataset
from app.services.datasets.adding import add_rows
from app.services.datasets.rows import export_dataset, read_dataset
from app.serving.workspace import Workspace
from app.settings import Settings
from labelset.errors import InvalidDataError, LimitExceededError
from labelset.options import FileOptions
from labelset.sources import InlineRows, UploadedFile
from labelset.tables.table import python_cells
from tests.tables.support import columns


class Dataset:
    def __init__(self, workspace, name="d"):
        self.workspace, self.name = workspace, name
        self.file = workspace.settings.store / "upload"

    def add(self, *lines, **options):
        self.file.write_text("\n".join(lines) + "\n")
        return self.upload(**options)

    def upload(self, labels=(), **options):
        sent = UploadedFile(self.file, FileOptions(label_columns=tuple(labels), **options))
        return add_rows(self.workspace, self.name, sent, None)

    def post(self, features, labels, **fields):
        sent = InlineRows({"features": features, "labels": labels, **fields})
        return add_rows(self.workspace, self.name, sent, None)

    def refusal(self, *lines, **options):
        before = describe_dataset(self.workspace, self.name)
        with pytest.raises(InvalidDataError) as refused:
            self.add(*lines, **options)
        assert describe_dataset(self.workspace, self.name) == before
        return str(refused.value)

    def export(self, format, revision=""):
        export_dataset(self.workspace, self.name + revision, self.file, format)

    def rows(self, revision=""):
        self.export("parquet", revision)
        table = pq.read_table(self.file)
        cells = zip(*map(python_cells, table.columns), strict=True)
        return [dict(zip(table.column_names, row, strict=True)) for row in cells]

    def labels(self, revision=""):
        return {row["id"]: set(row["labels"]) for row in self.rows(revision)}

    def trained(self, revision=""):
        return read_dataset(self.workspace, self.name + revision, FileOptions(), "train", None)[1]

    def types(self, revision=""):
        return {feature.name: feature.type for feature in self.trained(revision).schema.features}

    def limited(self, **limits):
        limited = self.workspace.settings.model_copy(update=limits)
        return Dataset(replace(self.workspace, settings=limited), self.name)


@pytest.fixture
def empty(workspace):
    return Dataset(workspace)


@pytest.fixture
def tickets(empty):
    tags = ["bug|urgent", "billing", "shipping", "bug|y", '"Food, drink|1"', "0|t"]
    lines = [f"t{n},{n % 4},{'ab'[n % 2]}{n % 3},{tags[n % 6]}" for n in range(12)]
    empty.add("id,size,zone,tags", *lines, labels=["tags"], id_column="id")
    return empty


def test_a_later_type_leaves_earlier_revisions_as_they_were(tickets):
    before = tickets.types(), describe_dataset(tickets.workspace, "d")
    tickets.add("id,size,zone,tags", "n,1,a1,bug", labels=["tags"], feature_types={"size": "text"})
    assert (tickets.types("@1"), describe_dataset(tickets.workspace, "d@1")) == before
    assert (before[0]["size"], tickets.types()["size"]) == ("numeric", "text")


@pytest.mark.parametrize(
    ("cell", "labels"),
    [
        ("", set()),
        *((tag, {tag}) for tag in ("1", "0", "y", "t", "bug")),
        ("0|1", {"0", "1"}),
        ('"Food, drink"', {"Food, drink"}),
    ],
)
def test_one_row_is_read_by_the_dataset_s_labels(tickets, cell, labels):
    added = tickets.add("id,size,zone,tags", f"t1,1,007,{cell}", labels=["tags"])
    assert tickets.labels()["t1"] == labels
    assert tickets.rows()[-1]["zone"] == "007"
    assert [w for w in added.warnings if "empty" not in w] == ["Replaced 1 row with the same id."]


def test_a_new_lone_tag_is_a_tag_and_a_label_s_column_is_not(tickets):
    tickets.add("id,size,zone,tags", "t1,1,a1,n", labels=["tags"])
    tickets.add("id,size,zone,bug", "t2,1,a1,1", labels=["bug"])
    tickets.add("id,size,zone,first,second", "t3,1,a1,billing,", labels=["first", "second"])
    tickets.post([{"id": "t4", "size": 1, "zone": 5}], [[]])
    found = tickets.labels()
    assert [found[f"t{n}"] for n in range(1, 5)] == [{"n"}, {"bug"}, {"billing"}, set()]


def test_one_row_may_have_no_weight_and_a_date_that_shows_no_order(empty):
    roles = {"weight_column": "w", "time_column": "day"}
    empty.add("x,w,day,tags", "1,1,25/12/1970,a", "2,2,02/01/1970,b", labels=["tags"], **roles)
    empty.add("x,w,day,tags", "3,0,03/01/1970,a", labels=["tags"])
    assert "Row 1, column 'day'" in empty.refusal("x,w,day,tags", "4,1,01/13/1970,a")
    empty.add("x,w,day,tags", "4,1,01/13/1970,a", date_order="MDY")
    assert (empty.trained().times / 86_400).tolist() == [358, 1, 2, 12]


def test_ids_and_labels_alone_change_only_the_labels(tickets):
    before = tickets.rows()
    added = tickets.add("id,tags", "t1,bug|late", "t2,", labels=["tags"])
    tickets.post([{"id": "t3"}], [["shipping"]])
    for row, labels in ((1, ["bug", "late"]), (2, []), (3, ["shipping"])):
        assert tickets.rows("@1")[row] == before[row]
        before[row]["labels"] = labels
    assert tickets.rows() == before
    assert (added.rows, added.labels[-1]) == (12, "late")
    assert tickets.trained().labels.sum() == sum(len(row["labels"]) for row in before)

    tickets.add("id,size,zone,tags", "t1,1,a1,billing")
    assert tickets.labels()["t1"] == {"billing"}


def test_a_correction_keeps_the_labels_that_it_has_no_column_for(tickets):
    tickets.add("id,urgent,billing", "t0,0,1", "t1,1,?")
    first, second = tickets.rows()[:2]
    assert set(first["labels"]) == {"bug", "billing"}
    assert (second["labels"], second["unknown_labels"]) == (["urgent"], ["billing"])
    tickets.add("id,tags", "t1,bug")
    assert tickets.trained().known is None


def test_a_correction_needs_stored_ids_and_no_role_column(empty):
    roles = {"id_column": "id", "group_column": "g", "weight_column": "w"}
    empty.add("id,g,w,x,tags", "a,1,2,5,p", "b,1,1,9,q", labels=["tags"], **roles)
    assert "'c'" in empty.refusal("id,tags", "a,q", "c,q", labels=["tags"])
    assert "blank in 1 row" in empty.refusal("id,tags", "a,q", ",q")
    assert "send just those and 'id'" in empty.refusal("id,x,tags", "a,1,q")
    empty.add("id,tags", "a,q")
    assert empty.labels() == {"a": {"q"}, "b": {"q"}}
    assert empty.trained().weights.tolist() == [2, 1]


def test_rows_past_a_limit_are_refused_and_export_knows_no_limit(tickets):
    with pytest.raises(LimitExceededError, match="13 rows"):
        tickets.limited(max_rows=12).add("id,size,zone,tags", "new,1,a1,bug", labels=["tags"])
    with pytest.raises(LimitExceededError, match="bytes of rows"):
        tickets.limited(max_memory_bytes=300).add("id,size,zone,tags", "new,1,a1,bug")
    small = tickets.limited(max_rows=5, max_memory_bytes=300)
    small.add("id,tags", "t1,bug")
    assert len(small.rows()) == 12


def test_replaced_rows_take_no_memory(empty):
    small = empty.limited(max_memory_bytes=3_000)
    for number in range(20):
        features = [{"id": f"r{n}", "x": number * n} for n in range(10)]
        small.post(features, [["a"], ["b"]] * 5, id_column="id")
    assert columns(small.trained()) == {"x": [19 * n for n in range(10)]}


def test_a_column_s_first_values_settle_its_type(empty):
    empty.add("x,n,w,tags", "5,,,a", "2,NA,,b", labels=["tags"])
    empty.add("x,n,w,tags", "1,4,big,a", "1,7.5,small,a", "1,2,big,b", labels=["tags"])
    assert "'tall' is not a number" in empty.refusal("x,n,w,tags", "1,tall,,a", labels=["tags"])
    empty.add("x,n,w,tags", *(f"1,1,{n % 3},a" for n in range(9)))
    assert empty.types() == {"x": "numeric", "n": "numeric", "w": "categorical"}
    assert [column.type for column in describe_dataset(empty.workspace, "d@1").columns[1:]] == [
        None
    ] * 2


def test_first_rows_that_training_would_refuse_are_refused(empty):
    with pytest.raises(InvalidDataError, match="Row 3, column 'x'"):
        empty.add("x,tags", "4,a", "2,b", "tall,a", labels=["tags"])


@pytest.mark.parametrize("cells", ['inf,"[1, 2]"', '1e39,"[1, 2]"', '1,"[1, 2, 3]"'])
def test_a_number_or_vector_that_training_would_refuse_never_enters(empty, cells):
    lines = ["x,v,tags", *(f'{n % 5},"[{n}.5, 1]",{"ab"[n % 2]}' for n in range(19))]
    with pytest.raises(InvalidDataError, match="Row 20"):
        empty.add(*lines, f"{cells},a", labels=["tags"])
    empty.add(*lines, labels=["tags"])
    assert "column '" in empty.refusal(lines[0], f"{cells},a")


def test_a_late_type_must_fit_the_rows_that_stay(empty):
    empty.add("id,x,tags", "a,tall,p", "b,wide,q", labels=["tags"], id_column="id")
    options = {"labels": ["tags"], "feature_types": {"x": "numeric"}}
    assert "'wide'" in empty.refusal("id,x,tags", "a,4,p", **options)
    empty.add("id,x,tags", "a,4,p", "b,9,q", **options)
    assert columns(empty.trained()) == {"x": [4, 9]}


def test_a_column_that_was_left_out_cannot_stop_training(empty):
    empty.add("x,order_id,tags", "5,A17,a", "2,B32,b", labels=["tags"])
    empty.add("x,order_id,tags", *["1,7,a"] * 5, labels=["tags"])
    assert empty.types() == {"x": "numeric"}
    assert "Left out 'order_id'" in empty.trained().warnings[0]


LONG = [str(1794031234567890123 + 1009 * n) for n in range(3)]


def with_ids(dataset, ids):
    lines = (f"{id},{n % 2},a" for n, id in enumerate(ids))
    return dataset.add("id,x,tags", *lines, labels=["tags"], id_column="id")


@pytest.mark.parametrize(
    "rounded", ["1.79403E+18", '"1,79403E+18"', "1.7940312345678902e+18", "1794031234567890000"]
)
def test_rounded_ids_are_refused(empty, rounded):
    with_ids(empty, LONG)
    message = empty.refusal("id,x,tags", *[f"{rounded},1,b"] * 2, labels=["tags"])
    assert rounded.strip('"') in message
    assert "spreadsheet" in message


def test_long_ids_stay_exact(empty):
    ids = [1234567890123456700 + n for n in range(20)]
    empty.post([{"id": id, "x": 1} for id in ids], [["a"]] * 20, id_column="id")
    empty.post([{"id": ids[1]}], [["b"]])
    assert empty.labels() == {str(id): {"b" if id == ids[1] else "a"} for id in ids}


@pytest.mark.parametrize(("stored", "sent"), [("000003", "3"), ("3", "3.0"), ("003", "3.0")])
def test_ids_that_lost_zeros_are_matched(empty, stored, sent):
    with_ids(empty, [stored, "x"])
    added = empty.add("id,x,tags", f"{sent},1,b", "44,1,b", labels=["tags"])
    assert empty.labels() == {stored: {"b"}, "x": {"a"}, "44": {"b"}}
    assert f"'{sent}' is taken for '{stored}'" in added.warnings[0]


def test_ids_that_a_file_tells_apart_stay_apart(empty):
    with_ids(empty, ["007"])
    assert with_ids(empty, ["7", "008"]).rows == 3


@pytest.mark.parametrize("other", ["45798.5", "2025-05-21T12:00:00"])
def test_a_date_s_serial_is_a_date(empty, other):
    empty.add("day,tags", "2025-05-19,a", "2025-05-18,b", labels=["tags"])
    added = empty.add("day,tags", "45797,a", f"{other},b", ",a", labels=["tags"])
    days = [day and day / 86_400 - 20_228 for day in columns(empty.trained())["day"]]
    assert days == [-1, -2, 0, 1.5, None]
    assert "45797 is 2025-05-20" in added.warnings[0]


def test_a_review_file_may_come_back_in_capitals_with_another_separator(tickets):
    tickets.add(
        "ID,Size,ZONE,LABELS,PROBABILITY,EXACT,MARGINAL_BUG",
        "t1,1,a1,bug|urgent,0.5,TRUE,0.1",
        't2,1,a1,"billing, shipping",0.5,TRUE,0.1',
        't3,1,a1,"Food, drink; bug",0.5,TRUE,0.1',
    )
    found = tickets.labels()
    assert (found["t1"], found["t2"]) == ({"bug", "urgent"}, {"billing", "shipping"})
    assert found["t3"] == {"Food, drink", "bug"}


@pytest.mark.parametrize(
    ("mark", "blank"), [("x", ""), ("TRUE", "FALSE"), ("1", "0"), ("ok", " "), ("2025-06-01", "?")]
)
def test_a_review_s_unmarked_rows_change_nothing(tickets, mark, blank):
    before = tickets.labels()
    added = tickets.add(
        "id,size,zone,labels,probability,exact,Reviewed",
        f"t1,1,a1,urgent,0.5,true,{mark}",
        f"t2,1,a1,guess,0.5,true,{blank}",
        f"new,1,a1,bug,0.5,true,{blank}",
    )
    assert tickets.labels() == before | {"t1": {"urgent"}}
    assert "guess" not in added.labels
    assert "Left out 2 rows with no mark" in " ".join(added.warnings)


def test_a_column_of_one_s_own_named_reviewed_stays_a_feature(empty):
    added = empty.add("reviewed,labels,probability,exact", "yes,a,0.5,true", "no,b,0.5,true")
    assert (added.rows, [column.name for column in added.columns]) == (2, ["reviewed"])
    assert "make it the last column" in " ".join(added.warnings)


def test_an_empty_column_without_a_name_is_skipped(tickets):
    assert tickets.add("id,size,zone,tags,", "new,1,a1,bug,").rows == 13
    assert "'Unnamed: 4'" in tickets.refusal("id,size,zone,tags,", "new,1,a1,bug,kept")


_AWKWARD = ["=1+1", "@x1", "-a", "+4 b", "007", "1e5", "a;=b", 'say "hi"', "a,b", "a|b", "é\nà"]
_WORDS = st.sampled_from([*_AWKWARD, "plain", "'quoted", "'=sum", "NA", "true", "[x]", "1", "y"])
_ROW = st.fixed_dictionaries(
    {
        "id": _WORDS,
        "=note": _WORDS | st.none(),
        "size": st.floats(-1e9, 1e9, width=32) | st.none(),
        "day": st.dates().map(lambda day: f"2024-{day.month:02}-{day.day:02}"),
        "places": st.lists(_WORDS, max_size=2, unique=True),
        "vector": st.lists(st.sampled_from([0.5, -2.0, 7.25]), min_size=2, max_size=2),
    }
)
_TYPES = {"=note": "categorical", "size": "numeric", "places": "list", "vector": "vector"}


@pytest.mark.parametrize("format", ["parquet", "csv", "xlsx"])
@settings(max_examples=15, phases=[Phase.generate])  # shrinking would take minutes
@given(
    rows=st.lists(_ROW, min_size=1, max_size=4, unique_by=lambda row: row["id"]),
    names=st.lists(_WORDS, min_size=3, max_size=3, unique=True),
    flags=st.lists(st.tuples(*[st.sampled_from([0, 1, None])] * 2), min_size=4, max_size=4),
)
def test_an_export_added_back_gives_the_same_rows(format, rows, names, flags):
    # To a new dataset, rows whose labels are all named like flags are 0/1 vectors.
    assume(names[0] not in ("NA", "true", "1", "y"))

    def content(dataset):
        found, trained = dataset.rows(), dataset.trained()
        labels = [(set(r["labels"]), set(r.get("unknown_labels") or ())) for r in found]
        return [row["id"] for row in found], labels, columns(trained)

    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace.open(Settings(store=Path(folder), database_url=None))
        own, copy = Dataset(workspace), Dataset(workspace, "copy")
        options = {"id_column": "id", "feature_types": _TYPES}
        own.post(rows, [[1, *pair] for pair in flags[: len(rows)]], label_names=names, **options)
        expected = content(own)
        own.export(format)
        copy.upload(["labels"], **options)
        assert own.upload().rows == len(rows)
        assert content(own) == content(copy) == expected


@pytest.mark.parametrize("format", ["parquet", "csv", "xlsx"])
def test_an_export_of_sparse_rows_can_be_added_back(empty, format):
    body = {"sparse_features": [{"a": 1, "=b": 0.5}, {}], "labels": [["x"], []]}
    add_rows(empty.workspace, "d", InlineRows(body), None)
    empty.export(format)
    empty.upload()
    assert empty.rows()[2:] == empty.rows()[:2]


def test_the_digest_of_an_upload_is_the_one_that_earlier_releases_stored(tmp_path):
    (file := tmp_path / "rows.csv").write_text("x,tags\n1,a\n")
    digest = UploadedFile(file, FileOptions(label_columns=("tags",))).digest()
    assert digest == "9ba759df89f711449971b36a9b834708e572b6081d3b2e1f2200bc644b819a57"
