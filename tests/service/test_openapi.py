import re
import subprocess
from pathlib import Path

import pytest

from tests.service.processes import COMMAND, Deployment
from tests.service.support import send_example

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("explored")) as deployment:
        yield deployment.server()


def test_the_explorer_fetches_nothing_from_elsewhere(server):
    page = server.http.get("/docs").text
    resources = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert resources
    assert "://" not in page
    assert all(server.http.get(url).is_success for url in resources if url != "data:,")


def try_examples(server, methods):
    """Send each route's prefilled request, in the order shown. Gives the responses by path."""
    responses = {}
    for template, operations in server.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            if (
                method in methods
                and (response := send_example(server, method, template, operation)) is not None
            ):
                responses[response.request.url.path] = response
    return responses


def test_the_prefilled_examples_succeed_in_the_order_shown(server):
    responses = try_examples(server, ("post", "put")) | try_examples(server, ("get",))
    assert {path: r.text for path, r in responses.items() if not r.is_success} == {}
    assert {"/train", "/predict", "/evaluate"} < set(responses)


def test_the_examples_leave_the_demo_model_as_it_was(service):
    before = service.describe("demo")
    assert try_examples(service, ("post", "put"))["/predict"].json()["model"]["name"] == "demo"
    assert len(try_examples(service, ("delete",))) >= 3
    assert service.describe("demo") == before


def test_schemathesis_finds_no_5xx_and_nothing_outside_the_schema(server, tmp_path):
    # Were it left to chance, a request could wait for minutes.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = 0\n')
    command = [Path(COMMAND).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--checks", ",".join(CHECKS), "--phases", "examples,coverage,fuzzing"]
    command += ["--max-examples", "20", "--seed", "0", "--suppress-health-check", "all"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:]
