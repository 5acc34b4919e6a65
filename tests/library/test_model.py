"""The library, through its public names."""

import pickle
import subprocess
import sys
from contextlib import redirect_stderr
from io import StringIO

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import labelset
from tests.conftest import ROOT

MODELS = ROOT / "tests/fixtures/models"
EXAMPLES = ROOT / "examples"
QUICK = {"algorithm": "pcc", "params": {"calibrate": True}}
TICKET = {"text": "I was charged twice", "channel": "chat", "opened": "2025-06-02"}


def tickets(name):
    return pd.read_csv(EXAMPLES / f"{name}.csv", parse_dates=["opened"], index_col="id")


@pytest.fixture(scope="module")
def model():
    return labelset.fit(tickets("tickets"), label_columns="tags", **QUICK)


@pytest.fixture(scope="module")
def new():
    return tickets("new-tickets").head(20)


def run(script, folder, name="script.py"):
    (folder / name).write_text(script)
    return subprocess.run([sys.executable, name], cwd=folder, capture_output=True, text=True)


def test_a_frame_with_text_and_dates_is_learned(model):
    assert model.describe()["data"]["feature_types"] == {
        "text": "text",
        "channel": "categorical",
        "opened": "date",
    }
    assert model.predict([TICKET])[0]["labels"] == ["billing"]
    assert model.evaluate(tickets("test-tickets"))["scores"]["micro_f1"] > 0.85
    assert "text (text), channel (categorical), opened (date)" in repr(model)


def test_every_form_of_the_same_rows_trains_the_same_model(tmp_path):
    frame = tickets("tickets").head(60).reset_index(drop=True)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    polars = pl.from_pandas(frame)
    forms = [frame, polars, polars.lazy(), pa.table(frame), frame.to_dict("records")]
    models = [
        labelset.fit(rows, label_columns="tags", algorithm="br")
        for rows in (tmp_path / "rows.csv", *forms)
    ]
    assert len({model.describe()["fingerprint"] for model in models}) == 1


def test_a_table_gives_a_table_of_its_kind(model, new):
    expected = model.predict(new.to_dict("records"), top_k=2, accept=0.8)

    frame = model.predict(new, top_k=2, accept=0.8)
    polars = model.predict(pl.from_pandas(new), top_k=2, accept=0.8)
    arrow = model.predict(pa.table(new.reset_index(drop=True)), top_k=2, accept=0.8)

    assert frame.index.equals(new.index)
    assert list(frame) == polars.columns == arrow.column_names
    assert frame.to_dict("records") == polars.to_dicts() == arrow.to_pylist()
    assert frame["probability"].to_list() == [each["probability"] for each in expected]
    assert frame["alternative_1"].to_list() == [e["alternatives"][0]["labels"] for e in expected]


def test_texts_alone_are_rows():
    texts = [f"please {word} number {n} today" for n in range(15) for word in ("refund", "deliver")]
    model = labelset.fit(texts, labels=[["billing"], ["shipping"]] * 15, algorithm="br")
    answers = model.predict(pd.Series(["please refund me", "deliver it today"], index=[7, 9]))
    assert [answer["labels"] for answer in answers] == [["billing"], ["shipping"]]


def test_intervals_and_huge_integers_are_read():
    size = np.arange(40)
    frame = pd.DataFrame({"band": pd.cut(size, 2), "id": [10**30 + n for n in range(40)]})
    frame["tags"] = np.where(size < 20, "small", "large")
    for rows, roles in ((frame, {"id_column": "id"}), (frame[["band", "tags"]], {})):
        model = labelset.fit(rows, label_columns="tags", algorithm="br", **roles)
        assert model.describe()["data"]["rows"] == 40
        assert model.predict(frame[["band"]])["labels"].str[0].to_list() == list(frame["tags"])


