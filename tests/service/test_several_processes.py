"""`labelset serve --processes`."""

import subprocess
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from tests.service.processes import COMMAND, Deployment, environment, eventually, is_running
from tests.service.support import QUICK, ROWS
from tests.service.test_bounds import measured

QUESTION = {"model": "plain@live", "features": ROWS["features"][:3]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("processes")) as deployment:
        server = deployment.server((COMMAND, "serve", "--processes", "2"))
        for _ in range(2):
            server.train("plain", **QUICK)
        yield server


def sibling(server):
    return eventually(lambda: server.children("app.api.server"), "the second process")[0]


def connect_to_each(server, stack):
    """A client with a lasting connection to each API process."""
    clients = {}

    def connect():
        client = stack.enter_context(httpx.Client(base_url=server.url, trust_env=False, timeout=60))
        with suppress(httpx.TransportError):
            ours = client.get("/healthz").extensions["network_stream"].get_extra_info("client_addr")
            for process in (psutil.Process(server.process.pid), sibling(server)):
                if any(link.raddr == ours for link in process.net_connections()):
                    clients.setdefault(process.pid, client)
        if client not in clients.values():
            client.close()
        return len(clients) == 2

    eventually(connect, "a connection to each process")
    return list(clients.values())


def test_both_answer_see_a_promotion_at_once_and_report_the_sum(server):
    with ExitStack() as stack:
        clients = connect_to_each(server, stack)
        for version, promoter in zip((1, 2, 1, 2), clients * 2, strict=True):
            promoter.put("/models/plain/aliases/live", json={"version": version})
            for client in clients:
                assert client.post("/predict", json=QUESTION).json()["model"]["version"] == version
        for client in clients:
            metrics = measured(client)
            assert metrics["labelset_requests_total", "POST", "/predict", "200"] == 8
            assert metrics["labelset_predicted_rows_total",] == 24
            assert metrics["labelset_cached_models",] == 4
            assert metrics["labelset_database_up",] == 1
            assert sum(key[0] == "process_cpu_seconds_total" for key in metrics) == 2
    assert server.output.count("labelset is serving") == 1


def test_another_service_cannot_join_the_port(server, tmp_path):
    env = environment(port=server.port, store=tmp_path, processes=2)
    second = subprocess.run([COMMAND, "serve"], env=env, capture_output=True, text=True, timeout=60)
    assert "Cannot bind" in second.stderr


def test_a_killed_process_is_replaced_its_counts_are_kept_and_sigterm_ends_all(server):
    with ExitStack() as stack:
        for client in connect_to_each(server, stack):
            client.post("/predict", json={**QUESTION, "model": "plain"}).raise_for_status()
        before, killed = measured(client), sibling(server)
        killed.kill()
        eventually(lambda: sibling(server).pid != killed.pid)
        after = measured(connect_to_each(server, stack)[0])
    assert after["labelset_predicted_rows_total",] == before["labelset_predicted_rows_total",]
    assert after["labelset_cached_models",] == before["labelset_cached_models",] // 2

    descendants = psutil.Process(server.process.pid).children(recursive=True)
    assert server.stop() == 0
    eventually(lambda: not any(map(is_running, descendants)))
