"""Files that an earlier build wrote still open, and mean what they meant."""

import json
import tarfile

import pytest

from app.store.model_file import ModelFile
from core.state import _KINDS
from tests.fixtures.generate import MODELS, PHOTOGRAPHS, STORE, STORE_RECORD, recipes, record


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, rel=1e-3, abs=1e-4) if isinstance(value, float) else value


@pytest.mark.parametrize("name", recipes())
def test_a_recorded_model_predicts_as_recorded(service, http, name):
    file = (MODELS / f"{name}.safetensors").read_bytes()
    recorded = json.loads((MODELS / f"{name}.json").read_text())
    imported = http.put(f"/models/recorded-{name}/file", content=file)

    assert imported.status_code == 201, imported.text
    assert record(service, f"recorded-{name}", recorded["features"]) == roughly(recorded)


def test_every_kind_of_stored_part_is_recorded():
    files = MODELS.glob("*.safetensors")
    documents = json.dumps([ModelFile.read(file).model.to_state().document for file in files])
    # The half-finished job holds the remaining one.
    assert {kind for kind in _KINDS if f'"kind": "{kind}"' not in documents} == {"order_search"}


def test_a_recorded_store_finishes_its_half_finished_job(deployment):
    with tarfile.open(STORE) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(deployment.store)
    recorded, server = json.loads(STORE_RECORD.read_text()), deployment.server()

    assert server.job(recorded["finished"]).items() >= recorded["finished"].items()
    server.predict("photographs@live", PHOTOGRAPHS)
    assert server.finish({"id": recorded["unfinished"]})["model"]["version"] == 1
    assert server.logged("job resumed from its checkpoint")
    outcome = record(server, "unfinished", recorded["features"])
    # The job ends in this build, whose models can also tell unfamiliar rows.
    expected = [{**prediction, "unfamiliar": False} for prediction in recorded["predictions"]]
    assert outcome["predictions"] == roughly(expected)
