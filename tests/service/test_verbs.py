"""The command's verbs for a model's later life, run in this process against the shared service."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from app.cli import cli
from app.cli.console import in_command_terms
from tests.conftest import ROOT

QUICK = "--algorithm pcc --param calibrate=true"


@pytest.fixture
def labelset(service, tmp_path, monkeypatch):
    def run(line, status=0):
        env = {"LABELSET_URL": service.url, "COLUMNS": "200"}
        done = CliRunner().invoke(cli, shlex.split(line), env=env, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    monkeypatch.chdir(tmp_path)
    for file in (ROOT / "examples").glob("*.csv"):
        shutil.copy(file, tmp_path)
    Path("photographs.csv").write_text("id,glare,people,hue\n=1+1,0.9,1,red\nb,0.1,9,grey\n")
    return run


def read(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_reviewed_rows_go_back_in_and_the_new_version_is_compared_and_promoted(labelset):
    labelset("datasets add desk tickets.csv --labels tags --id-column id")
    assert "Trained desk@1" in labelset(f"train --dataset desk {QUICK}").stdout
    assert "desk@production is now version 1" in labelset("promote desk").stdout

    labelset(
        "predict new-tickets.csv --model desk --accept 0.95 --review todo.csv -o o.csv --keep id"
    )
    answers, todo, own = read("o.csv"), read("todo.csv"), read("new-tickets.csv")
    assert list(answers[0])[:2] == ["id", "labels"]
    assert 0 < len(todo) < len(answers)
    assert {row["id"] for row in todo} == {a["id"] for a in answers if a["accepted"] == "false"}
    assert all({column: row[column] for column in own[0]} in own for row in todo)
    assert todo == sorted(todo, key=lambda row: float(row["confidence"]))

    truth = {row["id"]: row["tags"] for row in read("new-tickets-tags.csv")}
    pd.DataFrame([row | {"labels": truth[row["id"]]} for row in todo]).to_csv(
        "todo.csv", index=False
    )
    assert json.loads(labelset("datasets add desk todo.csv --json").stdout)["rows"] == 500 + len(
        todo
    )
    job = json.loads(labelset(f"train --dataset desk {QUICK} --json").stdout)
    assert job["data"]["feature_types"] == {
        "text": "text",
        "channel": "categorical",
        "opened": "date",
    }

    comparison = labelset("compare test-tickets.csv --model desk").stdout
    assert all(text in comparison for text in ("desk@2", "desk@1", "95% interval"))
    assert "It was version 1" in labelset("promote desk@2").stdout
    assert "Added desk@3" in labelset("calibrate test-tickets.csv --model desk").stdout


def test_a_dataset_is_listed_exported_audited_and_deleted(labelset):
    tickets = pd.read_csv("tickets.csv").head(200)
    slipped = tickets.index[tickets["text"].str.startswith("I can't sign in")][0]
    tickets.loc[slipped, "tags"] = "shipping"
    tickets.to_csv("slip.csv", index=False)
    labelset("datasets add slip slip.csv --labels tags --id-column id")
    assert "slip" in labelset("datasets").stdout
    assert "feature-request" in labelset("datasets show slip").stdout

    labelset("datasets export slip -o again.csv")
    assert pd.read_csv("again.csv")[["id", "text"]].equals(tickets[["id", "text"]])
    labelset("audit --dataset slip --algorithm br --limit 3 -o suspects.csv")
    assert tickets["id"][slipped] in [row["id"] for row in read("suspects.csv")]

    labelset("datasets delete slip")
    labelset("datasets show slip", status=1)


def test_drift_names_the_column_that_moved(labelset):
    rows = [f"{n % 100},{n % 6},{['red', 'blue', 'grey'][n % 3]}" for n in range(200)]
    Path("percent.csv").write_text("\n".join(["glare,people,hue", *rows]))
    assert labelset("drift percent.csv --model demo").stdout.split("true")[0].split()[-2] == "glare"


def test_a_model_is_exported_imported_and_deleted(labelset):
    labelset("export plain")
    Path("plain-v1.safetensors").rename("moved-v1.safetensors")
    assert "Imported moved@1" in labelset("import moved-v1.safetensors").stdout

    labelset("promote moved live")
    assert "alias" in labelset("delete moved@1", status=1).stderr
    labelset("delete moved --alias live")
    assert "moved --all" in labelset("delete moved", status=1).stderr
    labelset("delete moved --all")
    labelset("models moved", status=1)


def test_a_review_needs_no_level_takes_a_limit_and_gives_back_its_marked_rows(labelset):
    Path("many.csv").write_text(
        "id,glare,people,hue\n" + "".join(f"p{n},{n / 30},3,red\n" for n in range(30))
    )
    labelset("predict many.csv --model demo --keep id -o o.csv --review r.csv --review-limit 4")
    todo = pd.read_csv("r.csv")
    least_sure = pd.read_csv("o.csv").sort_values(["confidence", "probability"], kind="stable")
    assert todo["id"].to_list() == least_sure["id"].to_list()[:4]
    assert todo["reviewed"].isna().all()

    todo.assign(reviewed=["x", "", "AB", "no"]).to_csv("done.csv", index=False)
    added = json.loads(labelset("datasets add marked done.csv --json").stdout)
    assert added["rows"] == 2
    assert [column["name"] for column in added["columns"]] == ["id", "glare", "people", "hue"]


@pytest.mark.parametrize(
    ("ending", "reader"),
    [
        ("tsv", lambda name: pd.read_csv(name, sep="\t")),
        ("jsonl", lambda name: pd.read_json(name, lines=True)),
        ("parquet", pd.read_parquet),
        ("xlsx", lambda name: pd.read_excel(name, engine="openpyxl")),
    ],
)
def test_output_has_the_format_that_its_ending_names(labelset, ending, reader):
    line = "predict photographs.csv --model demo --keep id --top-k 2 --top-labels 2 --marginals"
    line += " --accept 0.7 --coverage 0.8"
    labelset(f"{line} -o out.csv")
    labelset(f"{line} -o out.{ending}")
    expected, found = pd.read_csv("out.csv"), reader(f"out.{ending}")

    assert list(found) == list(expected)
    assert found["probability"].to_list() == pytest.approx(expected["probability"].to_list())
    assert found["id"][0] == ("'=1+1" if ending == "tsv" else "=1+1")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("predict photographs.csv -o out.ods", "End the name in .csv"),
        ("predict photographs.csv --explain -o out.csv", "End the name in .json"),
        ("predict photographs.csv --review-limit 5", "--review todo.csv"),
        ("predict photographs.csv --accept 0.9 --review out.csv -o out.csv", "overwrite"),
        ("predict photographs.csv --model demo --model plain", "labelset compare"),
        ("train tickets.csv --seed 1 --seed 2", "--seed only once"),
        ("train tickets.csv --text id --categorical id", "both categorical and text"),
        ("train tickets.csv --rules {oops", "not valid JSON"),
        ("train tickets.csv --dataset desk", "either a FILE or --dataset"),
        ("datasets --json show desk", "after `show`"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_work(labelset, line, advice):
    assert (
        advice in labelset(line, status=2 if "once" in advice or "compare" in advice else 1).stderr
    )
    assert not list(Path().glob("out.*"))


def test_settings_and_json_reach_the_service(labelset):
    rows = [f"{n % 2},{n % 5},{'x' if n % 2 else ''},{'x' if n % 5 else ''}" for n in range(40)]
    Path("bare.csv").write_text("\n".join(rows))
    Path("rules.json").write_text('{"max_labels": 1}')
    line = "train bare.csv --no-header --labels 2,3 --label-values x=on --label-values =off"
    labelset(f"{line} --rules rules.json --algorithm br")

    line = "predict bare.csv --no-header --model bare --json"
    answers = json.loads(labelset(line).stdout)["predictions"]
    assert {tuple(answer["labels"]) for answer in answers} <= {("2",), ("3",), ()}
    answers = json.loads(labelset(f"{line} --thresholds 2=1 --thresholds 3=0").stdout)
    assert {tuple(answer["labels"]) for answer in answers["predictions"]} == {("3",)}


@pytest.mark.parametrize("verb", ["train", "predict", "evaluate", "audit", "drift"])
def test_every_form_field_is_an_option(http, verb):
    document = http.get("/openapi.json").json()
    form = document["paths"][f"/{verb}"]["post"]["requestBody"]["content"]["multipart/form-data"]
    schema = document["components"]["schemas"][form["schema"]["$ref"].rpartition("/")[2]]
    options = {name for option in get_command(cli).commands[verb].params for name in option.opts}

    fields = schema["properties"].keys() - {"file", "keep_columns"}
    assert {f"--{field.replace('_', '-')}" for field in fields} <= options


@pytest.mark.parametrize(
    ("message", "worded"),
    [
        ("It's 'a `sheet`'. Set `group_column`.", "It's 'a `sheet`'. Set --group-column."),
        ("Set `header=false`, or set `delimiter`.", "Set --no-header, or set --delimiter."),
        ("Wait with `GET /jobs/a1?wait=60`.", "Wait with `labelset jobs a1`."),
    ],
)
def test_advice_names_flags_but_leaves_the_user_s_names_alone(message, worded):
    assert in_command_terms(message) == worded
