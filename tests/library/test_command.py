"""The command on a model's file, with no service."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from app.cli import cli
from tests.conftest import ROOT
from tests.service.processes import free_port

TRAIN = "train examples/tickets.csv --labels tags --algorithm pcc --param calibrate=true"
PREDICT = "predict examples/new-tickets.csv --model m.safetensors"


@pytest.fixture
def labelset(tmp_path, monkeypatch):
    def run(line, status=0):
        env = {"LABELSET_URL": f"127.0.0.1:{free_port()}", "COLUMNS": "200"}
        done = CliRunner().invoke(cli, shlex.split(line), env=env, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    assert "--categorical" in run(f"{TRAIN} -o m.safetensors").stderr  # a warning, in its terms
    return run


def test_every_format_holds_the_same_answers(labelset):
    reply = json.loads(labelset(f"{PREDICT} --keep id --json").stdout)
    expected = [(each["identifiers"]["id"], each["labels"]) for each in reply["predictions"]]
    for ending in ("csv", "xlsx", "parquet"):
        labelset(f"{PREDICT} --keep id -o out.{ending}")
    tables = pd.read_csv("out.csv"), pd.read_excel("out.xlsx", engine="openpyxl")

    for table in tables:
        assert list(zip(table["id"], table["labels"].str.split("|"), strict=True)) == expected
    assert pd.read_parquet("out.parquet")["labels"].map(list).to_list() == [e[1] for e in expected]


def test_models_are_calibrated_compared_and_shown(labelset):
    labelset("calibrate examples/test-tickets.csv --model m.safetensors -o c.safetensors")
    line = "compare examples/test-tickets.csv --model c.safetensors --baseline m.safetensors --json"
    assert json.loads(labelset(line).stdout)["result"]["comparison"]["f1"]["difference"] == 0
    assert "1 text (text)" in labelset("models c.safetensors").stdout


def test_a_failure_leaves_an_earlier_output_alone_and_says_what_to_do(labelset):
    Path("out.csv").write_text("earlier")
    Path("bad.csv").write_text("text\nhello")
    refusals = {
        "predict bad.csv --model m.safetensors -o out.csv": "lacks 2 features",
        "predict bad.csv --model absent.safetensors": "Cannot read absent.safetensors",
        f"{TRAIN} -o out.csv": "End its name in .safetensors",
        "calibrate bad.csv --model m.safetensors": "with -o",
        "drift --dataset d --model m.safetensors": "kept by a service",
    }
    for line, advice in refusals.items():
        assert advice in labelset(line, status=1).stderr
    assert Path("out.csv").read_text() == "earlier"

    without_service = labelset(TRAIN, status=1).stderr
    assert "labelset serve" in without_service
    assert "-o MODEL.safetensors" in without_service