def test_a_saved_or_pickled_model_answers_the_same(model, new, tmp_path):
    model.save(tmp_path / "m.safetensors")
    expected = model.predict(new, marginals=True)
    for copy in (labelset.load(tmp_path / "m.safetensors"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(copy.predict(new, marginals=True), expected, check_exact=True)


def test_a_long_file_is_predicted_in_batches_with_one_warning(model, new, tmp_path):
    long = pd.concat([new] * 450).assign(channel="pigeon").reset_index()
    long.to_csv(tmp_path / "long.csv", index=False)

    with pytest.warns(UserWarning, match="pigeon|unfamiliar") as caught:
        batches = list(model.predict_batches(tmp_path / "long.csv", keep_columns="id"))

    assert len(batches) > 1
    assert [each["identifiers"]["id"] for batch in batches for each in batch] == list(long["id"])
    assert len({str(each.message) for each in caught}) == len(caught)
    assert {each.filename for each in caught} == {__file__}


def test_calibrating_keeps_the_answers_and_comparing_finds_no_difference(model, new):
    calibrated = model.calibrate(tickets("test-tickets"))

    before, after = model.predict(new), calibrated.predict(new)
    assert after["probability"].equals(before["probability"])
    assert not after["confidence"].equals(before["confidence"])
    fresh = new.assign(tags=pd.read_csv(EXAMPLES / "new-tickets-tags.csv", index_col="id")["tags"])
    assert calibrated.evaluate(fresh, baseline=model)["comparison"]["f1"]["difference"] == 0


def test_drift_names_the_column_that_moved(model):
    moved = tickets("test-tickets").drop(columns="tags").assign(channel="chat")
    assert [c["name"] for c in model.drift(moved)["columns"] if c["drifted"]] == ["channel"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: labelset.fit("absent.csv"), "Cannot read absent.csv"),
        (lambda m: labelset.fit(tickets("tickets"), label_column="tags"), "mean 'label_columns'"),
        (lambda m: labelset.fit([[1], [2]], labels=[["a"], []], algorithm="x"), "must be one of"),
        (lambda m: labelset.load(EXAMPLES / "tickets.csv"), "not a labelset model file"),
        (lambda m: m.predict(TICKET), r"One row is written \[row\]"),
        (lambda m: m.predict([{"text": "x"}]), "lacks 'channel'"),
        (lambda m: m.predict([TICKET], top_k=0), "top_k"),
        (lambda m: m.predict([TICKET], known_labels=[dict.fromkeys(m.labels, False)]), "no possib"),
        (lambda m: m.save("/absent/m.safetensors"), "Cannot write /absent"),
    ],
)
def test_a_mistake_raises_our_error_and_names_its_cause(model, call, message):
    with pytest.raises(labelset.LabelsetError, match=message):
        call(model)


def test_limits_come_from_the_environment(model, monkeypatch):
    monkeypatch.setenv("LABELSET_MAX_ROWS", "1")
    with pytest.raises(labelset.RequestError, match="raise LABELSET_MAX_ROWS"):
        model.predict([TICKET, TICKET])


def test_a_notebook_gets_a_progress_bar(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    with redirect_stderr(StringIO()) as shown:
        labelset.fit(tickets("tickets").head(60), label_columns="tags", algorithm="m2cc")
    assert "Training [#" in shown.getvalue()


def test_a_script_named_app_needs_nothing_of_the_service(tmp_path):
    script = f"""
import sys, labelset
assert not {{"numpy", "httpx"}} & sys.modules.keys()
model = labelset.fit({str(EXAMPLES / "tickets.csv")!r}, label_columns="tags", algorithm="br")
print(model.predict([{TICKET!r}])[0]["labels"], model.describe()["algorithm"])
assert not {{"app", "fastapi", "dbos", "sqlalchemy", "httpx"}} & sys.modules.keys()
"""
    done = run(script, tmp_path, "app.py")
    assert done.stdout == "['billing'] br\n", done.stderr


def test_a_first_prediction_imports_nothing_that_only_training_needs(tmp_path):
    script = f"""
import sys, labelset
labelset.load({str(MODELS / "auto-text.safetensors")!r}).predict(["about w1"])
print([name for name in ("scipy.special", "scipy.linalg", "joblib") if name in sys.modules])
"""
    done = run(script, tmp_path)
    assert done.stdout == "[]\n", done.stderr


def test_a_module_named_core_is_named_as_the_cause(tmp_path):
    (tmp_path / "core.py").write_text("")
    assert "core.py hides labelset's own" in run("import labelset; labelset.fit", tmp_path).stderr
