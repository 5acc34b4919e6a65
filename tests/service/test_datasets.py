import csv
import io
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pyarrow.parquet as pq
import pytest
from filelock import FileLock

from labelset import Client
from labelset.replies import EXPORT_TYPES
from tests.service.support import problem

HEADER = "id,size,zone,note,tags"


def lines(numbers):
    return [f"t{n},{n % 17},0{n % 3}x,n{n},{'big' if n % 17 > 8 else 'small'}" for n in numbers]


def add(http, name, *rows, header=HEADER, key=None, **fields):
    return http.post(
        f"/datasets/{name}/rows",
        files={"file": "\n".join([header, *rows])},
        data={"label_columns": "tags", **fields},
        headers={"Idempotency-Key": key} if key else {},
    )


def exported(http, reference):
    content = http.get(f"/datasets/{reference}/file").raise_for_status().content
    return {row["id"]: row for row in pq.read_table(io.BytesIO(content)).to_pylist()}


@pytest.fixture
def name(http, request):
    """Of a new dataset with the rows t0 to t59."""
    name = f"d{abs(hash(request.node.name))}"
    response = add(http, name, *lines(range(60)), id_column="id", ignore_columns="note")
    assert response.status_code == 201, response.text
    return name


def test_a_known_id_replaces_its_row_and_earlier_revisions_stay(http, name):
    added = add(http, name, "t3,3,00x,,odd", *lines([60])).json()
    as_json = {"features": [["t4", 4, "007"], [None, 1, "00x"]], "labels": [["big"], []]}
    latest = http.post(f"/datasets/{name}/rows", json=as_json).json()
    rows = exported(http, name)

    assert (added["revision"], added["rows"], added["labels"]) == (2, 61, ["small", "big", "odd"])
    assert added["warnings"] == [
        "New labels, which are off in the earlier rows: 'odd'.",
        "Replaced 1 row with the same id.",
    ]
    assert [column["name"] for column in latest["columns"]] == ["id", "size", "zone"]
    assert latest["rows"] == len(rows) == 62
    assert (rows["t3"]["labels"], rows["t4"]["zone"]) == (["odd"], "007")
    assert exported(http, f"{name}@1")["t3"]["labels"] == ["small"]
    assert http.get(f"/datasets/{name}@1").json()["rows"] == 60
    assert name in [item["name"] for item in http.get("/datasets").json()["items"]]


def test_training_on_a_dataset_is_training_on_its_rows(service, http, name):
    add(http, name, *lines(range(60, 90)))
    form = {"name": name, "algorithm": "br"}
    job = http.post("/train?wait=60", files={"dataset": (None, name)}, data=form).json()
    reading = {"label_columns": "tags", "id_column": "id", "ignore_columns": "note"}
    file = "\n".join([HEADER, *lines(range(90))])
    http.post("/train?wait=60", files={"file": file}, data=form | reading).raise_for_status()
    first, second = service.describe(f"{name}@1"), service.describe(f"{name}@2")

    assert job["dataset"] == first["dataset"] == {"name": name, "revision": 2}
    assert first["fingerprint"] == second["fingerprint"]
    scored = service.finish(service.submit("/evaluate", model=name, dataset=f"{name}@1"))
    assert (scored["data"]["rows"], scored["result"]["scores"]["exact_match"]) == (60, 1)
    narrow = service.train(name, algorithm="br", dataset=name, ignore_columns=["zone"])
    assert list(narrow["data"]["feature_types"]) == ["size"]


def test_corrected_predictions_go_straight_back_in(service, http, name):
    service.train(name, algorithm="br", dataset=name)
    predicted = http.post(
        "/predict",
        files={"file": "id,size,zone,note\nt1,16,01x,a\nnew,0,-2x,b\n"},
        data={"model": name, "keep_columns": "*", "top_k": 2, "marginals": True},
        headers={"Accept": "text/csv"},
    )
    header, *records = csv.reader(io.StringIO(predicted.text))
    records[1][header.index("labels")] = "small|odd"
    response = add(http, name, *map(",".join, records), header=",".join(header), label_columns="")
    rows = exported(http, name)

    assert response.json()["rows"] == 61, response.text
    assert rows["t1"]["labels"] == ["big"]
    assert rows["new"] == {"id": "new", "size": 0, "zone": "-2x", "labels": ["small", "odd"]}


