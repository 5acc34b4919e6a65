"""Starting from the labels' names, through each way in."""

import csv
import json
import subprocess

import pandas as pd
import pytest

import labelset
from tests.conftest import ROOT
from tests.service.processes import COMMAND, environment

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TAGS = {
    "billing": "an invoice, a receipt or a charge",
    "shipping": "a parcel or its delivery",
    "refund": "",
    "password_reset": "",
}
TEXTS = [
    f"{opening} {request} {number}"
    for number, opening in enumerate(["Hello,", "Good morning.", "Sorry to ask, but", "Hi team:"])
    for request in [
        "my invoice has a wrong charge",
        "the parcel missed its delivery",
        "I would like a refund now",
        "please reset my password",
    ]
]
TRUTH = [[tag] for tag in TAGS] * 4
NEW = [
    "Send the invoice or a receipt",
    "No parcel delivery yet",
    "I want to be refunded",
    "Lost my password",
]


def answers(predictions):
    return [each["labels"] for each in predictions]


@pytest.fixture(scope="module")
def model():
    return labelset.fit(TEXTS, label_descriptions=TAGS)


@pytest.mark.parametrize(
    "objective", ["exact_match", "hamming", "jaccard", "f1", "micro_f1", "macro_f1"]
)
def test_names_alone_answer_every_objective(model, objective):
    assert answers(model.predict(NEW, objective=objective)) == TRUTH[:4]


def test_the_answer_is_a_distribution_over_sets(model):
    (first,) = model.predict(NEW[1:2], top_k=15, explain=True)
    others = sum(other["probability"] for other in first["alternatives"])
    assert first["probability"] + others == pytest.approx(1)
    assert "parcel" in json.dumps(first["explanation"])
    assert (
        "shipping" not in model.predict(NEW[1:2], known_labels=[{"shipping": False}])[0]["labels"]
    )
    ruled = labelset.fit(TEXTS, label_descriptions=TAGS, rules={"implies": [["refund", "billing"]]})
    assert answers(ruled.predict(NEW[2:3])) == [["billing", "refund"]]


@pytest.mark.parametrize("labelled", [0, 1, 2, 5, 16])
def test_too_few_rows_promise_nothing_however_many_are_unlabelled(labelled):
    texts = TEXTS + [f"{text} and order {n} of {n * n}" for n, text in enumerate(TEXTS * 5)]
    labels = TRUTH[:labelled] + [None] * (len(texts) - labelled)
    model = labelset.fit(texts, labels=labels, label_descriptions=TAGS)
    data = model.describe()["data"]
    assert (data["rows"], data["unlabelled_rows"]) == (labelled, len(texts) - labelled)

    with pytest.warns(UserWarning, match=r"no confidence and no guarantee, as that takes \d+"):
        found = model.predict(NEW, accept=0.5, precision=0.5, coverage=0.5)
    assert answers(found) == TRUTH[:4]
    for each in found:
        assert (each["confidence"], each["accepted"], each["applied"]) == (None, False, [])
        assert (each["sure"], set(each["possible"])) == ([], set(TAGS))


def test_calibration_gives_such_a_model_its_confidence():
    tickets = pd.read_csv(ROOT / "examples/tickets.csv", keep_default_na=False)[["text", "tags"]]
    model = labelset.fit(tickets[["text"]][:100], label_descriptions=["billing", "shipping"])
    assert (
        model.calibrate(tickets[100:300], label_columns="tags").predict(NEW)[0]["confidence"]
        is not None
    )


def test_a_label_with_no_example_is_predicted_among_many_rows():
    declared = {"warranty_claim": ""}
    with pytest.warns(UserWarning, match="No row has the labels 'warranty_claim'"):
        model = labelset.fit(
            ROOT / "examples/tickets.csv",
            label_columns="tags",
            ignore_columns=["id", "channel", "opened"],
            label_descriptions=declared,
        )
    asked, usual = model.predict(["I want to claim on the warranty", "I was charged twice"])
    assert "warranty_claim" in asked["labels"]
    assert usual["labels"] == ["billing"]


def test_other_columns_and_roles_need_no_labelled_row(tmp_path):
    tickets = pd.read_csv(ROOT / "examples/tickets.csv")[:60].assign(
        tags="?", weight=2, size=range(60)
    )
    roles = {"id_column": "id", "time_column": "opened", "weight_column": "weight"}
    model = labelset.fit(tickets, label_columns="tags", label_descriptions=TAGS, **roles)
    assert model.labels == list(TAGS)
    model.save(tmp_path / "m.safetensors")
    rows = tickets[:4].assign(text=NEW)
    found = labelset.load(tmp_path / "m.safetensors").predict(rows, explain=True)
    assert found["labels"].tolist() == TRUTH[:4]


def test_columns_of_0_and_1_leave_a_declared_label_unknown():
    rows = pd.DataFrame({"text": TEXTS, "billing": [1, 0, 0, 0] * 4, "refund": [0, 0, 1, 0] * 4})
    model = labelset.fit(rows, label_columns=["billing", "refund"], label_descriptions=TAGS)
    assert model.describe()["data"]["unknown_label_cells"] == 32
    assert answers(model.predict(NEW)) == TRUTH[:4]


