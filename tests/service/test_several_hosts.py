"""The compose file's own commands and settings, as processes round a real PostgreSQL."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
import yaml

from app.errors import DatabaseUnavailableError
from app.jobs.queue import JobQueue
from app.settings import Settings
from app.store.layout import open_store
from tests.conftest import ROOT, unavailable
from tests.service.postgres import PASSWORD, Postgres, find_programs
from tests.service.processes import COMMAND, Deployment, eventually, free_port
from tests.service.support import ENDLESS, QUICK, ROWS, SLOW, behaviour, problem

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
ROW = ROWS["features"][0]


def as_process(service, address):
    """Only what a container would supply differs: the addresses and the volume's paths."""

    def expand(variable):
        return PASSWORD if variable[1] == "POSTGRES_PASSWORD" else variable[2]

    settings = {
        name: re.sub(r"\$\{(\w+):-(.*?)\}", expand, value).replace("database:5432", address)
        for name, value in SERVICES[service]["environment"].items()
        if name not in ("LABELSET_STORE", "LABELSET_HOST", "HF_HOME")
    }
    program, *arguments = SERVICES[service]["command"]
    assert program == "labelset"
    return {"command": [COMMAND, *arguments], **settings}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if (programs := find_programs()) is None:
        unavailable("PostgreSQL is not installed (Debian's package: postgresql)")
    with Postgres(programs) as database, Deployment(tmp_path_factory.mktemp("hosts")) as deployment:
        workers = [deployment.worker(**as_process("worker", database.address)) for _ in range(2)]
        first, second = (deployment.server(**as_process("api", database.address)) for _ in range(2))
        eventually(lambda: all(worker.logged("worker ready") for worker in workers))
        yield SimpleNamespace(database=database, workers=workers, api=first, other_api=second)


def runners(cluster, job):
    """A worker for each time that one started the job."""
    return [w for w in cluster.workers for e in w.logged("job started") if e["job"] == job["id"]]


def test_the_port_is_published_on_loopback_only():
    assert all(port.startswith("127.0.0.1:") for port in SERVICES["api"]["ports"])
    assert not any("ports" in SERVICES[name] for name in ("worker", "database"))


def test_jobs_spread_over_the_workers(cluster):
    jobs = [cluster.api.submit(name="endless", **ENDLESS) for _ in range(2)]
    for job in jobs:
        cluster.other_api.under_way(job)
    for job in jobs:
        cluster.other_api.http.post(f"/jobs/{job['id']}/cancel").raise_for_status()
    assert {worker for job in jobs for worker in runners(cluster, job)} == set(cluster.workers)
    assert not (cluster.api.store / "jobs.sqlite").exists()


def test_concurrent_training_of_one_name_gives_distinct_versions(cluster):
    with ThreadPoolExecutor(8) as clients:
        apis = [cluster.api, cluster.other_api] * 4
        jobs = list(clients.map(lambda api: api.train("busy", **QUICK), apis))
    assert sorted(job["model"]["version"] for job in jobs) == list(range(1, 9))
    assert all(len(runners(cluster, job)) == 1 for job in jobs)


def test_each_api_sees_the_other_s_versions_aliases_and_deletions(cluster):
    def seen(model):
        reply = cluster.other_api.http.post("/predict", json={"model": model, "features": [ROW]})
        return reply.json()["model"]["version"] if reply.is_success else reply.status_code

    for version in (1, 2):
        cluster.api.train("shared", **QUICK)
        cluster.api.http.put("/models/shared/aliases/live", json={"version": version})
        eventually(lambda version=version: seen("shared") == seen("shared@live") == version)
    assert seen("shared@1") == 1
    cluster.api.http.delete("/models/shared@1").raise_for_status()
    eventually(lambda: seen("shared@1") == 404)


def test_predictions_outlast_the_database_and_all_recovers_unaided(cluster):
    api, other = cluster.api, cluster.other_api
    job = api.submit(name="outage", **SLOW)
    api.under_way(job)
    cluster.database.crash()
    try:
        refused = api.http.post("/train", json={"name": "refused", **QUICK})
        problem(refused, 503, "database_unavailable")
        assert int(refused.headers["retry-after"]) > 0
        assert api.http.get("/readyz").json() == {"status": "degraded", "database": False}
        other.restart()
        for server in (api, other):
            server.predict("demo", [[0.8, 1, "red"]])
    finally:
        cluster.database.start()

    assert api.finish(job)["model"] == {"name": "outage", "version": 1}
    assert other.train("refused", **QUICK)["model"]["version"] == 1
    assert not api.leftovers()


def open_queue(folder, url):
    settings = Settings(store=folder, database_url=url)
    return closing(JobQueue(settings, open_store(settings)))


def test_a_wrong_password_is_called_that(cluster, tmp_path):
    url = f"postgresql://labelset:wrong@{cluster.database.address}/labelset"
    with (
        open_queue(tmp_path, url) as queue,
        pytest.raises(DatabaseUnavailableError, match="refused the user name or password"),
    ):
        queue.check()


def test_of_several_database_hosts_the_one_that_answers_is_used(cluster, tmp_path):
    job = cluster.api.train("found", **QUICK)
    url = cluster.database.url.replace("@", f"@127.0.0.1:{free_port()},")
    with open_queue(tmp_path, url) as queue:
        assert queue.get(job["id"]).status == "succeeded"


def test_sigterm_stops_the_api_and_a_worker_while_the_database_is_frozen(cluster):
    api, worker = cluster.other_api, cluster.workers[0]
    started = len(worker.logged("worker ready"))
    api.http.get("/jobs").raise_for_status()
    with cluster.database.frozen():
        with pytest.raises(httpx.ReadTimeout):
            api.http.get("/jobs", timeout=1)
        assert api.http.get("/readyz").json()["status"] == "degraded"
        assert (api.stop(), worker.stop()) == (0, 0)
    worker.start()
    eventually(lambda: len(worker.logged("worker ready")) > started)


def test_the_job_of_a_worker_that_stays_dead_is_taken_over(cluster):
    api = cluster.api
    job = api.submit(name="orphan", **SLOW)
    api.under_way(job)
    (victim,) = runners(cluster, job)
    victim.kill()
    api.train("twin", **SLOW)

    assert api.finish(job)["model"] == {"name": "orphan", "version": 1}
    assert set(runners(cluster, job)) == set(cluster.workers)
    assert behaviour(api, "orphan") == behaviour(api, "twin")
    victim.revive()
