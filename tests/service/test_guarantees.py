"""`precision` through each way in, and what replies and pages say of their own limits."""

import csv
import io
import json
from itertools import compress

import pandas as pd
import pytest
from typer.testing import CliRunner

import labelset
from app.cli import cli
from tests.fixtures.generate import MODELS
from tests.service.support import generated

ALL = generated(900, 4, 3, seed=7)
CALIBRATED = {"algorithm": "br", "params": {"calibrate": True}}


def rows(start, stop):
    return ALL | {name: ALL[name][start:stop] for name in ("features", "labels")}


def test_every_way_in_applies_the_same_labels(service, tmp_path):
    frame = (
        pd.DataFrame(ALL["features"])
        .add_prefix("x")
        .join(pd.DataFrame(ALL["labels"]).add_prefix("y"))
    )
    model = labelset.fit(frame[:600], label_columns="y*", **CALIBRATED)
    new = frame[600:].filter(like="x")
    new.to_csv(file := tmp_path / "new.csv", index=False)
    model.save(saved := tmp_path / "model.safetensors")
    expected = [list(labels) for labels in model.predict(new, precision=0.9)["applied"]]
    is_right = [frame[label][600 + row] for row, own in enumerate(expected) for label in own]
    assert len(is_right) > 100
    assert sum(is_right) >= 0.88 * len(is_right)

    client = labelset.Client(service.url)
    client.import_model(saved, name="applying")
    reply = client.predict(file, model="applying", precision=0.9)
    assert [prediction["applied"] for prediction in reply["predictions"]] == expected
    assert "applied" not in client.predict(file, model="applying")["predictions"][0]
    form = {"data": {"model": "applying", "precision": 0.9}, "files": {"file": file.read_bytes()}}
    tables = [service.http.post("/predict", **form, headers={"Accept": "text/csv"}).text]
    for name in ("applying", str(saved)):
        line = ["predict", str(file), "--model", name, "--precision", "0.9"]
        tables.append(CliRunner().invoke(cli, line, env={"LABELSET_URL": service.url}).stdout)
    for table in tables:
        cells = [row["applied"] for row in csv.DictReader(io.StringIO(table))]
        assert cells == ["|".join(labels) for labels in expected]


def test_a_reply_from_too_few_rows_has_no_confidence_and_says_how_many_it_takes(service):
    service.train("barely", **CALIBRATED, **rows(0, 15))
    reply = service.predict("barely", ALL["features"][:2], accept=0.5)
    assert [(p["confidence"], p["accepted"]) for p in reply["predictions"]] == [(None, False)] * 2
    assert "takes 22 distinct labelled rows" in reply["warnings"][0]


def test_a_comparison_says_that_a_label_was_renamed(service):
    renamed = {"label_names": ["label0", "label1", "another"]}
    for names in ({}, renamed):
        service.train("renaming", algorithm="br", **rows(0, 300) | names)
    tags = [list(compress(renamed["label_names"], row)) for row in ALL["labels"][300:]]
    body = {"features": ALL["features"][300:], "labels": tags, "baseline": "renaming@1"}
    job = service.finish(service.submit("/evaluate", model="renaming@2", **body))
    (warning,) = [text for text in job["warnings"] if "labels differ" in text]
    assert all(part in warning for part in ("another", "label2", "differs by +0.000"))


def test_the_overview_says_when_a_model_was_scored_on_its_training_rows(service):
    for stop in (20, 300):
        service.train("flattered", algorithm="br", **rows(0, stop))
    body = rows(0, 300) | {"model": "flattered@2", "baseline": "flattered@1"}
    job = service.finish(service.submit("/evaluate", **body))
    assert (
        "trained on 300 of these rows"
        in service.http.get("/").text.split(job["id"], 1)[1].split("</tr>")[0]
    )


@pytest.mark.parametrize("name", ["br", "pcc-typed"])
def test_a_model_of_an_earlier_release_refuses_precision_and_says_what_to_do(name):
    model = labelset.load(MODELS / f"{name}.safetensors")
    new = json.loads((MODELS / f"{name}.json").read_text())["features"]
    with pytest.raises(labelset.LabelsetError, match="Calibrate it"):
        model.predict(features=new, precision=0.9)
