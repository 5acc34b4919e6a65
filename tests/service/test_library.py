"""The library and the service agree, and each opens the other's files."""

import json
import warnings

import pandas as pd
import pytest

import labelset
from tests.conftest import ROOT
from tests.fixtures.generate import MODELS, recipes
from tests.service.test_stored_formats import roughly

EXAMPLES = ROOT / "examples"
QUERY = {"top_k": 3, "marginals": True, "accept": 0.9, "coverage": 0.9, "explain": True}


def test_both_train_the_same_model_and_answer_identically(service, tmp_path):
    frame, new = (
        pd.read_csv(EXAMPLES / name, parse_dates=["opened"]).head(rows)
        for name, rows in (("tickets.csv", 200), ("new-tickets.csv", 12))
    )
    rows = [*new.to_dict("records"), {"text": "?", "channel": "pigeon", "opened": None}]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = labelset.fit(frame, label_columns="tags")
        ours = model.predict(rows, **QUERY)
    model.save(tmp_path / "ours.safetensors")

    with labelset.Client(service.url) as client:
        client.import_model(tmp_path / "ours.safetensors", "from-library")
        job = client.train(frame, name="beside-library", label_columns="tags")
        imported = client.predict(rows, model="from-library", **QUERY)
        trained = client.predict(rows, model="beside-library", **QUERY)
        assert client.model(job["model"])["fingerprint"] == model.describe()["fingerprint"]

    assert ours == imported["predictions"] == trained["predictions"]
    assert [str(each.message) for each in caught] == job["warnings"] + imported["warnings"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", recipes())
def test_the_library_answers_as_the_service_recorded(name):
    recorded = json.loads((MODELS / f"{name}.json").read_text())
    model = labelset.load(MODELS / f"{name}.safetensors")
    found = model.predict(recorded["features"], top_k=2, marginals=True)
    assert found == roughly(recorded["predictions"])
