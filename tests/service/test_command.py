import csv
import json
import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.conftest import ROOT
from tests.service.processes import COMMAND, environment, free_port
from tests.service.support import ENDLESS


@pytest.fixture
def labelset(service, tmp_path):
    def run(line, status=0):
        command, env = [COMMAND, *shlex.split(line)], environment(url=service.url)
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    rows = [f"T-{n},{n % 7},{'[b]bug|urgent' if n % 7 > 3 else 'question'}" for n in range(70)]
    (tmp_path / "Support Tickets.csv").write_text("\n".join(["id,errors,tags", *rows]))
    (tmp_path / "new.csv").write_text("errors,id\n6,N-1\n0,N-2\n")
    return run


def test_from_a_spreadsheet_to_predictions(labelset, tmp_path):
    trained = labelset("train 'Support Tickets.csv' --labels tags --tag-separator '|'")
    assert "Trained support-tickets@1" in trained.stdout
    assert "[b]bug" in trained.stdout
    assert "'id'" in trained.stderr

    assert "support-tickets@1" in labelset("predict new.csv -o out.csv --keep id").stderr
    written = (tmp_path / "out.csv").read_text()
    records = [(r["id"], set(r["labels"].split("|"))) for r in csv.DictReader(written.splitlines())]
    assert records == [("N-1", {"[b]bug", "urgent"}), ("N-2", {"question"})]

    reply = json.loads(labelset("predict new.csv --model support-tickets --json --keep id").stdout)
    assert reply["predictions"][1]["identifiers"] == {"id": "N-2"}
    assert "support-tickets" in labelset("models").stdout
    assert "1 numeric" in labelset("models support-tickets").stdout
    scored = labelset("evaluate 'Support Tickets.csv' --labels tags --model support-tickets")
    assert "Precision" in scored.stdout


def test_options_reach_the_service(service, labelset):
    line = "train 'Support Tickets.csv' --labels tags --ignore id --categorical errors --json"
    job = json.loads(
        labelset(f"{line} --name set --algorithm cc --param penalty=2 --seed 3").stdout
    )
    model = service.describe(job["model"]["name"])
    assert (model["algorithm"], model["params"]["penalty"], model["seed"]) == ("cc", 2, 3)
    assert model["data"]["feature_types"] == {"errors": "categorical"}

    ranking = labelset(
        "evaluate 'Support Tickets.csv' --labels tags --algorithms br,rcnet --folds 2"
    )
    assert all(word in ranking.stdout for word in ("2 folds", "br", "rcnet"))


def test_a_mulan_file_is_found_beside_its_data(labelset, data_folder):
    line = f"train {data_folder}/raw/medical.arff.gz --algorithm br --json"
    labels = json.loads(labelset(line).stdout)["data"]["labels"]
    assert len(labels) == 45
    assert all(label.startswith("Class-") for label in labels)


def test_jobs_are_listed_and_cancelled(service, labelset):
    job = service.submit(name="endless-by-command", **ENDLESS)["id"]
    assert job in labelset("jobs").stdout
    assert json.loads(labelset(f"jobs {job} --cancel --json").stdout)["status"] == "cancelled"
    assert "cancelled" in labelset(f"jobs {job}", status=1).stderr


def test_failures_say_what_to_do_in_the_command_s_terms(service, labelset):
    assert "--labels" in labelset("train new.csv", status=1).stderr
    assert "overwrite" in labelset("predict new.csv -o new.csv", status=1).stderr
    assert "labelset serve" in labelset(f"models --url 127.0.0.1:{free_port()}", status=1).stderr
    assert "--port" in labelset(f"serve --port {service.port}", status=1).stderr
    assert "LABELSET_WORKERS" in labelset("serve --workers -1", status=1).stderr


def test_a_terminal_gets_a_progress_bar_and_a_table(service, tmp_path):
    (tmp_path / "one.csv").write_text("glare,people,hue\n0.9,1,red\n")
    screen, terminal = pty.openpty()
    command = [COMMAND, "predict", tmp_path / "one.csv", "--model", "demo"]
    env = environment(url=service.url) | {"TERM": "xterm"}
    shown = b""
    with subprocess.Popen(command, env=env, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as output, suppress(OSError):  # noqa: PTH123
            while chunk := output.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert all(text in shown.decode() for text in ("Sending", "───", "beach|sunset"))


def test_the_request_that_the_demo_prints_works(service):
    (line,) = [line for line in service.output.splitlines() if "curl" in line]
    _, url, *_, body = shlex.split(line)
    (prediction,) = httpx.post(url, content=body, trust_env=False).json()["predictions"]
    assert prediction["labels"] == ["beach", "sunset"]


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_the_examples_run(service, script):
    env = environment(url=service.url)
    assert subprocess.run([sys.executable, script], env=env, check=True, capture_output=True).stdout
