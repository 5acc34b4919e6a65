"""Hosts that share no disk: a real S3-compatible server and a real PostgreSQL."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from obstore.exceptions import PreconditionError

from tests.conftest import unavailable
from tests.service.postgres import Postgres, find_programs
from tests.service.processes import Deployment, eventually
from tests.service.seaweed import Seaweed, bucket_settings, find_weed
from tests.service.support import (
    COMPARISON,
    QUICK,
    RESTARTS,
    ROWS,
    answers,
    problem,
    ranking,
    runs,
)

ROW = ROWS["features"][0]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not (find_programs() and find_weed()):
        unavailable("PostgreSQL, or SeaweedFS's weed (from conda-forge), is not installed")
    with ExitStack() as stack:
        bucket = stack.enter_context(Seaweed(find_weed()))
        database = stack.enter_context(Postgres(find_programs()))
        settings = bucket_settings(bucket, database)
        deployment = stack.enter_context(Deployment(tmp_path_factory.mktemp("bucket"), **settings))
        workers = [
            deployment.worker(cores=1, TMPDIR=tmp_path_factory.mktemp("host")) for _ in range(2)
        ]
        api = deployment.server(workers=0, TMPDIR=tmp_path_factory.mktemp("host"))
        api.train("plain", **QUICK)
        eventually(lambda: all(worker.logged("worker ready") for worker in workers))
        yield SimpleNamespace(
            bucket=bucket, database=database, deployment=deployment, workers=workers, api=api
        )


def test_models_live_in_the_bucket(cluster, service):
    api, http = cluster.api, cluster.api.http
    assert answers(api, "plain", ROWS["features"]) == answers(service, "plain", ROWS["features"])
    file = http.get("/models/plain/file").content
    for _ in range(2):
        http.put("/models/copy/file", content=file).raise_for_status()
    http.put("/models/copy/aliases/live", json={"version": 1}).raise_for_status()
    http.delete("/models/copy@2").raise_for_status()

    assert api.predict("copy@live", [ROW])["model"]["version"] == 1
    assert {model["name"] for model in http.get("/models").json()["items"]} >= {"copy", "plain"}
    names = {key.rpartition("/")[2] for key in cluster.bucket.keys("store/models/copy")}
    assert names == {"index.json", "v1.safetensors", "v2.deleted"}
    cluster.bucket.client().delete("store/models/copy/index.json")
    assert http.put("/models/copy/file", content=file).json()["versions"] == [1, 3]


def test_datasets_live_in_the_bucket(cluster):
    api = cluster.api
    for _ in range(2):
        added = api.http.post("/datasets/rows/rows", json=ROWS).raise_for_status().json()
    assert added["rows"] == api.train("from-rows", algorithm="br", dataset="rows")["data"]["rows"]
    assert cluster.bucket.keys("store/datasets/rows")
    api.http.delete("/datasets/rows").raise_for_status()
    assert not [key for key in cluster.bucket.keys("store/datasets") if key.endswith(".parquet")]


def test_rows_are_labelled_and_erased_in_the_bucket(cluster):
    def post(route, **body):
        return cluster.api.http.post(f"/datasets/pool/{route}", json=body).raise_for_status().json()

    def files():
        keys = cluster.bucket.keys("store/datasets/pool")
        return {key for key in keys if key.endswith((".parquet", ".ids"))}

    post("rows", features=[{"size": n} for n in range(5)], label_descriptions={"big": ""})
    post("answers", id=1, labels=["big"])
    before = files()
    assert post("erasure", ids=[2])["unlabelled_rows"] == 3
    assert len(files()) == len(files() - before) == 2
    assert len(cluster.api.http.get("/datasets/pool/next").json()["items"]) == 3


def test_the_bucket_refuses_a_write_over_what_has_changed(cluster):
    client = cluster.bucket.client()
    stale = client.put("swapped", b"first")["e_tag"]
    client.put("swapped", b"second", mode={"e_tag": stale})
    with pytest.raises(PreconditionError):
        client.put("swapped", b"third", mode={"e_tag": stale})


def test_a_folder_store_can_be_copied_into_the_bucket(cluster, service):
    for file in (service.store / "models/demo").iterdir():
        cluster.bucket.client().put(f"store/models/demo/{file.name}", file)
    photograph = [[0.8, 1, "red"]]
    assert cluster.api.predict("demo", photograph) == service.predict("demo", photograph)


def test_loaded_models_serve_and_jobs_wait_while_the_bucket_is_silent(cluster, service):
    api = cluster.api
    expected, job = api.predict("plain", [ROW]), api.submit("/evaluate", **COMPARISON)
    cluster.bucket.freeze()
    try:
        detail = problem(api.http.get("/models"), 503, "unavailable")
        assert detail == "The store's bucket is not answering. Try again shortly."
        assert api.predict("plain", [ROW]) == expected
    finally:
        cluster.bucket.thaw()
    reference = service.finish(service.submit("/evaluate", **COMPARISON))
    assert ranking(api.finish(job)) == ranking(reference)
    eventually(lambda: not cluster.bucket.keys("store/spool"))


def test_models_serve_and_jobs_wait_while_the_database_is_down(cluster):
    api = cluster.api
    job = api.submit(name="outage", **RESTARTS)
    api.under_way(job)
    cluster.database.crash()
    try:
        api.predict("plain", [ROW])
        refused = api.http.put("/models/plain/aliases/live", json={"version": 1})
        problem(refused, 503, "database_unavailable")
    finally:
        cluster.database.start()
    assert api.finish(job)["model"] == {"name": "outage", "version": 1}


def test_the_database_tells_that_a_worker_is_dead(cluster, service):
    api, (victim, survivor) = cluster.api, cluster.workers
    job = api.submit(name="orphan", **RESTARTS)
    eventually(lambda: runs(victim, job))
    victim.kill()

    assert api.finish(job)["model"] == {"name": "orphan", "version": 1}
    assert survivor.logged("taking over from a dead worker")
    rows = RESTARTS["features"]
    service.train("undisturbed-restarts", **RESTARTS)
    assert answers(api, "orphan", rows) == answers(service, "undisturbed-restarts", rows)
    victim.revive()


def test_wrong_credentials_are_named(cluster, tmp_path):
    api = cluster.deployment.server(workers=0, AWS_SECRET_ACCESS_KEY="wrong", TMPDIR=tmp_path)
    assert "credentials" in problem(api.http.get("/models"), 503, "unavailable")
