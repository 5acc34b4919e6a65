"""HTTP as other clients and proxies speak it."""

import gzip
import json
import re
import socket
import zlib
from http.client import HTTPResponse
from urllib.parse import urljoin

import pytest

from tests.service.support import QUICK, ROWS, problem

QUESTION = {"model": "plain", "features": ROWS["features"][:2]}
BODY = json.dumps(QUESTION).encode()
BROWSER = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"


def reply(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("cut", [30, -len(BODY), -10, None])
def test_an_offer_to_upgrade_is_declined_and_the_body_kept(service, http, is_chunked, cut):
    framed = (
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"
        if is_chunked
        else b"Content-Length: %d\r\n\r\n%s"
    )
    request = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n" + H2C + framed % (len(BODY), BODY)
    expected = http.post("/predict", content=BODY).content
    with socket.create_connection(("127.0.0.1", service.port), 60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            connection.sendall(request[:cut])
            http.get("/healthz")  # so that the server has read the first piece alone
            connection.sendall(request[len(request[:cut]) :])
            assert reply(connection) == (200, expected)


def test_a_tunnel_is_refused(service):
    with socket.create_connection(("127.0.0.1", service.port), 60) as connection:
        connection.sendall(b"CONNECT localhost:%d HTTP/1.1\r\n\r\n" % service.port)
        assert reply(connection)[0] == 400


@pytest.mark.parametrize("path", ["/readyz", "/models/plain", "/models/plain/file", "/models/no"])
def test_head_is_get_without_the_body(http, path):
    head, get = http.head(path), http.get(path)
    assert (head.status_code, head.content) == (get.status_code, b"")
    for name in ("content-type", "content-length"):
        assert head.headers.get(name) == get.headers.get(name)


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("/predict", "POST"),
        ("/models/plain", "GET, HEAD, DELETE"),
        ("/models/plain/file", "GET, HEAD, PUT"),
        ("/models/plain/aliases/live", "PUT, DELETE"),
    ],
)
def test_a_405_names_every_allowed_method(http, path, allowed):
    response = http.patch(path)
    problem(response, 405, "method_not_allowed")
    assert response.headers["allow"] == allowed


@pytest.mark.parametrize(
    ("accept", "is_csv"),
    [
        ("*/*", False),
        ("text/csv, */*", True),
        ("TEXT/CSV; charset=utf-8, application/json", True),
        ("application/json, text/csv", False),
        ("text/csv;q=0.1, application/json", False),
        ("application/json;q=0.5, text/csv", True),
        ("text/csv; q=0", False),
        ("application/json;q=0, */*", True),
        ("text/*;q=0.9, */*;q=0.1", True),
        ("image/png, text/csv;q=oops", True),
    ],
)
def test_accept_is_weighed(http, accept, is_csv):
    response = http.post("/predict", content=BODY, headers={"Accept": accept})
    assert response.headers["content-type"].startswith("text/csv" if is_csv else "application/json")


@pytest.mark.parametrize("rows", [2, 30_000])
@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("GZip", lambda body: gzip.compress(body[:20]) + gzip.compress(body[20:])),
    ],
)
def test_a_body_may_be_compressed(http, coding, compress, rows):
    body = json.dumps({**QUESTION, "features": ROWS["features"][:1] * rows}).encode()
    response = http.post("/predict", content=compress(body), headers={"Content-Encoding": coding})
    assert len(response.json()["predictions"]) == rows


@pytest.mark.parametrize(
    ("coding", "body", "cause"),
    [
        ("gzip", BODY, "not a whole gzip"),
        ("gzip", gzip.compress(BODY, mtime=0)[:-3], "not a whole gzip"),
        ("br", BODY, "gzip or deflate"),
    ],
    ids=["plain", "cut short", "unknown"],
)
def test_a_bad_compression_is_named(http, coding, body, cause):
    response = http.post("/predict", content=body, headers={"Content-Encoding": coding})
    assert cause in problem(response, 422, "invalid_request")


def post_form(http, *parts, parameters=""):
    """Each part is its name (with any file name), its content type or None, and its bytes."""
    body = b""
    for name, content_type, content in (("model", None, b"plain"), *parts):
        body += f"--b\r\nContent-Disposition: form-data; name={name}\r\n".encode()
        body += f"Content-Type: {content_type}\r\n".encode() if content_type else b""
        body += b"\r\n" + content + b"\r\n"
    headers = {"Content-Type": f"multipart/form-data; boundary=b{parameters}"}
    return http.post("/predict", content=body + b"--b--\r\n", headers=headers)


def table(column, cell, encoding="utf-8"):
    return f"{column},0,1,2,3,4\n{cell},1,2,3,4,5\n".encode(encoding)


