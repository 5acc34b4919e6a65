import json
import subprocess
import sys
from itertools import product

from tests.service.support import QUICK, problem

MINILM = "Xenova/all-MiniLM-L6-v2"
THINGS = {
    "animal": ["dog", "cat", "horse", "sheep", "rabbit", "tiger"],
    "vehicle": ["car", "bus", "truck", "train", "van", "tractor"],
}
FRAMES = ["I saw a {} today", "there is a {} outside", "look at that big {}", "whose {} is this"]
ROWS = {
    "features": [[f.format(thing)] for ts in THINGS.values() for thing, f in product(ts, FRAMES)],
    "labels": [[label] for label, things in THINGS.items() for _ in product(things, FRAMES)],
    "feature_types": {"0": "text"},
    "encoder": MINILM,
}
UNSEEN = [[f"I saw a {thing} today"] for thing in ("puppy", "lorry", "goat", "jeep")]


def test_an_encoder_knows_words_that_training_never_met(deployment, http):
    server = deployment.server(encoders=MINILM)
    server.train("things", algorithm="br", **ROWS)
    answers = server.predict("things", UNSEEN, explain=True)["predictions"]
    (alone,) = server.predict("things", UNSEEN[:1])["predictions"]
    folds = server.finish(server.submit("/evaluate", algorithms=["br"], folds=2, **ROWS))

    assert [answer["labels"] for answer in answers] == [["animal"], ["vehicle"]] * 2
    assert alone["labels"] == ["animal"]
    assert folds["result"]["ranking"][0]["scores"]["exact_match"] > 0.9
    assert server.describe("things")["encoder"]["name"] == MINILM

    no_text = server.http.post("/train", json={"name": "x", "encoder": MINILM, **QUICK})
    assert "no column is text" in problem(no_text, 422, "invalid_request")
    elsewhere = http.put(
        "/models/things/file", content=server.http.get("/models/things/file").read()
    )
    assert "LABELSET_ENCODERS" in problem(elsewhere, 409, "encoder_unavailable")


def test_tuning_outlives_its_worker_and_is_served_without_pytorch(deployment, tmp_path):
    server, names = (
        deployment.server(encoders="default", low_priority=False),
        dict.fromkeys(THINGS, ""),
    )
    tuned = {
        **ROWS,
        "encoder": "default",
        "params": {"fine_tune": True},
        "label_descriptions": names,
    }
    tuned |= {field: ROWS[field][::2] for field in ("features", "labels")}
    job = server.submit(name="tuned", **tuned)
    server.under_way(job, beyond=26)
    server.worker().kill()

    assert server.finish(job)["status"] == "succeeded"
    assert len(server.logged("job resumed from its checkpoint")) == 1
    answers = server.predict("tuned", UNSEEN)["predictions"]
    assert [answer["labels"] for answer in answers] == [["animal"], ["vehicle"]] * 2

    (tmp_path / "m").write_bytes(file := server.http.get("/models/tuned/file").read())
    assert len(file) > 40e6
    script = (
        "import json, sys; sys.modules.update(torch=None, transformers=None, onnx=None); "
        f"import labelset; print(json.dumps(labelset.load('m').predict({UNSEEN})))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert json.loads(printed) == answers
