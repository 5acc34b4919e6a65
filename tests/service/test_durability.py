"""Nothing is lost, whichever process dies."""

import resource
import socket

import orjson
import psutil
import pytest

from tests.conftest import unavailable
from tests.service.processes import Deployment, eventually, is_running
from tests.service.support import (
    ENDLESS,
    QUICK,
    ROWS,
    SLOW,
    all_succeeded,
    behaviour,
    predicting,
    problem,
)

RESUMED = "job resumed from its checkpoint"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("durable")) as deployment:
        server = deployment.server(max_job_crashes=2)
        server.train("plain", **QUICK)
        yield server


@pytest.fixture(scope="module")
def uninterrupted(server):
    server.train("uninterrupted", **SLOW)
    return behaviour(server, "uninterrupted")


def kill_worker(server):
    with predicting(server, "plain", ROWS["features"][0], clients=1) as outcomes:
        started = len(server.logged("worker ready"))
        server.worker().kill()
        eventually(lambda: len(server.logged("worker ready")) > started)
    assert all_succeeded(outcomes)


def kill_api(server):
    orphans = server.children()
    server.process.kill()
    server.process.wait()
    eventually(lambda: not any(map(is_running, orphans)), "the orphans to leave")
    server.restart()


def kill_everything(server):
    server.restart()


@pytest.mark.parametrize("kill", [kill_worker, kill_api, kill_everything])
def test_a_killed_job_resumes_and_ends_as_one_that_was_not(server, uninterrupted, kill):
    name, resumptions = kill.__name__, len(server.logged(RESUMED))
    job = server.submit(name=name, **SLOW)
    server.under_way(job, beyond=20)
    kill(server)

    assert server.finish(job)["model"] == {"name": name, "version": 1}
    assert len(server.logged(RESUMED)) == resumptions + 1
    assert server.describe(name)["versions"] == [1]
    assert behaviour(server, name) == behaviour(server, "uninterrupted") == uninterrupted
    assert not server.leftovers()


def test_only_crashes_count_against_a_job_and_the_queue_goes_on(server):
    choice = {name: ENDLESS[name] for name in ("algorithm", "params")}
    job = server.submit("/evaluate", algorithms=[choice], **ROWS)
    following = server.submit(name="following", **QUICK)
    starts = server.store / "spool" / job["id"] / "part-0" / "starts"

    for attempt, (stop, counted) in enumerate(
        [("terminate", "1"), ("kill", "1"), ("kill", "2")], 1
    ):
        eventually(
            lambda n=attempt: [e["job"] for e in server.logged("job started")].count(job["id"]) == n
        )
        eventually(lambda counted=counted: starts.exists() and starts.read_text() == counted)
        getattr(server.worker(), stop)()

    failed = server.finish(job)
    assert (failed["status"], failed["error"]["code"]) == ("failed", "out_of_memory")
    assert "died 2 times" in failed["error"]["detail"]
    assert server.finish(following)["status"] == "succeeded"


def test_a_full_disk_fails_that_request_alone(server):
    if not hasattr(psutil.Process, "rlimit"):
        unavailable("this system cannot limit another process's files")

    def limit_files(size):
        for process in (psutil.Process(server.process.pid), *server.children()):
            process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    # Few values in the request and many weights in the model, and then the other way about.
    rows = [{str(50 * row + column): 1 for column in range(50)} for row in range(400)]
    wide = {
        "algorithm": "br",
        "sparse_features": rows,
        "labels": [[str(n % 120)] for n in range(400)],
    }
    long = {"algorithm": "br", "features": [[0] * 1000] * 1600, "labels": [["a"], []] * 800}
    limit_files(6_000_000)
    try:
        failed = server.finish(server.submit(name="wide", **wide))
        refused = server.http.post("/train", json={"name": "long", **long})
        server.predict("plain", ROWS["features"])
    finally:
        limit_files(resource.RLIM_INFINITY)

    assert (failed["status"], failed["error"]["code"]) == ("failed", "storage_full")
    assert "disk is full" in problem(refused, 507, "storage_full")
    assert not server.leftovers()
    assert server.train("long", **long)["model"]["version"] == 1


@pytest.mark.parametrize("restarts", [1, 2])
def test_a_job_ends_although_the_database_has_no_room_to_say_so(server, restarts):
    if not hasattr(psutil.Process, "rlimit"):
        unavailable("this system cannot limit another process's files")
    params = {**ENDLESS["params"], "restarts": restarts}
    job = server.submit(name="no-room", **ENDLESS | {"params": params})
    server.under_way(job)
    worker = server.worker()
    worker.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    try:
        failed = server.finish(job)
    finally:
        worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    assert (failed["status"], failed["error"]["code"]) == ("failed", "storage_full")
    eventually(lambda: server.train("room-again", **QUICK) and not server.leftovers())
    assert server.job(job)["error"]["code"] == "storage_full"


def test_sigterm_drains_requests_and_keeps_jobs(server):
    job = server.submit(name="endless", **ENDLESS)
    server.under_way(job)
    children = server.children()
    body = orjson.dumps({"model": "plain", "features": ROWS["features"] * 100})
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port))

    def connect(request):
        connection = socket.create_connection(("127.0.0.1", server.port))
        with connection:
            connection.sendall(request.encode())
            return connection.makefile("rwb")

    with (
        connect(f"GET /jobs/{job['id']}?wait=300 HTTP/1.1\r\nHost: localhost\r\n\r\n") as waiting,
        connect(f"{head}Expect: 100-continue\r\n\r\n") as asking,
    ):
        assert b"100 Continue" in asking.readline()
        server.process.terminate()
        eventually(refuses_connections)
        asking.write(body)
        asking.flush()
        assert asking.read().count(b'"probability"') == 12_000
        assert b'"status":"running"' in waiting.read()

    assert server.process.wait() == 0
    eventually(lambda: not any(map(is_running, children)))
    server.restart()
    server.under_way(job, beyond=server.job(job)["progress"]["done"])
    server.http.post(f"/jobs/{job['id']}/cancel").raise_for_status()