def test_tags_that_are_not_named_as_labels_are_pointed_out():
    rows = pd.DataFrame({"text": TEXTS, "tags": [tags[0] for tags in TRUTH]})
    with pytest.warns(UserWarning, match="'tags' seems to hold labels"):
        labelset.fit(rows, label_descriptions=TAGS)


@pytest.mark.parametrize(
    ("rows", "fields", "message"),
    [
        ([[1.5], [2.5], [4.0]], {}, "no column is text"),
        (TEXTS, {"algorithm": "br"}, "only auto"),
        (TEXTS, {"labels": [[]] * 16}, "means that no label applies"),
        (TEXTS, {"label_descriptions": {" ": "blank"}}, "no name"),
        (TEXTS, {"label_descriptions": ["a b", "a  b"]}, "are one label"),
        (TEXTS, {"label_descriptions": []}, "names no label"),
        (TEXTS, {"label_descriptions": {"a": 3}}, "label_descriptions"),
    ],
)
def test_refusals_name_their_cause(rows, fields, message):
    with pytest.raises(labelset.LabelsetError, match=message):
        labelset.fit(rows, **{"label_descriptions": TAGS, **fields})


PAIRS = {"billing": "an invoice, or a charge", "café": ""}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.json", json.dumps(PAIRS).encode(), PAIRS),
        ("t.json", b'["a", "b"]', {"a": "", "b": ""}),
        ("t.csv", 'billing,"an invoice, or a charge"\ncafé\n'.encode(), PAIRS),
        ("t.csv", "\ufeffTag;Text\r\nbilling;an invoice, or a charge\r\ncafé;\r\n".encode(), PAIRS),
        ("t.txt", "billing\tan invoice, or a charge\n\ncafé\n".encode("utf-16"), PAIRS),
        ("t.txt", b"toys, games\n label \n", {"toys, games": "", "label": ""}),
        ("t.csv", b"label\na\nb", {"a": "", "b": ""}),
        ("t.csv", b"a,one, two\n", "'a' has too many cells"),
        ("t.csv", b"Our tags\n\nlabel;description;owner\na;one, two;Team\n", {"a": "one, two"}),
        ("t.csv", b"Description,Tag\none,a\n", {"a": "one"}),
        ("t.csv", b"sep=;\na;one\n", {"a": "one"}),
        ("t.csv", b"a,one\na,two\n", "describes 'a' twice"),
        ("t.txt", "café".encode("cp1252"), "not UTF-8"),
        ("t.json", b'{"a": ', "cannot be read"),
    ],
)
def test_the_labels_may_be_a_file(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    if isinstance(expected, str):
        with pytest.raises(labelset.LabelsetError, match=expected):
            labelset.fit(TEXTS, label_descriptions=tmp_path / name)
    else:
        model = labelset.fit(TEXTS, label_descriptions=tmp_path / name)
        assert model.describe()["label_descriptions"] == expected


def test_the_service_starts_from_names(service, http, model):
    body = {"name": "from-names", "features": [[t] for t in TEXTS], "label_descriptions": TAGS}
    with labelset.Client(service.url) as client:
        client.wait(http.post("/train", json=body).raise_for_status().json()["id"])
        reply = client.predict(NEW, model="from-names", objective="micro_f1")
    assert reply["predictions"] == model.predict(NEW, objective="micro_f1")
    assert "no confidence" in reply["warnings"][0]
    report = http.get("/models/from-names/report").raise_for_status().text
    assert "no confidence and no guarantee" in report
    del body["name"]
    assert http.post("/audit", json=body).status_code == 422


def test_the_command_takes_a_file_of_labels(service, tmp_path):
    def run(*words):
        env = environment(url=service.url)
        done = subprocess.run([COMMAND, *words], cwd=tmp_path, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    tables = {
        "inbox.csv": [("text", "tags"), (TEXTS[0], "billing"), *((t, "?") for t in TEXTS[1:])],
        "tags.csv": list(TAGS.items())[:3],
        "new.csv": [("text",), *zip(NEW)],
    }
    for name, rows in tables.items():
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    declared = ["--label-descriptions", "tags.csv", "--label-descriptions", "password_reset="]
    assert b"15 unlabelled" in run("train", "inbox.csv", "--labels", "tags", *declared)
    reply = json.loads(run("predict", "new.csv", "--model", "inbox", "--json"))
    assert answers(reply["predictions"]) == TRUTH[:4]


def test_a_label_that_cannot_be_learned_is_pointed_out():
    with pytest.warns(UserWarning, match="learned nothing of 'refund', 'password_reset'"):
        labelset.fit(TEXTS, labels=TRUTH[:2] * 8, label_descriptions=TAGS, algorithm="br")


def test_empty_cells_can_mean_not_labelled_yet():
    rows = pd.DataFrame({"text": TEXTS, "tags": ["billing", "shipping"] + [""] * 14})
    fields = {"label_descriptions": TAGS, "label_values": {"": "unknown"}}
    model = labelset.fit(rows, label_columns="tags", **fields)
    assert model.describe()["data"]["unlabelled_rows"] == 14


def test_a_lone_label_is_not_always_on():
    model = labelset.fit(TEXTS, label_descriptions=["refund"])
    assert answers(model.predict(["Please refund me", NEW[0]])) == [["refund"], []]
