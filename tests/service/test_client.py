import inspect
import subprocess
import sys
import time
import zipfile
from datetime import date

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import labelset
from labelset import Client, fields
from tests.conftest import ROOT
from tests.service.processes import free_port
from tests.service.support import ENDLESS, QUICK, ROWS

COLUMNS = list("abcde")
TAGS = [[n for n, on in zip(ROWS["label_names"], row, strict=True) if on] for row in ROWS["labels"]]
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS["features"]]
TAGGED = [row | {"tags": tags} for row, tags in zip(RECORDS, TAGS, strict=True)]
PHOTOGRAPHS = {"glare": [0.9, 0.5, 0.1], "people": [1, 4, 6], "hue": ["red", "blue", "grey"]}


@pytest.fixture
def client(service):
    with Client(service.url) as client:
        yield client


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(time, "sleep", taken.append)
    return taken


def interfere(monkeypatch, *faults):
    """The next requests meet these faults: a response, or an error once the service has acted."""
    send, left, seen = httpx.HTTPTransport.handle_request, list(faults), []

    def handle(transport, request):
        seen.append(request)
        fault = left.pop(0) if left else None
        if isinstance(fault, httpx.Response):
            return fault
        response = send(transport, request)
        if fault:
            response.close()
            raise fault
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    return seen


def test_every_form_of_the_same_rows_trains_the_same_model(client, tmp_path):
    frame = pd.DataFrame(TAGGED)
    frame.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    flags = pd.DataFrame(ROWS["labels"], columns=ROWS["label_names"])
    forms = [
        (tmp_path / "rows.jsonl", {"label_columns": "tags"}),
        (TAGGED, {"label_columns": ["tags"]}),
        (frame, {"label_columns": "tags"}),
        (pl.DataFrame(TAGGED), {"label_columns": "tags"}),
        (RECORDS, {"labels": TAGS}),
        (frame[COLUMNS], {"labels": flags}),
        (np.array(ROWS["features"]), {"labels": frame["tags"], "feature_names": COLUMNS}),
        (None, {"features": pl.DataFrame(RECORDS), "labels": pl.Series(TAGS)}),
    ]
    marginals = []
    for data, given in forms:
        model = client.train(data, name="formed-by-client", algorithm="br", **given)["model"]
        (answer,) = client.predict(RECORDS[:1], model=model, marginals=True)["predictions"]
        marginals.append(answer["marginals"])
    assert marginals == [pytest.approx(marginals[0], abs=1e-5)] * len(forms)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_goes_in_and_comes_back(client, library):
    rows = [list(row) for row in zip(*PHOTOGRAPHS.values(), strict=True)]
    expected = client.predict(rows, model="demo", marginals=True)["predictions"]
    frame = library.DataFrame(PHOTOGRAPHS)[["hue", "people", "glare"]]

    found = client.predict(frame, model="demo", marginals=True, as_frame=library.__name__)

    assert isinstance(found, library.DataFrame)
    assert found["labels"].to_list() == [each["labels"] for each in expected]
    assert found["marginal_beach"].to_list() == [each["marginals"]["beach"] for each in expected]


def test_a_pandas_frame_keeps_its_index_and_needs_no_parquet(client):
    frame = pd.DataFrame(PHOTOGRAPHS, index=["x", "y", "z"])
    plain = client.predict(frame, model="demo", as_frame="pandas")
    frame["note"] = [1, "mixed types have no place in Parquet", date(2025, 1, 1)]

    mixed = client.predict(frame, model="demo", as_frame="pandas", ignore_columns="note")

    assert list(plain.index) == ["x", "y", "z"]
    pd.testing.assert_frame_equal(mixed, plain)


def test_a_frame_s_gaps_are_missing_values_and_its_warnings_are_raised(client):
    expected = client.predict([[0.5, None, None]], model="demo")
    gaps = pd.DataFrame({"glare": [0.5], "people": pd.array([pd.NA], "Int64"), "hue": [np.nan]})

    with pytest.warns(UserWarning, match=expected["warnings"][0]):
        found = client.predict(gaps, model="demo", as_frame="polars")

    assert found["probability"][0] == expected["predictions"][0]["probability"]


def test_a_review_holds_the_rows_not_accepted_least_sure_first(client):
    frame = pd.DataFrame({"glare": np.linspace(0, 1, 40), "people": 3, "hue": "blue", "labels": 0})
    answers = client.predict(frame, model="demo", accept=0.7, as_frame="pandas")
    doubtful = answers[~answers["accepted"]].sort_values("confidence", kind="stable")

    review = client.review(frame, model="demo", accept=0.7, as_frame="pandas")

    assert 0 < len(review) < 40
    assert review["glare"].to_list() == frame["glare"][doubtful.index].to_list()
    assert review["predicted_labels"].to_list() == doubtful["labels"].to_list()


