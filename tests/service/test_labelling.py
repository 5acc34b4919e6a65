"""From an unlabelled file to a measured model, through a real server."""

import csv
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import labelset
from tests.conftest import ROOT
from tests.service.processes import COMMAND, environment
from tests.service.support import problem

with (ROOT / "examples/tickets.csv").open() as file:
    TICKETS = {row["id"]: row for row in csv.DictReader(file)}
TRUTH = {id: row["tags"].split("|") for id, row in TICKETS.items()}
TAGS = sorted({tag for tags in TRUTH.values() for tag in tags})


def texts(ids):
    return [{"id": id, "text": TICKETS[id]["text"]} for id in ids]


def start(client, name):
    return client.add_rows(name, texts(TICKETS), id_column="id", label_descriptions=TAGS)


@pytest.fixture
def client(service):
    with labelset.Client(service.url) as client:
        yield client


def test_the_draft_learns_from_answers_and_makes_no_version(client, http):
    assert start(client, "looped")["unlabelled_rows"] == 500
    first = client.wait(client.retrain("looped")["job"])
    assert client.retrain("looped")["job"]["id"] == first["id"]
    rows = client.next_rows("looped", limit=60, reviewer="ann")
    assert {row["reason"] for row in rows} == {"random", "informative"}
    for row in rows:
        client.answer("looped", row["id"], TRUTH[row["id"]])
    client.wait(client.retrain("looped")["job"])

    progress = http.get("/datasets/looped/progress").json()
    assert [(point["labelled"], point["fair"]) for point in progress["curve"]] == [(0, 0), (60, 30)]
    assert 0 < progress["curve"][0]["micro_f1"] < progress["curve"][1]["micro_f1"]
    drafts = [job for job in client.jobs() if job.get("dataset", {}).get("name") == "looped"]
    assert [job["kind"] for job in drafts] == ["draft"]
    assert "looped" not in [model["name"] for model in client.models()]

    job = client.train(dataset="looped", name="looped")
    assert any("rest on 30 of the 60 labelled rows" in each for each in job["warnings"])
    assert any(row["suggested"] for row in client.next_rows("looped", model="looped"))
    problem(http.get("/datasets/looped/next?model=nobody"), 404, "model_not_found")
    problem(http.get("/datasets/looped/next?model=plain"), 422, "invalid_data")


def test_people_at_once_share_out_the_rows_and_a_kill_loses_no_answer(deployment):
    server = deployment.server()

    def label(reviewer):
        with labelset.Client(server.url) as client:
            for _ in range(12):
                (row,) = client.next_rows("shared", limit=1, reviewer=reviewer)
                client.answer("shared", row["id"], [TAGS[int(reviewer)]])
                yield row["id"]

    with labelset.Client(server.url) as client, ThreadPoolExecutor() as threads:
        start(client, "shared")
        done = list(threads.map(lambda reviewer: list(label(reviewer)), "012"))
    server.restart()
    counts = server.http.get("/datasets/shared/progress").json()["counts"]
    assert [counts[tag] for tag in TAGS[:4]] == [12, 12, 12, 0]
    late = server.http.post("/datasets/shared/answers", json={"id": done[0][0], "labels": []})
    problem(late, 409, "already_answered")


def test_the_command_picks_rows_changes_labels_erases_and_forgets(service, client, tmp_path):
    def run(*words):
        env = environment(url=service.url, NO_PROXY="*")
        done = subprocess.run([COMMAND, *words], env=env, cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    start(client, "typed-in")
    run("datasets", "next", "typed-in", "--limit", "4", "-o", "todo.csv")
    with (tmp_path / "todo.csv").open() as file:
        rows = [row | {"labels": "bug|login"} for row in csv.DictReader(file)]
    for row in rows[:3]:
        row["reviewed"] = "x"
    with (tmp_path / "todo.csv").open("w") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    run("datasets", "add", "typed-in", "todo.csv")
    changes = ["--rename", "bug=fault", "--add", "spam=Junk, ads", "--remove", "login", "--lock"]
    run("datasets", "labels", "typed-in", *changes)
    assert run("datasets", "erase", "typed-in", rows[0]["id"]) == "Erased 1 row.\n"

    progress, dataset = client.retrain("typed-in"), client.dataset("typed-in")
    assert (progress["rows"], progress["fair"], progress["counts"]["fault"]) == (499, 2, 2)
    assert (progress["unknown"], dataset["locked"]) == ({"spam": 2}, True)
    assert dataset["label_descriptions"]["spam"] == "Junk, ads"
    run("jobs", client.wait(progress["job"])["id"], "--forget")
    with pytest.raises(labelset.NotFoundError):
        client.job(progress["job"])


def test_a_job_is_forgotten_only_once_it_has_ended(deployment):
    server = deployment.server(workers=0)
    job = server.submit(name="m", features=[[1], [2]], labels=[["a"], ["b"]])
    problem(server.http.delete(f"/jobs/{job['id']}"), 409, "job_running")
    server.http.post(f"/jobs/{job['id']}/cancel")
    assert server.http.delete(f"/jobs/{job['id']}").status_code == 204
    assert server.http.get("/jobs").json()["items"] == []


def test_guarantees_rest_on_a_calibration_dataset_that_training_leaves_out(client):
    ids = list(TICKETS)
    noisy = [TRUTH[id] if place % 5 else ["urgent"] for place, id in enumerate(ids)]
    client.add_rows("noisy", texts(ids), labels=noisy, id_column="id")
    client.add_rows(
        "checked", texts(ids[:150]), labels=[TRUTH[id] for id in ids[:150]], id_column="id"
    )

    job = client.train(dataset="noisy", name="noisy", calibration_dataset="checked")
    assert job["data"]["rows"] <= 350
    assert any("that `calibration_dataset` also has" in each for each in job["warnings"])
    assert client.model("noisy")["calibration_dataset"] == {"name": "checked", "revision": 1}
    reply = client.predict(ROOT / "examples/new-tickets.csv", model="noisy", accept=0.8)
    assert any(each["accepted"] for each in reply["predictions"]), reply["warnings"]
    with pytest.raises(labelset.RequestError, match="Every training row"):
        client.train(dataset="checked", name="noisy", calibration_dataset="checked")


def test_the_library_calibrates_on_checked_rows():
    noisy, new = ROOT / "examples/noisy-tickets.csv", ROOT / "examples/new-tickets.csv"
    options = {"label_columns": "tags", "ignore_columns": "id", "params": {"effort": "fast"}}
    with pytest.warns(UserWarning, match="No row is accepted.*`calibration_dataset`"):
        labelset.fit(noisy, **options).predict(new, accept=0.9)
    model = labelset.fit(noisy, **options, calibration_dataset=ROOT / "examples/test-tickets.csv")
    assert sum(each["accepted"] for each in model.predict(new, accept=0.9)) > 50
