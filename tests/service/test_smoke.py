"""A short tour, which `make smoke` takes on a Python that has no development tools."""

from tests.service.support import ROWS


def test_the_service_trains_compares_and_predicts(service, http):
    table = "size,colour,tags\n" + "1,red,a\n5,blue,b\n" * 10
    form = {"name": "smoke", "algorithm": "br", "label_columns": "tags"}
    trained = http.post("/train?wait=100", data=form, files={"file": ("rows.csv", table)})
    assert trained.status_code == 201, trained.text
    assert service.predict("smoke", [[5, "blue"]])["predictions"][0]["labels"] == ["b"]

    compared = service.finish(service.submit("/evaluate", algorithms=["br"], folds=2, **ROWS))
    assert compared["status"] == "succeeded", compared
    assert http.get("/").is_success
