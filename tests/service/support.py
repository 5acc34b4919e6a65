"""Generated data, and checks that many tests of the service share."""

import threading
from contextlib import contextmanager

import httpx
import numpy as np


def generated(rows=120, features=5, labels=4, seed=0):
    """A training body whose labels depend on the features and, through shared noise, each other."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, features)).round(3)
    scores = values @ random.normal(size=(features, labels)) / features**0.5
    flags = scores + random.normal(0, 0.3, (rows, labels)) + random.normal(0, 0.3, (rows, 1)) > 0
    return {
        "features": values.tolist(),
        "labels": flags.astype(int).tolist(),
        "label_names": [f"label{number}" for number in range(labels)],
    }


ROWS = generated()
QUICK = {"algorithm": "br", **ROWS}
# Takes a few seconds, so that a test can catch it under way.
SLOW = {"algorithm": "m2cc", "params": {"order_iterations": 3000}, **generated(1500, 20, 12)}
ENDLESS = {**SLOW, "params": {"order_iterations": 1_000_000}}
# Jobs with parts.
RESTARTS = {**SLOW, "params": {"order_iterations": 200, "restarts": 4}}
COMPARISON = {"algorithms": ["br", "mcc"], "folds": 3, **ROWS}


def problem(response, status, code):
    """The detail of a response, which must be this problem."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert (document["status"], document["code"]) == (status, code)
    return document["detail"]


def send_example(server, method, template, operation):
    """A route's request as /docs prefills it. None if it needs a file or an id."""
    parameters = operation.get("parameters", ())
    given = [p for p in parameters if p["in"] == "path"]
    content = operation.get("requestBody", {}).get("content", {"application/json": {}})
    if "application/json" not in content or not all("examples" in p for p in given):
        return None
    path = template.format(**{p["name"]: next(iter(p["examples"])) for p in given})
    query = {p["name"]: 100 for p in parameters if p["name"] == "wait"}
    return server.http.request(
        method, path, params=query, json=content["application/json"].get("example")
    )


@contextmanager
def predicting(server, model, row, clients=2):
    """Predict without pause meanwhile. Yields a list of each response, or error, so far."""
    outcomes, done = [], threading.Event()

    def keep_asking():
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
            while not done.wait(0.002):
                try:
                    outcomes.append(http.post("/predict", json={"model": model, "features": [row]}))
                except httpx.TransportError as error:
                    outcomes.append(error)

    threads = [threading.Thread(target=keep_asking) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield outcomes
    finally:
        done.set()
        for thread in threads:
            thread.join()


def all_succeeded(outcomes):
    return outcomes and all(getattr(outcome, "status_code", None) == 200 for outcome in outcomes)


def answers(server, model, features):
    """Enough of a model's behaviour to tell it from another."""
    return server.predict(model, features[:20], top_k=3, marginals=True)["predictions"]


def ranking(job):
    """A comparison's result, without its timings."""

    def untimed(value):
        if isinstance(value, dict):
            return {key: untimed(item) for key, item in value.items() if "seconds" not in key}
        return list(map(untimed, value)) if isinstance(value, list) else value

    assert job["status"] == "succeeded", job
    return untimed(job["result"]["ranking"])


def runs(program, job, message="job started"):
    """What the workers logged of the job's children."""
    return [e for e in program.logged(message) if e["job"] == job["id"] and e["parts"]]


def behaviour(server, model):
    """The same for a model trained on SLOW, with the path that its search took."""
    return answers(server, model, SLOW["features"]), server.describe(model)["search_trace"]
