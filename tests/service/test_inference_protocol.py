"""The /v2 routes, through Triton's own client."""

import json

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.service.support import ROWS, generated

VALUES = np.array(ROWS["features"][:5], np.float32)
FILLERS = {"FP32": (1, np.float32), "BYTES": ("red", object)}


@pytest.fixture
def triton(service):
    with InferenceServerClient(f"127.0.0.1:{service.port}") as client:
        yield client


def tensor(name, array, binary_data=False):
    given = InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    given.set_data_from_numpy(array, binary_data=binary_data)
    return given


def label_sets(result, binary):
    names = result.as_numpy("label_names")
    names = np.array([name.decode() for name in names]) if binary else names
    return [names[row].tolist() for row in result.as_numpy("labels")]


def test_health_and_metadata(triton):
    assert triton.is_server_live()
    assert triton.is_server_ready()
    assert triton.is_model_ready("plain", "1")
    assert not triton.is_model_ready("absent")
    assert triton.get_server_metadata()["name"] == "labelset"
    inputs = triton.get_model_metadata("plain")["inputs"]
    assert inputs == [{"name": "features", "datatype": "FP32", "shape": [-1, 5]}]


@pytest.mark.parametrize("binary", [False, True])
def test_a_matrix_gets_the_answers_of_predict(service, triton, binary):
    expected = service.predict("plain", VALUES.tolist(), marginals=True)["predictions"]
    result = triton.infer("plain", [tensor("features", VALUES, binary)], request_id="r1")
    assert label_sets(result, binary) == [p["labels"] for p in expected]
    assert result.as_numpy("probability") == pytest.approx([p["probability"] for p in expected])
    assert result.get_response()["id"] == "r1"

    wanted = [InferRequestedOutput("marginals", binary_data=binary)]
    result = triton.infer("plain", [tensor("features", VALUES)], "1", wanted)
    assert result.as_numpy("labels") is None
    assert ("data" in result.get_output("marginals")) != binary
    assert result.as_numpy("marginals")[0] == pytest.approx(list(expected[0]["marginals"].values()))


@pytest.mark.parametrize("binary", [False, True])
def test_a_model_with_categories_takes_a_column_for_each_feature(service, triton, binary):
    columns = {
        "hue": np.array([["red"], ["grey"]], object),
        "glare": np.array([[0.9], [0.1]], np.float32),
        "people": np.array([[1], [8]], np.float32),
    }
    assert {i["name"] for i in triton.get_model_metadata("demo")["inputs"]} == columns.keys()
    result = triton.infer("demo", [tensor(*column, binary) for column in columns.items()])
    expected = service.predict("demo", [[0.9, 1, "red"], [0.1, 8, "grey"]])["predictions"]
    assert label_sets(result, binary) == [prediction["labels"] for prediction in expected]


@pytest.mark.parametrize(
    ("model", "given", "cause"),
    [
        ("absent", tensor("features", VALUES), "no model named 'absent'"),
        ("plain", tensor("features", VALUES[:, :3]), "3 values instead of 5"),
        ("plain", tensor("features", VALUES[:, :3], True), "3 values instead of 5"),
        ("plain", tensor("features", VALUES * np.inf, True), "Row 1"),
        ("demo", tensor("hue", np.array([[b"\xff"]], object), True), "UTF-8"),
    ],
)
def test_errors_reach_the_client_in_words(triton, model, given, cause):
    with pytest.raises(InferenceServerException, match=cause):
        triton.infer(model, [given])


def test_a_request_that_names_no_output_gets_all_that_the_metadata_lists(triton):
    for model in ("plain", "demo"):
        metadata = triton.get_model_metadata(model)
        given = [
            tensor(i["name"], np.full((2, i["shape"][1]), *FILLERS[i["datatype"]]), True)
            for i in metadata["inputs"]
        ]
        result = triton.infer(model, given)
        assert "marginals" in [output["name"] for output in metadata["outputs"]]
        for output in metadata["outputs"]:
            shape = tuple(2 if size == -1 else size for size in output["shape"])
            assert result.as_numpy(output["name"]).shape == shape


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.uint64, bool])
def test_any_numeric_type_will_do_in_a_large_compressed_request(service, triton, dtype):
    values = np.resize(np.abs(VALUES), (20_000, 5)).astype(dtype)
    if values.dtype.kind == "f":
        values[::5, 1] = np.nan
    rows = [[None if cell != cell else float(cell) for cell in row] for row in values[:5]]
    expected = [p["probability"] for p in service.predict("plain", rows)["predictions"]]
    result = triton.infer(
        "plain", [tensor("features", values, True)], request_compression_algorithm="gzip"
    )
    assert result.as_numpy("probability")[-5:] == pytest.approx(expected, abs=1e-5)


