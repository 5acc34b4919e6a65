import csv
import json
import re
from urllib.parse import urljoin

import pytest

from tests.service.support import QUICK, ROWS, problem


def test_the_overview_lists_models_and_jobs_and_all_its_links_work(deployment):
    server = deployment.server()
    http, job = server.http, server.train("listed", **QUICK)
    orphan = server.train("deleted", **QUICK)
    http.delete("/models/deleted@1").raise_for_status()
    http.post("/datasets/kept/rows", json=ROWS).raise_for_status()
    page = http.get("/")
    links = set(re.findall(r'<a [^>]*href="([^"]+)"', page.text))

    assert page.headers["content-type"] == "text/html; charset=utf-8"
    assert {"./docs", "models/listed@1/report", f"jobs/{job['id']}"} < links
    assert {"datasets/kept/file", f"jobs/{job['id']}/report"} < links
    assert all(http.get(urljoin("/", link)).is_success for link in links)
    assert "models/listed@1/report" in http.get(f"/jobs/{job['id']}/report").text
    assert "models/deleted@1/report" not in http.get(f"/jobs/{orphan['id']}/report").text


def test_a_report_is_of_the_version_referred_to(service, http):
    service.train("reported", **QUICK)
    service.train("reported", **QUICK, params={"calibrate": True})
    http.put("/models/reported/aliases/live", json={"version": 1}).raise_for_status()
    exact_match = service.describe("reported")["scores"]["exact_match"]

    latest, live = (http.get(f"/models/{ref}/report") for ref in ("reported", "reported@live"))

    assert "version 2" in latest.text
    assert f"{exact_match:.1%}" in latest.text
    assert "version 1" in live.text
    assert "reported@live" in live.text
    assert "reported@live" not in latest.text
    assert "default-src 'none'" in live.headers["content-security-policy"]
    problem(http.get("/models/reported@3/report"), 404, "model_not_found")


@pytest.mark.parametrize(
    ("route", "body", "on_overview", "on_page"),
    [
        ("/evaluate", {"model": "plain"}, "Exact match", "Each label"),
        ("/evaluate", {"model": "plain", "baseline": "plain"}, "no clear", "against plain@1"),
        ("/audit", {"algorithm": "br", "limit": 2}, "2 suspect rows", "Suggested"),
        ("/drift", {"model": "plain"}, "0 columns and 0 labels drifted", "label0"),
    ],
)
def test_each_kind_of_result_can_be_read(service, http, route, body, on_overview, on_page):
    rows = ROWS if route != "/drift" else {"features": ROWS["features"]}
    job = service.finish(service.submit(route, **rows | body))
    newest = " ".join(http.get("/").text.split('id="job-')[1].split())

    assert on_overview in newest
    assert on_page in http.get(f"/jobs/{job['id']}/report").text


def test_two_settings_of_an_algorithm_are_told_apart(service, http):
    recipes = [{"algorithm": "br", "params": {"penalty": value}} for value in (0.5, 500.0)]
    job = service.finish(service.submit("/evaluate", algorithms=recipes, folds=2, **ROWS))
    best = f"br <small>penalty: {job['result']['ranking'][0]['params']['penalty']}</small>"

    assert "br (2 settings)" in http.get("/").text
    assert best in http.get("/").text
    assert f"Best: {best}" in http.get(f"/jobs/{job['id']}/report").text


def tagged(http, name, **query):
    response = http.get(f"/datasets/{name}/tagged", params=query).raise_for_status()
    return {row["id"]: row for row in csv.DictReader(response.text.splitlines())}


def test_the_tagged_file_tells_a_person_s_labels_from_the_model_s(service, http):
    rows = [{"id": f"r{n}", "x": n % 2 + n / 1000} for n in range(120)]
    truth = {row["id"]: ["even", "odd"][n % 2] for n, row in enumerate(rows)}
    labels = [[truth[row["id"]]] for row in rows[:100]] + [None] * 20
    body = {"features": rows, "labels": labels, "label_descriptions": {"odd": ""}}
    http.post("/datasets/parity/rows", json=body | {"id_column": "id"}).raise_for_status()
    assert "no draft" in problem(http.get("/datasets/parity/tagged"), 422, "invalid_request")
    service.finish(http.post("/datasets/parity/draft", json={}).json()["job"])
    http.patch("/datasets/parity/labels", json={"rename": {"odd": "uneven"}}).raise_for_status()

    found = tagged(http, "parity", accept=0.8)

    assert {id: row["labels"].replace("uneven", "odd") for id, row in found.items()} == truth
    assert "odd" not in {row["labels"] for row in found.values()}
    assert [row["reviewed"] for row in found.values()] == ["true"] * 100 + [""] * 20
    assert "true" in [row["accepted"] for row in found.values()][100:]
    assert 'id="curve"' in http.get("/datasets/parity/report").text

    # Neither the person nor the model has said anything of a new label.
    http.patch("/datasets/parity/labels", json={"add": {"prime": ""}}).raise_for_status()
    after = tagged(http, "parity", accept=0.8).values()
    assert not any("true" in (row["accepted"], row["reviewed"]) for row in after)
    assert "labelling?label=prime" in http.get("/datasets/parity/report").text


def test_a_dataset_s_page_leads_to_its_models_and_to_an_audit_s_suspects(service, http):
    features = [{"id": f"r{n}", "x": row[0]} for n, row in enumerate(ROWS["features"])]
    body = ROWS | {"features": features, "id_column": "id"}
    http.post("/datasets/audited/rows", json=body).raise_for_status()
    service.train("from-audited", dataset="audited", algorithm="br")
    job = service.finish(service.submit("/audit", dataset="audited", algorithm="br", limit=2))
    link = f"labelling?audit={job['id']}"

    report = http.get("/datasets/audited/report").text
    task = re.search("data-task='([^']*)'", http.get(f"/datasets/audited/{link}").text)[1]

    assert link in report
    assert "models/from-audited@1/report" in report
    assert [s["id"] for s in json.loads(task)["suspects"]] == [
        s["id"] for s in job["result"]["suspects"]
    ]
    problem(http.get(f"/datasets/another/{link}"), 422, "invalid_request")
