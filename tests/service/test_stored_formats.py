"""Files that an earlier build wrote still open, and mean what they meant."""

import hashlib
import json
import sqlite3
import tarfile
from contextlib import closing

import pytest

from app.services.demo import photographs
from core.state import _KINDS
from labelset.model_file import ModelFile
from tests.fixtures.generate import (
    DATASET_RECORD,
    DATASET_STORE,
    MODELS,
    PHOTOGRAPHS,
    SPLIT_RECORD,
    SPLIT_STORE,
    STORE,
    STORE_RECORD,
    exports,
    recipes,
    record,
    revision,
)


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, rel=1e-3, abs=1e-4) if isinstance(value, float) else value


@pytest.mark.parametrize("name", recipes())
def test_a_recorded_model_predicts_as_recorded(service, deployment, name):
    if encoder := recipes()[name].get("encoder"):
        service = deployment.server(encoders=encoder)
    file = (MODELS / f"{name}.safetensors").read_bytes()
    recorded = json.loads((MODELS / f"{name}.json").read_text())
    imported = service.http.put(f"/models/recorded-{name}/file", content=file)

    assert imported.status_code == 201, imported.text
    assert record(service, f"recorded-{name}", recorded["features"]) == roughly(recorded)


def test_every_kind_of_stored_part_is_recorded():
    files = MODELS.glob("*.safetensors")
    documents = json.dumps([ModelFile.read(file).model.to_state().document for file in files])
    # The half-finished job holds the remaining one.
    own = (kind for kind in _KINDS if not kind.startswith("testing/"))
    assert {kind for kind in own if f'"kind": "{kind}"' not in documents} == {"order_search"}


def unpack(path, store):
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(store)


def test_a_recorded_dataset_opens_and_a_split_job_on_it_finishes(deployment):
    unpack(SPLIT_STORE, deployment.store)
    recorded, server = json.loads(SPLIT_RECORD.read_text()), deployment.server()

    assert exports(server) == recorded["revisions"]
    row = {"features": [{"id": "r0", **recorded["features"][0]}], "labels": [["far"]]}
    assert server.http.post("/datasets/typed/rows", json=row).json()["rows"] == 60
    assert server.finish({"id": recorded["job"]})["model"]["version"] == 1
    outcome = record(server, "split", recorded["features"])
    assert outcome["predictions"] == roughly(recorded["predictions"])


def test_recorded_datasets_open_whole_and_take_more_rows(deployment):
    unpack(DATASET_STORE, deployment.store)
    recorded, server = json.loads(DATASET_RECORD.read_text()), deployment.server()

    def add(body, **headers):
        added = server.http.post("/datasets/mixed/rows", json=body, headers=headers).json()
        return added["revision"], added["rows"]

    assert add(recorded["second"], **{"Idempotency-Key": "second"}) == (2, 80)
    assert add(recorded["second"]) == (4, 81)
    for expected in recorded["revisions"].values():
        found = revision(server, "{name}@{revision}".format(**expected["description"]))
        assert found.pop("description").items() >= expected.pop("description").items()
        assert found == expected


def give_key(store, job, key):
    """Give a recorded job the id that it would have had with this Idempotency-Key."""
    id = hashlib.sha256(key.encode()).hexdigest()[:20] + job[20:]
    with closing(sqlite3.connect(store / "jobs.sqlite")) as database, database:
        for table in ("workflow_status", "workflow_input", "workflow_output"):
            database.execute(f"UPDATE {table} SET workflow_uuid=? WHERE workflow_uuid=?", (id, job))
    return id


def test_a_recorded_store_finishes_its_half_finished_job(deployment):
    unpack(STORE, deployment.store)
    recorded = json.loads(STORE_RECORD.read_text())
    recorded["finished"]["id"] = give_key(deployment.store, recorded["finished"]["id"], "old")
    server = deployment.server()

    def retry(**changes):
        body = {"name": "photographs", "algorithm": "cc", **photographs(150), **changes}
        return server.http.post("/train", json=body, headers={"Idempotency-Key": "old"})

    assert retry().json()["id"] == recorded["finished"]["id"]
    assert retry(algorithm="br").status_code == retry(**photographs(140)).status_code == 422

    assert server.job(recorded["finished"]).items() >= recorded["finished"].items()
    server.predict("photographs@live", PHOTOGRAPHS)
    assert server.finish({"id": recorded["unfinished"]})["model"]["version"] == 1
    assert server.logged("job resumed from its checkpoint")
    outcome = record(server, "unfinished", recorded["features"])
    # The job ends in this build, whose models can also tell unfamiliar rows.
    expected = [{**prediction, "unfamiliar": False} for prediction in recorded["predictions"]]
    assert outcome["predictions"] == roughly(expected)