@pytest.mark.parametrize(
    ("parts", "parameters"),
    [
        ([("keep_columns", None, "größe".encode())], ""),
        ([("keep_columns", "text/plain; charset=ISO-8859-1", "größe".encode("latin-1"))], ""),
        ([("keep_columns", 'text/plain; charset="UTF-16"', "größe".encode("utf-16"))], ""),
        ([("keep_columns", None, "größe".encode("cp850")), ("_charset_", None, b"cp850")], ""),
        ([("keep_columns", None, "größe".encode("latin-1"))], "; charset=iso-8859-1"),
    ],
)
def test_a_field_is_read_in_its_declared_charset(http, parts, parameters):
    response = post_form(http, ("file", None, table("größe", "x")), *parts, parameters=parameters)
    assert response.json()["predictions"][0]["identifiers"] == {"größe": "x"}


@pytest.mark.parametrize(("declared", "actual"), [("koi8-r", "koi8-r"), ("ISO-8859-1", "utf-8")])
def test_a_file_s_charset_counts_unless_it_is_a_library_s_default(http, declared, actual):
    file = ("file; filename=a.csv", f"text/csv; charset={declared}", table("id", "ёж", actual))
    response = post_form(http, file, ("keep_columns", None, b"id"))
    assert response.json()["predictions"][0]["identifiers"] == {"id": "ёж"}


@pytest.mark.parametrize("charset", ["no-such", "utf-8", "zlib"])
def test_a_field_that_belies_its_charset_is_named(http, charset):
    field = ("sheet", f"text/plain; charset={charset}", b"\xff")
    response = post_form(http, ("file", None, table("id", "x")), field)
    assert "'sheet'" in problem(response, 422, "invalid_request")


def test_a_browser_gets_an_error_as_a_page_and_a_program_as_json(http):
    page = http.get("/models/deleted/report", headers=BROWSER)
    assert (page.status_code, page.headers["content-type"]) == (404, "text/html; charset=utf-8")
    assert "There is no model named" in page.text
    java = "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"
    for accept in ("*/*", "application/json, text/html", java):
        problem(http.get("/models/deleted", headers={"Accept": accept}), 404, "model_not_found")


def test_a_redirect_names_neither_the_host_nor_the_scheme(http):
    assert http.get("/models/?limit=1").headers["location"] == "/models?limit=1"


def check_prefix(http, prefix, sent, headers):
    """`sent` is what the proxy leaves of the prefix in the path."""

    def get(path):
        return http.get(path.replace(prefix, sent, 1), headers=headers)

    body = {"name": "prefixed", **QUICK}
    job = http.post(f"{sent}/train?wait=100", json=body, headers=headers)
    assert job.headers["location"] == f"{prefix}/jobs/{job.json()['id']}"
    assert get(job.headers["location"]).json()["status"] == "succeeded"
    question = {**QUESTION, "model": "prefixed"}
    assert http.post(f"{sent}/predict", json=question, headers=headers).is_success
    assert get(f"{prefix}/models/prefixed").is_success
    assert get(f"{prefix}/jobs/").headers["location"] == f"{prefix}/jobs"
    assert get(f"{prefix}/openapi.json").json()["servers"][0]["url"] == prefix
    assert "error" in get(f"{prefix}/v2/models/absent").json()
    links = re.findall(r'(?:src|href)="(?!data:)([^"]+)"', get(f"{prefix}/docs").text)
    assert links
    for link in (urljoin(f"{prefix}/docs", link) for link in links):
        assert link.startswith(f"{prefix}/")
        assert get(link).is_success


def test_a_proxy_may_announce_its_prefix(http):
    for prefix in ("/ml/tags", "/models"):
        check_prefix(http, prefix, "", {"X-Forwarded-Prefix": f"{prefix}/"})
    for odd in ("//elsewhere.example", '/"><b>', "/.."):
        location = http.get("/jobs/", headers={"X-Forwarded-Prefix": odd}).headers["location"]
        assert location == "/jobs"


def test_a_configured_prefix_works_stripped_or_not_and_so_does_a_proxy_s_origin(deployment):
    http = deployment.server(root_path="/ml/", allowed_hosts="tags.example").http
    for sent in ("", "/ml"):
        check_prefix(http, "/ml", sent, {})

    def status(origin, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        question = {**QUESTION, "model": "prefixed"}
        return http.post("/predict", json=question, headers={"Origin": origin, **named}).status_code

    assert status("https://tags.example") == 200
    assert status("https://tags.example:8443", x_forwarded_host="tags.example:8443") == 200
    assert status("http://localhost:8080", sec_fetch_site="same-origin") == 200
    assert status("https://tags.example:8443") == 403
    assert status("https://tags.example", sec_fetch_site="cross-site") == 403
    assert status("https://other.example", x_forwarded_host="other.example") == 403
    assert status("https://other.example", sec_fetch_site="same-origin") == 403


def test_a_route_that_changes_something_refuses_an_unknown_parameter(http):
    paths = http.get("/openapi.json").json()["paths"]
    changing = [
        (method, re.sub(r"{\w+}", "absent", path))
        for path, methods in paths.items()
        for method in methods.keys() - {"get"}
        if not path.startswith(("/predict", "/v2"))
    ]
    assert ("delete", "/datasets/absent") in changing
    for method, path in changing:
        response = http.request(method, path, params={"id": 1})
        assert "parameters: 'id'" in problem(response, 422, "invalid_request"), path
