import pickle

import numpy as np
import pytest

from labelset.archive import read_archive, write_archive
from tests.service.processes import eventually
from tests.service.support import QUICK, ROWS, all_succeeded, predicting, problem

ROW = ROWS["features"][0]


def test_a_chain_shows_its_order_by_name_and_its_search(service):
    service.train("searched", algorithm="m2cc", params={"order_iterations": 9}, **ROWS)
    model = service.describe("searched")

    assert sorted(model["order"]) == model["schema"]["labels"] == ROWS["label_names"]
    assert len(model["search_trace"]) == 10
    assert model["params"]["order_iterations"] == 9
    assert model["schema"]["features"][0] == {"name": "0", "type": "numeric", "categories": None}


def test_moving_an_alias_under_load_drops_no_request(service, http):
    def point_at(version):
        http.put("/models/moving/aliases/live", json={"version": version}).raise_for_status()
        assert service.predict("moving@live", [ROW])["model"]["version"] == version

    for _ in range(2):
        service.train("moving", **QUICK)
    point_at(1)
    with predicting(service, "moving@live", ROW) as outcomes:
        for version in (2, 1) * 10:
            point_at(version)
            eventually(lambda v=version: outcomes and outcomes[-1].json()["model"]["version"] == v)
    assert all_succeeded(outcomes)


def test_deleting_is_explicit_spares_aliases_and_never_frees_a_number(service, http):
    for _ in range(3):
        service.train("doomed", **QUICK)
    http.put("/models/doomed/aliases/live", json={"version": 1}).raise_for_status()
    assert service.predict("doomed", [ROW])["model"]["version"] == 3

    for vague in ("doomed", "doomed@2?all=true"):
        problem(http.delete(f"/models/{vague}"), 422, "invalid_request")
    for aliased in ("doomed@1", "doomed@live", "doomed?all=true"):
        assert "'live'" in problem(http.delete(f"/models/{aliased}"), 409, "version_aliased")
    assert http.delete("/models/doomed@3").status_code == 204
    assert service.predict("doomed", [ROW])["model"]["version"] == 2
    problem(http.put("/models/doomed/aliases/live", json={"version": 3}), 404, "model_not_found")

    assert http.delete("/models/doomed/aliases/live").status_code == 204
    problem(http.delete("/models/doomed/aliases/live"), 404, "model_not_found")
    assert http.delete("/models/doomed?all=true").status_code == 204
    assert "doomed" not in [model["name"] for model in http.get("/models").json()["items"]]
    assert not list(service.store.glob("models/doomed/*.safetensors"))
    assert service.train("doomed", **QUICK)["model"]["version"] == 4


DAMAGE = {
    "truncated": lambda file: file[: len(file) // 2],
    "flipped": lambda file: file[:-9] + bytes([file[-9] ^ 1]) + file[-8:],
    "empty": lambda file: b"",
    "pickle": lambda file: pickle.dumps({"weights": [1, 2]}),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_a_clear_error_for_that_model_alone(service, http, kind):
    service.train(kind, **QUICK)
    path = service.store / "models" / kind / "v1.safetensors"
    path.write_bytes(DAMAGE[kind](path.read_bytes()))

    for response in (
        http.post("/predict", json={"model": kind, "features": [ROW]}),
        http.get(f"/models/{kind}/file"),
    ):
        assert f"{kind}@1" in problem(response, 500, "damaged_file")
    problem(http.put("/models/imported/file", content=path.read_bytes()), 422, "invalid_model_file")
    service.predict("plain", [ROW])
    assert kind in [model["name"] for model in http.get("/models").json()["items"]]
    assert http.delete(f"/models/{kind}@1").status_code == 204
    assert not service.leftovers()


def _poison(document, arrays):
    name = next(name for name, array in arrays.items() if array.dtype.kind == "f" and array.size)
    arrays[name] = np.full_like(arrays[name], np.nan)


@pytest.mark.parametrize(
    "forge",
    [
        _poison,
        lambda document, arrays: arrays.clear(),
        lambda document, arrays: document.pop("card"),
        lambda document, arrays: document["model"]["predictor"].update(kind="os.system"),
        lambda document, arrays: document["card"]["columns"]["labels"].pop(),
        lambda document, arrays: document["card"]["columns"].update(labels=["same"] * 4),
        lambda document, arrays: document["card"].update(algorithm="unheard-of"),
    ],
)
def test_a_forged_file_with_a_true_checksum_is_refused(service, http, tmp_path, forge):
    state = read_archive(service.store / "models/plain/v1.safetensors", "model")
    forge(*state)
    write_archive(tmp_path / "forged", "model", state)

    response = http.put("/models/forged/file", content=(tmp_path / "forged").read_bytes())
    problem(response, 422, "invalid_model_file")
    problem(http.get("/models/forged"), 404, "model_not_found")


@pytest.mark.parametrize("name", ["%2e%2e", "..%2Fx", "%2Ftmp", "a%00", "a%0A", "A", "a" * 65])
def test_names_cannot_escape_the_store(service, http, name):
    before = set(service.store.glob("models/*"))
    file = http.get("/models/plain/file").content
    assert http.put(f"/models/{name}/file", content=file).status_code in (404, 422)
    assert http.put(f"/models/plain/aliases/{name}", json={"version": 1}).status_code in (404, 422)
    assert http.get(f"/models/{name}/file").status_code in (404, 422)
    assert set(service.store.glob("models/*")) == before