def test_only_the_marked_rows_of_a_review_are_added(client):
    rows = [{"glare": n / 10, "people": 3, "hue": "blue", "reviewed": n} for n in range(10)]
    todo = client.review(rows, model="demo", limit=3)
    assert "No row is marked" in " ".join(client.add_rows("unmarked", todo)["warnings"])
    assert client.dataset("unmarked")["rows"] == 3

    todo[1]["predicted_reviewed"] = True  # as the rows have a `reviewed` of their own
    added = client.add_rows("one-marked", todo)
    assert (added["rows"], added["columns"][-1]["name"]) == (1, "reviewed")


def test_a_lost_reply_is_asked_for_again_and_trains_once(client, monkeypatch, pauses):
    seen = interfere(monkeypatch, httpx.ReadError("lost"), httpx.Response(502))
    job = client.train(TAGGED, name="resent", label_columns="tags", algorithm="br")

    assert [request.method for request in seen[:3]] == ["POST"] * 3
    assert [each["id"] for each in client.jobs() if each["name"] == "resent"] == [job["id"]]


def test_a_lost_reply_adds_a_dataset_s_rows_once(client, monkeypatch, pauses):
    interfere(monkeypatch, httpx.ReadError("lost"))
    assert client.add_rows("once", TAGGED, label_columns="tags")["rows"] == len(TAGGED)


def test_an_import_is_repeated_only_if_it_had_no_effect(client, monkeypatch, pauses, tmp_path):
    client.export_model("plain", tmp_path / "model")
    busy = httpx.Response(429, headers={"Retry-After": "7"})
    interfere(monkeypatch, busy, httpx.ReadError("lost"))

    with pytest.raises(labelset.UnreachableError):
        client.import_model(tmp_path / "model", "imported-once")

    assert pauses == [7]
    assert client.model("imported-once")["versions"] == [1]


def test_each_kind_of_failure_has_its_error(client, monkeypatch, pauses):
    def raised(call, *arguments, **options):
        with pytest.raises(labelset.LabelsetError) as caught:
            call(*arguments, **options)
        return type(caught.value), caught.value.code

    invalid = labelset.RequestError, "invalid_request"
    assert raised(client.model, "absent") == (labelset.NotFoundError, "model_not_found")
    assert raised(client.predict, [[0]], model="demo", top_kk=2) == invalid
    assert raised(client.predict, "absent.csv", model="demo") == invalid
    assert raised(client.predict, [[np.inf, 1, "red"]], model="demo") == invalid
    assert raised(client.delete_model, "../datasets/once") == invalid

    client.promote(client.train(name="aliased", **QUICK)["model"])
    assert raised(client.delete_model, "aliased@1") == (labelset.ConflictError, "version_aliased")
    job = client.train(name="endless-by-client", wait=False, **ENDLESS)
    client.cancel(job)
    assert raised(client.wait, job) == (labelset.JobError, "job_cancelled")

    with Client(f"127.0.0.1:{free_port()}", retries=2) as nowhere:
        assert raised(nowhere.models) == (labelset.UnreachableError, "unreachable")
    assert pauses == [0.25, 0.5]
    interfere(monkeypatch, httpx.Response(200, text="<html>"))
    assert raised(client.models) == (labelset.UnreachableError, "wrong_service")


@pytest.mark.parametrize(
    ("path", "arguments"),
    [
        ("/train", fields.TrainFields),
        ("/predict", fields.PredictFields),
        ("/evaluate", fields.EvaluateFields),
        ("/audit", fields.AuditFields),
        ("/drift", fields.LabelledFields),
        ("/models/{ref}/calibration", fields.LabelledFields),
        ("/datasets/{name}/rows", fields.LabelledFields),
    ],
)
def test_every_request_field_is_an_argument(http, path, arguments):
    document = http.get("/openapi.json").json()
    for body in document["paths"][path]["post"]["requestBody"]["content"].values():
        schema = document["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]
        named = {"file", "model", *inspect.signature(Client.train).parameters}
        assert schema["properties"].keys() - named <= arguments.__optional_keys__


def test_the_client_installs_alone_and_needs_only_httpx(service, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT / "client", check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        folders = {name.partition("/")[0] for name in archive.namelist()}
        (information,) = folders - {"labelset"}
        metadata = archive.read(f"{information}/METADATA").decode().splitlines()
    assert [line for line in metadata if "Requires-Dist" in line] == ["Requires-Dist: httpx>=0.28"]

    script = f"""
import sys
sys.path.insert(0, {str(wheel)!r})
sys.modules.update(dict.fromkeys(["app", "core", "numpy", "pandas", "polars", "pydantic"]))
import labelset
assert labelset.__file__.startswith(sys.path[0])
from labelset import *
Client({service.url!r}).predict([[0.8, 1, "red"]], model="demo")
print("predicted")
labelset.fit
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "predicted\n", done.stderr
    assert "labelset.fit is not part of labelset-client" in done.stderr
