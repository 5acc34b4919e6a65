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
