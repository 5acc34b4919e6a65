import json
import subprocess

import pytest

from tests.service.processes import COMMAND, Deployment, environment, eventually, free_port
from tests.service.support import QUICK, ROWS, problem

MANAGER, OTHER_MANAGER, USER = "manage-s3cret", "other-s3cret", "predict-s3cret"
QUESTION = {"model": "plain", "features": ROWS["features"][:1]}
OPEN = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("keyed")) as deployment:
        keys = {"api_keys": f"{MANAGER}, {OTHER_MANAGER}", "predict_keys": USER}
        server = deployment.server(**keys, log_level="debug")
        body = {"name": "plain", **QUICK}
        server.http.post("/train?wait=100", json=body, headers=bearer(MANAGER)).raise_for_status()
        yield server


def test_every_route_needs_a_key_and_most_a_manager_s(keyed):
    paths = keyed.http.get("/openapi.json").json()["paths"]
    assert paths.keys() > OPEN
    for template, operations in paths.items():
        path = template.format(ref="plain", name="plain", alias="live", id="0", version=1)
        for method, operation in operations.items():
            nobody, stranger, user = (
                keyed.http.request(method, path, headers=headers).status_code
                for headers in ({}, bearer("wrong"), bearer(USER))
            )
            if template in OPEN:
                assert nobody == 200
                continue
            assert (nobody, stranger) == (401, 401), template
            assert (user == 403) != path.startswith(("/predict", "/v2")), template
            assert operation["security"] == [{"key": []}]
    assert keyed.http.get("/docs").status_code == 200


@pytest.mark.parametrize("key", [MANAGER, OTHER_MANAGER, USER])
def test_any_key_may_predict(keyed, key):
    assert keyed.http.post("/predict", json=QUESTION, headers=bearer(key)).status_code == 200


def test_a_browser_may_give_the_key_as_a_password_to_read(keyed):
    challenge = keyed.http.get("/models", headers={"Accept": "text/html"})
    assert challenge.headers["www-authenticate"].startswith("Basic")
    wrong = keyed.http.get("/", headers={"Accept": "text/html"}, auth=("anyone", "wrong"))
    assert (wrong.status_code, wrong.headers["content-type"][:9]) == (401, "text/html")
    assert "password" in wrong.text
    assert keyed.http.get("/models").headers["www-authenticate"].startswith("Bearer")
    assert keyed.http.get("/models", auth=("anyone", MANAGER)).status_code == 200
    problem(keyed.http.delete("/models/plain@1", auth=("anyone", MANAGER)), 401, "unauthorized")


def test_a_password_changes_things_only_from_the_service_s_own_pages(keyed):
    def promote(**headers):
        path, auth = "/models/plain/aliases/paged", ("", MANAGER)
        return keyed.http.put(path, json={"version": 1}, auth=auth, headers=headers).status_code

    ours = {"Labelset-Page": "1"}
    assert promote() == promote(**ours, **{"Sec-Fetch-Site": "same-site"}) == 401
    assert promote(**ours, **{"Sec-Fetch-Site": "same-origin"}) == 200
    assert keyed.http.get("/datasets?reviewer=x", auth=("", MANAGER)).status_code == 401
    assert keyed.http.post("/predict", headers=ours).headers["www-authenticate"][:5] == "Basic"
    preflight = {"Origin": "https://elsewhere.example", "Access-Control-Request-Method": "POST"}
    consent = keyed.http.options("/train", headers=preflight).headers
    assert "access-control-allow-origin" not in consent


def test_a_browser_that_gave_a_predict_key_is_asked_again(keyed):
    again = keyed.http.get("/", headers={"Accept": "text/html"}, auth=("", USER))
    assert (again.status_code, again.headers["www-authenticate"][:5]) == (401, "Basic")


def test_the_command_takes_a_key(keyed):
    def models(**settings):
        env = environment(url=keyed.url, **settings)
        return subprocess.run([COMMAND, "models"], env=env, capture_output=True, text=True)

    assert "--key" in models().stderr
    assert "plain" in models(key=MANAGER).stdout


def test_logs_are_json_with_request_ids_and_hold_no_key_or_value(keyed):
    headers = {**bearer(MANAGER), "X-Request-ID": "trace-42"}
    keyed.http.post("/train", files={"file": b"a,b\n31337.5,v4lue\n"}, headers=headers)
    keyed.http.get(f"/models/{MANAGER}?key={MANAGER}", headers=bearer("wr0ng-s3cret"))
    refused = keyed.http.post(
        "/predict", json={**QUESTION, "features": [["v4lue", 31337.5, 0, 0, 0]]}, headers=headers
    )

    assert "v4lue" in problem(refused, 422, "invalid_data")
    assert refused.headers["x-request-id"] == refused.json()["request_id"] == "trace-42"
    traced = {"route": "/predict", "status": 422, "request_id": "trace-42"}.items()
    eventually(lambda: any(traced <= entry.items() for entry in keyed.logged("request")))
    for line in keyed.output.splitlines():
        assert line.startswith("labelset is serving") or json.loads(line)
        assert not any(secret in line for secret in ("s3cret", "v4lue", "31337.5"))


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Origin": "http://rebound.example", "Host": "rebound.example"},
    ],
)
def test_without_keys_another_site_can_neither_train_nor_delete(http, headers):
    body = json.dumps({"name": "planted", **QUICK})
    simple = {**headers, "Content-Type": "text/plain"}
    problem(http.post("/train", content=body, headers=simple), 403, "forbidden")
    problem(http.delete("/models/plain@1", headers=headers), 403, "forbidden")


def test_without_keys_the_service_s_own_pages_work_but_a_rebound_name_cannot_read(service, http):
    own = {"Origin": service.url, "Sec-Fetch-Site": "same-origin"}
    assert http.post("/predict", json=QUESTION, headers=own).status_code == 200
    problem(http.get("/models/plain/file", headers={"Host": "rebound.example"}), 403, "forbidden")


def test_without_keys_binding_beyond_loopback_takes_an_explicit_option(tmp_path):
    command = [
        COMMAND,
        "serve",
        "--host",
        "0.0.0.0",
        "--port",
        str(free_port()),
        "--store",
        tmp_path,
    ]
    refusal = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)
    assert refusal.returncode == 1
    assert "--allow-anonymous" in refusal.stderr
