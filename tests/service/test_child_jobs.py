"""Many workers on one job."""

import pytest

from tests.service.processes import Deployment, eventually
from tests.service.support import (
    COMPARISON,
    ENDLESS,
    QUICK,
    RESTARTS,
    answers,
    ranking,
    runs,
)

RESUMED = "job resumed from its checkpoint"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two workers of one core each, while `service` has one worker with all of the cores."""
    with Deployment(tmp_path_factory.mktemp("pair")) as deployment:
        server = deployment.server(workers=2, cores=1)
        eventually(lambda: len(server.logged("worker ready")) == 2)
        yield server


@pytest.fixture(scope="module")
def alone(service):
    service.train("restarts-alone", **RESTARTS)
    return answers(service, "restarts-alone", RESTARTS["features"])


def test_a_comparison_is_the_same_on_one_worker_and_on_two(service, pair):
    one, two = (s.finish(s.submit("/evaluate", **COMPARISON)) for s in (service, pair))
    assert ranking(one) == ranking(two)
    assert one["progress"] == two["progress"] == {"done": 6, "total": 6}
    assert sorted(run["parts"] for run in runs(pair, two)) == [[part] for part in range(6)]
    assert [job["id"] for job in pair.http.get("/jobs").json()["items"]] == [two["id"]]
    assert not pair.leftovers()


def test_a_kill_costs_no_finished_part_and_changes_no_result(pair, alone):
    job = pair.submit(name="restarts", **RESTARTS)
    eventually(lambda: len(runs(pair, job)) > 2)
    finished = runs(pair, job, "job ended")
    assert {run["worker"] for run in runs(pair, job)} == {"worker-0", "worker-1"}
    pair.restart()

    assert pair.finish(job)["model"] == {"name": "restarts", "version": 1}
    assert answers(pair, "restarts", RESTARTS["features"]) == alone
    resumed = {entry.get("part") for entry in pair.logged(RESUMED)}
    assert finished
    assert not resumed & {f"part-{run['parts'][0]}" for run in finished}
    assert not pair.leftovers()


def test_progress_and_cancelling_cover_the_children(pair):
    params = {**ENDLESS["params"], "restarts": 3}
    job = pair.submit(name="endless", **ENDLESS | {"params": params})
    eventually(lambda: len(runs(pair, job)) == 2)
    seen = pair.under_way(job)
    assert (seen["status"], seen["progress"]["total"]) == ("running", 3_000_000)
    waiting = pair.submit("/evaluate", **COMPARISON)
    assert pair.job(waiting, wait=1)["status"] == "queued"

    assert pair.http.post(f"/jobs/{job['id']}/cancel").json()["status"] == "cancelled"
    assert pair.finish(waiting)["status"] == "succeeded"
    eventually(lambda: len(runs(pair, job, "job ended")) == 2)
    assert len(runs(pair, job)) == 2
    eventually(lambda: not pair.leftovers())
    assert '"level":"error"' not in pair.output


def test_short_jobs_do_not_wait_for_all_of_a_long_one(service):
    params = {**RESTARTS["params"], "restarts": 64}
    long = service.submit(name="long", **RESTARTS | {"params": params})
    service.under_way(long)
    service.train("short", **QUICK)
    short = service.submit("/evaluate", **COMPARISON | {"algorithms": ["br"], "folds": 2})
    assert service.finish(short)["status"] == "succeeded"
    assert service.http.post(f"/jobs/{long['id']}/cancel").json()["status"] == "cancelled"
