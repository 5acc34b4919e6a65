"""Limits, on a server whose limits are small enough to reach."""

import gzip

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.processes import Deployment, eventually
from tests.service.support import QUICK, ROWS, problem

MIB = 1 << 20
ENDLESS = {**ROWS, "algorithm": "m2cc", "params": {"order_iterations": 1_000_000}}


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("tight")) as deployment:
        server = deployment.server(
            max_body_bytes=200 * MIB,
            max_upload_bytes=MIB,
            max_decompressed_bytes=2 * MIB,
            max_rows=5000,
            max_answer_bytes=MIB,
            max_alternatives=70_000,
            max_queued_jobs=2,
            max_job_history=3,
            max_cached_models=2,
        )
        server.train("plain", **QUICK)
        yield server


def measured(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_a_body_past_the_limit_is_refused_without_being_held(tight):
    api = psutil.Process(tight.process.pid)
    before, peaks = api.memory_info().rss, []

    def endless_array():
        for _ in range(201):
            peaks.append(api.memory_info().rss)
            yield b"[" * MIB

    response = tight.http.post("/train", content=endless_array())
    assert "LABELSET_MAX_BODY_BYTES" in problem(response, 413, "body_too_large")
    assert max(peaks) - before < 50 * MIB
    assert not tight.leftovers()


def test_uploads_have_limits_of_their_own(tight):
    def upload(file):
        fields = {"name": "big", "label_columns": "tags"}
        return tight.http.post("/train", files={"file": file}, data=fields)

    file = b"x,tags\n" + (b"1," + b"a" * 1000 + b"\n") * 3000
    assert "LABELSET_MAX_UPLOAD_BYTES" in problem(upload(file), 413, "body_too_large")
    detail = problem(upload(gzip.compress(file)), 422, "limit_exceeded")
    assert "LABELSET_MAX_DECOMPRESSED_BYTES" in detail
    assert not tight.leftovers()


def test_a_compressed_body_is_held_to_the_limits_as_it_expands(tight):
    def send(route, size, **headers):
        headers |= {"Content-Encoding": "gzip"}
        return tight.http.post(route, content=gzip.compress(b" " * size), headers=headers)

    detail = problem(send("/predict", 3 * MIB), 422, "limit_exceeded")
    assert "LABELSET_MAX_DECOMPRESSED_BYTES" in detail
    form = send("/train", 3 * MIB, **{"Content-Type": "multipart/form-data; boundary=b"})
    assert "LABELSET_MAX_UPLOAD_BYTES" in problem(form, 413, "body_too_large")


@pytest.mark.parametrize(
    ("rows", "top_k", "limit"),
    [(5001, 1, "ROWS"), (5000, 16, "ALTERNATIVES"), (4500, 16, "ANSWER"), (1000, 16, "ANSWER")],
)
def test_rows_and_answers_are_bounded(tight, rows, top_k, limit):
    body = {"model": "plain", "features": ROWS["features"][:1] * rows, "top_k": top_k}
    detail = problem(tight.http.post("/predict", json=body), 422, "limit_exceeded")
    assert f"LABELSET_MAX_{limit}" in detail


def test_a_fit_that_needs_too_much_memory_is_refused_at_once(tight):
    rows = [{str(100 * row + column): 1 for column in range(100)} for row in range(2000)]
    body = {"name": "huge", "algorithm": "cnet", "sparse_features": rows, "labels": [["a"]] * 2000}
    detail = problem(tight.http.post("/train", json=body), 422, "limit_exceeded")
    assert "LABELSET_MAX_MEMORY_BYTES" in detail


def test_a_full_queue_is_a_429_until_there_is_room(tight):
    jobs = [tight.submit(name="endless", **ENDLESS) for _ in range(2)]
    response = tight.http.post("/train", json={"name": "third", **QUICK})
    problem(response, 429, "queue_full")
    assert int(response.headers["retry-after"]) > 0
    eventually(lambda: measured(tight.http)["labelset_jobs", "running"] == 1)
    assert measured(tight.http)["labelset_jobs", "queued"] == 1

    for job in jobs:
        tight.http.post(f"/jobs/{job['id']}/cancel").raise_for_status()
    tight.train("third", **QUICK)
    assert not tight.leftovers()


def test_history_and_the_cache_are_bounded(tight):
    before = measured(tight.http)["labelset_predicted_rows_total",]
    jobs = [tight.train(f"model-{number}", **QUICK)["id"] for number in range(6)]
    for number in (*range(6), 0):
        tight.predict(f"model-{number}", ROWS["features"][:2])

    def history():
        return [job["id"] for job in tight.http.get("/jobs").json()["items"]]

    eventually(lambda: history() == jobs[:2:-1])
    metrics = measured(tight.http)
    assert metrics["labelset_cached_models",] == 2
    assert metrics["labelset_predicted_rows_total",] == before + 14
    assert metrics["labelset_requests_total", "POST", "/predict", "200"] >= 7
