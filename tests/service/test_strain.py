"""Stalled bodies, bulk work, many waiters and a busy machine."""

import json
import os
import select
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import psutil
import pytest

from tests.service.processes import Deployment, eventually
from tests.service.support import ENDLESS, generated, problem

MIB = 1 << 20
WIDE = generated(200, 5, 174)
ROW = {"model": "wide", "features": WIDE["features"][:1]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("strain")) as deployment:
        server = deployment.server(
            cores=2, max_queued_requests=1, max_buffered_bytes=4 * MIB, max_inflight_bytes=100 * MIB
        )
        server.train("wide", algorithm="pcc", **WIDE)
        yield server


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def begin(stack, server, line, body=b"", length=None):
    """A connection that has sent a request, or the start of one."""
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60))
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def answered(connections, seconds=0):
    return select.select(connections, [], [], seconds)[0]


def reply(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())


def abandoned(server, route):
    return sum((e["route"], e["status"]) == (route, 499) for e in server.logged("request"))


def test_stalled_bodies_share_one_budget_and_give_it_back(server, stack):
    api = psutil.Process(server.process.pid)
    before, padded = api.memory_info().rss, json.dumps(ROW).encode().ljust(12 * MIB)
    for _ in range(30):
        begin(stack, server, "POST /predict", b" " * (3 * MIB), 4 * MIB)

    def spooled():
        return sum(path.stat().st_size for path in server.store.glob("scratch/*/*/body"))

    eventually(lambda: spooled() >= 84 * MIB)
    assert api.memory_info().rss - before < 40 * MIB
    refusal = server.http.post("/predict", content=padded)
    assert "LABELSET_MAX_INFLIGHT_BYTES" in problem(refusal, 503, "unavailable")
    assert server.http.post("/predict", json=ROW).is_success

    stack.close()
    eventually(lambda: not server.leftovers())
    eventually(lambda: server.http.post("/predict", content=padded).is_success)


def test_a_body_that_stalls_or_trickles_times_out_and_is_logged_at_once(deployment, stack):
    server = deployment.server(body_timeout_seconds=0.5, workers=0)
    stalled = [begin(stack, server, "POST /train", b" " * n, 9 * MIB) for n in (0, 5 * MIB)]
    trickling = begin(stack, server, "POST /predict", length=2000)
    while not answered([trickling], 0.05):
        with suppress(ConnectionError):
            trickling.sendall(b" ")

    for connection in (*stalled, trickling):
        status, document = reply(connection)
        assert (status, document["code"]) == (408, "request_timeout")
    server.http.get("/healthz")  # a line is written just after its reply, and before the next
    server.kill()
    assert [entry["status"] for entry in server.logged("request")].count(408) == 3
    assert not server.leftovers()


def test_small_requests_pass_bulk_ones_whose_queue_is_bounded_and_which_stop_if_left(server, stack):
    def costly(copies):
        body = {"model": "wide", "features": WIDE["features"] * copies, "top_k": 1000}
        return begin(stack, server, "POST /predict", json.dumps(body).encode())

    def working():
        pool = server.children("app.serving.pool")
        with suppress(psutil.NoSuchProcess):
            return [process for process in pool if process.status() == psutil.STATUS_RUNNING]

    # The first has a small body, and is only found to be costly.
    bulk = [costly(copies) for copies in (3, 10, 10, 10)]
    (refused,) = answered(bulk, 60)
    status, document = reply(refused)
    assert (status, "LABELSET_MAX_QUEUED_REQUESTS" in document["detail"]) == (503, True)
    bulk.remove(refused)

    for query in ({"top_k": 3}, {"marginals": True}, {"explain": True}):
        assert server.http.post("/predict", json=ROW | query).is_success
    file = b"0,1,2,3,4\n1,2,3,4,5\n"
    assert server.http.post("/predict", data={"model": "wide"}, files={"file": file}).is_success
    assert not answered(bulk)

    before = abandoned(server, "/predict")
    stack.close()
    eventually(lambda: abandoned(server, "/predict") == before + 3 and working() == [])


def test_waiters_end_with_their_client_or_their_job(server, stack):
    job = server.submit(name="endless", **ENDLESS)
    waiters = [begin(stack, server, f"GET /jobs/{job['id']}?wait=300") for _ in range(200)]
    for leaving in waiters[20:]:
        leaving.close()
    eventually(lambda: abandoned(server, "/jobs/{id}") == 180)
    assert not answered(waiters[:20])

    server.http.post(f"/jobs/{job['id']}/cancel").raise_for_status()
    assert {reply(waiter)[1]["status"] for waiter in waiters[:20]} == {"cancelled"}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_at_low_priority_work_still_gets_a_fair_part_of_a_busy_core(stack):
    def spin(is_low):
        core = min(os.sched_getaffinity(0))
        code = f"import os, app.processes as p; os.sched_setaffinity(0, [{core}]); "
        code += f"p.lower_priority({is_low}); print(flush=True)\nwhile True: pass"
        process = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.kill)
        process.stdout.readline()
        return psutil.Process(process.pid)

    ours, rival = spin(True), spin(False)
    before = ours.cpu_times().user
    eventually(lambda: rival.cpu_times().user > 1)
    assert ours.cpu_times().user - before > 0.1