@pytest.fixture(scope="module")
def typed(service):
    """Rows of a model with text, a date, a list and a vector, and their probabilities."""
    numbers = generated(features=3)
    rows = [
        {
            "note": f"the {'red' if a > 0 else 'blue'} café on corner {n}",
            "day": f"2024-{n % 12 + 1:02}-{n % 28 + 1:02}",
            "cast": ["ann", "bo", "cy"][: 1 + (b > 0) + (b > 1)],
            "place": [a, b, c],
        }
        for n, (a, b, c) in enumerate(numbers["features"])
    ]
    types = {"note": "text", "day": "date", "cast": "list", "place": "vector"}
    service.train("typed", algorithm="br", **numbers | {"features": rows}, feature_types=types)
    asked = [rows[0] | {"cast": ["ann", "cy"]}, rows[1] | {"cast": ["bo"]}, dict.fromkeys(types)]
    return asked, service.predict("typed", asked, marginals=True)["predictions"]


def test_text_dates_lists_and_vectors_have_tensors(triton, typed):
    rows, expected = typed
    described = triton.get_model_metadata("typed")["inputs"]
    assert [(i["datatype"], i["shape"][1]) for i in described] == [
        ("BYTES", 1),
        ("BYTES", 1),
        ("BYTES", -1),
        ("FP32", 3),
    ]
    columns = {
        "note": np.array([[row["note"] or ""] for row in rows], object),
        "day": np.array([row["day"] or "" for row in rows], object),
        "cast": np.array([["ann", "cy"], ["bo", ""], ["", ""]], object),
        "place": np.array([row["place"] or [np.nan] * 3 for row in rows], np.float32),
    }
    result = triton.infer("typed", [tensor(*column, True) for column in columns.items()])
    assert result.as_numpy("probability") == pytest.approx([p["probability"] for p in expected])


def test_a_data_frame_is_answered_with_columns(http, typed):
    """The request is as MLServer's PandasCodec writes it, and the reply is read as it would."""
    rows, expected = typed
    column = {"datatype": "BYTES", "shape": [3, 1], "parameters": {"content_type": "pd_json"}}
    inputs = [{"name": n, "data": [json.dumps(row[n]) for row in rows], **column} for n in rows[0]]
    body = {"parameters": {"content_type": "pd"}, "inputs": inputs}
    outputs = http.post("/v2/models/typed/infer", json=body).json()["outputs"]

    assert all(output["shape"] == [3, 1] for output in outputs)
    frame = {output["name"]: output["data"] for output in outputs}
    assert [*map(json.loads, frame["labels"])] == [p["labels"] for p in expected]
    assert frame["probability"] == pytest.approx([p["probability"] for p in expected])
    assert json.loads(frame["marginals"][0]) == pytest.approx(expected[0]["marginals"])


@pytest.mark.parametrize(
    ("change", "length", "cause"),
    [
        ({"shape": [2, 5]}, None, "shape [2, 5]"),
        ({"parameters": {"binary_data_size": 16}}, None, "add up to 16 bytes, but 20"),
        ({"datatype": "FP64"}, None, "not whole FP64 values"),
        ({"datatype": "BYTES"}, None, "not whole BYTES values"),
        ({"datatype": "BF16"}, None, "Use one of BOOL"),
        ({}, 9999, "more than the length"),
        ({}, "many", "Inference-Header-Content-Length"),
    ],
)
def test_binary_data_must_match_its_description(http, change, length, cause):
    given = {"name": "features", "datatype": "FP32", "shape": [1, 5]}
    head = json.dumps({"inputs": [given | {"parameters": {"binary_data_size": 20}} | change]})
    response = http.post(
        "/v2/models/plain/infer",
        content=head.encode() + VALUES[0].tobytes(),
        headers={"Inference-Header-Content-Length": str(length or len(head))},
    )
    assert (response.status_code, cause in response.json()["error"]) == (422, True), response.text