@pytest.mark.parametrize(
    ("header", "row", "fields", "cause"),
    [
        ("id,size,tags", "t1,1,big", {}, "lack 'zone'"),
        ("id,size,zone,age,tags", "t1,1,a,2,big", {}, "has no 'age'"),
        (HEADER, "t1,tall,a,,big", {}, "'tall'"),
        (HEADER, "t1,1,a,,big", {"id_column": "note"}, "`id_column` is 'id'"),
        (
            f"{HEADER},labels,probability,exact",
            "t1,1,a,,big,small,1,true",
            {"label_columns": ""},
            "both",
        ),
    ],
)
def test_rows_that_do_not_fit_are_named_and_change_nothing(http, name, header, row, fields, cause):
    response = add(http, name, row, header=header, **fields)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert http.get(f"/datasets/{name}").json()["revision"] == 1


def test_concurrent_additions_and_their_retries_all_count_once(http, name):
    def send(number):
        return add(http, name, *lines([100 + number, 0]), key=f"key {number}").json()["revision"]

    with ThreadPoolExecutor(6) as threads:
        revisions = list(threads.map(send, [*range(8)] * 2))
    assert revisions[:8] == revisions[8:]
    assert sorted(revisions[:8]) == list(range(2, 10))
    assert http.get(f"/datasets/{name}").json()["rows"] == len(exported(http, name)) == 68
    problem(add(http, name, *lines([7]), key="key 0"), 422, "idempotency_key_reused")


def test_additions_that_wait_for_one_dataset_hold_up_no_other(service, http, name):
    with ThreadPoolExecutor(4) as threads:
        with FileLock(service.store / "locks" / f"dataset-{name}.lock"):  # as another API would
            waiting = [threads.submit(add, http, name, *lines([100 + n])) for n in range(4)]
            for number in range(3):
                assert add(http, f"{name}-other", *lines([number])).status_code == 201
            assert not any(addition.done() for addition in waiting)
        assert sorted(addition.result().json()["revision"] for addition in waiting) == [2, 3, 4, 5]


def test_a_parameter_does_not_narrow_a_deletion(http, name):
    problem(http.delete(f"/datasets/{name}", params={"id": "t1"}), 422, "invalid_request")
    assert len(exported(http, name)) == 60


def test_an_export_can_be_added_to_a_new_dataset(http, name):
    for number, accept in enumerate(["*/*", *EXPORT_TYPES.values()]):
        file = http.get(f"/datasets/{name}/file", headers={"Accept": accept}).content
        form = {"label_columns": "labels", "id_column": "id"}
        http.post(f"/datasets/{name}-{number}/rows", files={"file": file}, data=form)
        assert exported(http, f"{name}-{number}") == exported(http, name)


def test_the_client_exports_a_workbook(service, name, tmp_path):
    with Client(service.url) as client:
        client.export_dataset(name, tmp_path / "rows.xlsx")
    header, first, *_ = openpyxl.load_workbook(tmp_path / "rows.xlsx").active.values
    assert (header, first) == (("id", "size", "zone", "labels"), ("t0", 0, "00x", '["small"]'))


def test_a_damaged_part_is_named_and_deleting_frees_the_disk(service, http, name):
    (part,) = (service.store / "datasets" / name).rglob("*.parquet")
    part.write_bytes(part.read_bytes()[:-100])
    assert part.name in problem(http.get(f"/datasets/{name}/file"), 500, "damaged_file")
    problem(http.get(f"/datasets/{name}@2"), 404, "dataset_not_found")

    assert http.delete(f"/datasets/{name}").status_code == 204
    assert not (service.store / "datasets" / name).exists()
    problem(http.delete(f"/datasets/{name}"), 404, "dataset_not_found")
    problem(http.post("/train", json={"name": "x", "dataset": name}), 404, "dataset_not_found")
